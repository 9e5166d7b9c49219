"""What people have said: marks on conversations and on patterns, and names for steps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection, Table, delete, insert, select, update

from offscript.detector import NEW, Pattern, Step, numbered
from offscript.store import schema, versions
from offscript.store.queries import (
    AnyRow,
    Id,
    among,
    in_chunks,
    insert_row,
    matching,
    newest,
    now,
    update_rows,
)
from offscript.store.schema import change_marks, conversation_marks, conversations, step_matches, step_names
from offscript.views import View
from offscript_consumers.errors import NotFound, OffscriptError

IS_MARKED = schema.aliases.c.conversation.in_(select(conversation_marks.c.conversation))
Mark = Literal["fine", "wrong"]
# The time of the mark, name or rules that a request means to replace: 0 for none, and None for any.
Seen = float | None


class Unseen(OffscriptError):
    """The request would replace something that its sender has not seen."""


class ConversationMark(View):
    conversation_id: str
    workflow: str | None
    agent_version: str | None
    mark: Mark
    note: str
    marked_at: float
    visit: int


class Feedback(View):
    """A workflow's names and marks, placed among the steps of one version of its reference."""

    steps: Sequence[Step]
    # The steps by their texts, and by the texts of other versions' steps that mean the same.
    by_text: Mapping[str, Step]
    # By the text of a step in any version.
    names: Mapping[str, str]
    name_rows: Sequence[AnyRow]
    marks: Sequence[AnyRow]

    @property
    def named_steps(self) -> list[Step]:
        return [step.named(self.names) for step in self.steps]

    @property
    def given(self) -> dict[int, AnyRow]:
        """The row that names each step that has a name."""
        return {self.by_text[row.text].number: row for row in self.name_rows if row.text in self.by_text}

    @property
    def fine(self) -> list[Pattern]:
        placed = (row.pattern.among(self.by_text) for row in self.marks if row.mark == "fine")
        return [pattern for pattern in placed if pattern is not None]

    def mark_of(self, pattern: Pattern) -> AnyRow | None:
        return next((row for row in self.marks if self._placed(row.pattern) == self._placed(pattern)), None)

    def _placed(self, pattern: Pattern) -> Pattern:
        """A new step is one pattern, whether its share or its findings gave it away."""
        placed = pattern.among(self.by_text) or pattern
        return replace(placed, kind="new_step") if placed.number == NEW else placed


def on_version(connection: Connection, reference: int) -> Feedback:
    version = versions.references.get(connection, reference)
    queries = (select(table).order_by(table.c.id) for table in (step_names, change_marks))
    name_rows, marks = (connection.execute(q.filter_by(workflow=version.workflow)).all() for q in queries)
    steps = numbered(version.steps, version.tools)
    by_text, names = {step.text: step for step in steps}, {row.text: row.name for row in name_rows}
    if name_rows or marks:
        fits = schema.reference_versions
        query = select(step_matches, fits.c.steps).join(fits).where(fits.c.workflow == version.workflow)
        matches = [row for row in connection.execute(query) if row.steps and row.step is not None]
        by_text = {row.text: steps[row.step] for row in matches if row.reference == reference} | by_text
        # A name passes to the steps that its text was found as, and on to the other texts found as those.
        names = {row.steps[row.step]: names[row.text] for row in matches if row.text in names} | names
        names = {row.text: names[own] for row in matches if (own := row.steps[row.step]) in names} | names
    return Feedback(steps, by_text, names, name_rows, marks)


def unmatched(connection: Connection, reference: int) -> dict[str, list[str]]:
    """Other versions' spoken steps that are yet to be looked for in this one, each with its siblings."""
    feedback = on_version(connection, reference)
    workflow = versions.references.get(connection, reference).workflow
    wanted = {s.text: list[str]() for row in feedback.marks for s in row.pattern.steps if not s.is_tool}
    wanted |= {row.text: [] for row in feedback.name_rows if not row.is_tool}
    for other in versions.references.listed(connection, workflow=workflow):
        for step in numbered(other.steps, other.tools):
            # A name must reach the incidents of every earlier version.
            if not step.is_tool and (feedback.name_rows or step.text in wanted):
                wanted[step.text] = [text for text in other.steps if text != step.text]
    done = set(connection.scalars(select(step_matches.c.text).filter_by(reference=reference)))
    return {text: others for text, others in wanted.items() if not (text in done or text in feedback.by_text)}


def add_matches(connection: Connection, reference: int, matches: Mapping[str, int | None]) -> None:
    """Two copies may both add a match, and then agree."""
    rows = [{"reference": reference, "text": text, "step": step} for text, step in matches.items()]
    connection.execute(insert(step_matches), rows)


def workflow_of_mark(connection: Connection, number: int) -> str:
    if (found := connection.scalar(select(change_marks.c.workflow).filter_by(id=number))) is None:
        raise NotFound("No mark on a change has this id.")
    return str(found)


def check_seen(row: AnyRow, seen: Seen) -> None:
    """`row` is a mark or a name."""
    if hasattr(row, "name") and seen not in (None, row.named_at):
        raise Unseen(f"Someone has meanwhile named this step “{row.name}”.")
    if hasattr(row, "mark") and seen not in (None, row.marked_at):
        note = f", with the note “{row.note}”" if row.note else ""
        raise Unseen(f"Someone has meanwhile marked it {row.mark}{note}.")


def remove(connection: Connection, table: Table, seen: Seen, **equal: int) -> bool:
    """Returns whether that mark or name was there."""
    for row in (rows := connection.execute(delete(table).filter_by(**equal).returning(table)).all()):
        check_seen(row, seen)
    return bool(rows)


def add_mark(connection: Connection, table: Table, **values: object) -> int:
    added = insert(table).values(**values, marked_at=now(connection)).returning(*table.primary_key)
    return int(connection.execute(added).scalar_one())


def put_name(connection: Connection, present: AnyRow | None, workflow: str, step: Step, name: str) -> int:
    """Another copy may have removed the step's `present` name since it was read."""
    values = {"name": name, "named_at": now(connection)}
    if present and connection.execute(update(step_names).filter_by(id=present.id).values(values)).rowcount:
        return int(present.id)
    where = {"workflow": workflow, "text": step.text, "is_tool": step.is_tool}
    return insert_row(connection, step_names, **where, **values)


def rename_steps(connection: Connection, texts: Mapping[str, str]) -> None:
    """Replace steps' texts wherever they are stored."""

    def renamed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item if key in ("kind", "status") else renamed(item) for key, item in value.items()}
        return list(map(renamed, value)) if isinstance(value, list | tuple) else texts.get(value, value)

    columns = [schema.reference_versions.c.steps, schema.incidents.c.faults, change_marks.c.pattern]
    columns += [*schema.windows.c["verdict", "reviewed"], step_names.c.text, step_matches.c.text]
    for column in columns if texts else ():
        table = column.table
        for chunk in in_chunks(connection.scalars(select(table.c.id)).all()):
            for number, value in among(connection, select(table.c.id, column), table.c.id, chunk):
                if (new := renamed(old := msgspec.json.decode(msgspec.json.encode(value)))) != old:
                    update_rows(connection, table, {number: {column.name: new}})


def marked_conversations(
    connection: Connection, limit: Id = None, **equal: Any
) -> dict[int, ConversationMark]:
    """By their numbers, newest first. `equal` are columns of the conversations."""
    marks, labels = conversation_marks.c, conversations.c["workflow", "agent_version"]
    query = select(marks.conversation_id, *labels, *marks["mark", "note", "marked_at", "conversation"])
    query = newest(query.join(conversations).where(*matching(conversations, **equal)), marks.marked_at, limit)
    return {row.conversation: ConversationMark(*row) for row in connection.execute(query)}
