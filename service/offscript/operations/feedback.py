"""What a person tells us: that a conversation or a change is fine or wrong, and what a step is called."""

import logging
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Connection

from offscript.monitor.verdict import Change
from offscript.operations.exports import Format, written
from offscript.operations.monitoring import ChangeMark, window_row
from offscript.pipeline.context import Context
from offscript.pipeline.judge import DriftAlerts
from offscript.store import browsing, feedback, monitoring, versions
from offscript.store.database import CONVERSATIONS
from offscript.store.feedback import ConversationMark, Mark, Seen
from offscript.store.schema import change_marks, conversation_marks, step_names
from offscript.views import View, as_json
from offscript_consumers.errors import NotFound, OffscriptError
from offscript_consumers.formats.values import quoted, storable

log = logging.getLogger(__name__)

# A name becomes part of a metric's label.
NAME_CHARACTERS, NOTE_CHARACTERS = 60, 1_000
_COLUMNS = "type", "workflow", "agent_version", "conversation_id", "description", "mark", "note", "marked_at"
# These kinds of change do not say what differs.
_VAGUE = ("off_procedure", "repeats_less")


class MarkOnChange(ChangeMark):
    workflow: str
    agent_version: str
    window: int
    kind: str
    description: str
    silences: bool


class StepName(View):
    id: int
    workflow: str
    text: str
    is_tool: bool
    name: str
    named_at: float
    # None if the active version lacks the step.
    step: int | None


class FeedbackView(View):
    conversations: list[ConversationMark]
    changes: list[MarkOnChange]
    names: list[StepName]


@dataclass
class Feedback(Context):
    alerts: DriftAlerts

    def listed(self, workflow: str | None, limit: int | None = None) -> FeedbackView:
        """`limit` bounds the conversations, of which the newest marks come first."""
        only = {} if workflow is None else {"workflow": workflow}
        with self.database.read() as connection:
            marks = list(feedback.marked_conversations(connection, limit, **only).values())
            active = versions.references.listed(connection, active=True, **only)
            every = [feedback.on_version(connection, version.id) for version in active]
        changes, names = [], list[StepName]()
        for given in every:
            for row in reversed(given.marks):
                silences = row.mark == "fine" and row.pattern.among(given.by_text) is not None
                change = Change(row.pattern.named(given.names), 0, 0)
                changes.append(MarkOnChange.of(row, change, silences=silences))
            numbers = {text: step.number for text, step in given.by_text.items()}
            names += (StepName.of(row, step=numbers.get(row.text)) for row in given.name_rows)
        return FeedbackView(marks, changes, names)

    def steps(self, workflow: str) -> list[tuple[str, StepName | None]]:
        """The text of each step of the active version, with its name if it has one."""
        with self.database.read() as connection:
            texts = versions.references.find(connection, workflow).steps
        names = {name.step: name for name in self.listed(workflow, 0).names}
        return [(text, names.get(number)) for number, text in enumerate(texts)]

    def exported(self, workflow: str | None, form: Format) -> Iterator[bytes]:
        """One line for each mark."""
        found = as_json(self.listed(workflow))
        rows = [{"type": kind, **row} for kind in ("change", "conversation") for row in found[f"{kind}s"]]
        return written(form, _COLUMNS, rows)

    def mark_conversation(
        self, name: str, mark: Mark, note: str = "", seen: Seen = None, visit: int | None = None
    ) -> ConversationMark:
        """Mark this visit, or else the id's latest. An earlier mark on it is replaced."""
        with self.database.write(CONVERSATIONS) as connection:
            number = browsing.number_of(connection, name, visit)
            feedback.remove(connection, conversation_marks, seen, conversation=number)
            row = {"conversation": number, "conversation_id": name, "note": _checked_note(note)}
            feedback.add_mark(connection, conversation_marks, mark=mark, **row)
            return feedback.marked_conversations(connection, id=number)[number]

    def unmark_conversation(self, name: str, seen: Seen = None, visit: int | None = None) -> None:
        """Without a visit, the id's latest visit that has a mark."""
        with self.database.write(CONVERSATIONS) as connection:
            marked = browsing.visits(connection, name, None, feedback.IS_MARKED)
            if not (found := [number for number in marked if visit in (None, number)]):
                raise NotFound("No conversation with this id has a mark.")
            feedback.remove(connection, conversation_marks, seen, conversation=found[0])

    def mark_change(self, window: int, rank: int, mark: Mark, note: str, seen: Seen = None) -> MarkOnChange:
        """`rank` counts the window's changes from 1. An earlier mark on the same change is replaced."""
        with self.database.read() as connection:
            found, said = window_row(connection, window), {"mark": mark, "note": _checked_note(note)}
        if not 1 <= rank <= len(changes := found.verdict.changes):
            raise NotFound(f"Window {window} has no change {rank}: it lists {len(changes) or 'none'}.")
        if (pattern := changes[rank - 1].pattern).kind in _VAGUE and mark == "fine":
            raise OffscriptError(
                "This change does not say exactly what differs, so to let it pass would hide other faults. "
                "If the agent is right, use `offscript reference accept`."
            )
        with self._changing(found.workflow) as connection:
            if (earlier := feedback.on_version(connection, found.reference).mark_of(pattern)) is not None:
                feedback.remove(connection, change_marks, seen, id=earlier.id)
            where = {"workflow": found.workflow, "agent_version": found.agent_version, "window": window}
            number = feedback.add_mark(connection, change_marks, pattern=pattern, **where, **said)
        made = next(own for own in self.listed(found.workflow, 0).changes if own.id == number)
        fields = {"workflow": found.workflow, "change": made.description, "mark": mark}
        log.info("The change %(change)r of %(workflow)r is marked %(mark)s.", fields)
        return made

    def unmark_change(self, number: int, seen: Seen = None) -> None:
        with self.database.read() as connection:
            workflow = feedback.workflow_of_mark(connection, number)
        with self._changing(workflow) as connection:
            feedback.remove(connection, change_marks, seen, id=number)
        log.info("Mark %(mark)d of %(workflow)r is taken back.", {"mark": number, "workflow": workflow})

    def name_step(self, workflow: str, step: int | str, name: str, seen: Seen = None) -> StepName:
        """`step` is its number in the active version, its own text, or its present name."""
        name = _checked_name(name)
        with self._changing(workflow) as connection:
            given = feedback.on_version(connection, versions.references.find(connection, workflow).id)
            own = next((s for s in (*given.steps, *given.named_steps) if step in (s.number, s.text)), None)
            if own is None:
                raise NotFound(f"The reference has no step {quoted(step)}: see `offscript feedback steps`.")
            if any(other.text == name and other.number != own.number for other in given.named_steps):
                raise OffscriptError(f"Another step of this workflow is already called {name!r}.")
            if present := given.given.get(own.number):
                feedback.check_seen(present, seen)
            number = feedback.put_name(connection, present, workflow, given.steps[own.number], name)
        return next(own for own in self.listed(workflow, 0).names if own.id == number)

    def unname_step(self, number: int, seen: Seen = None) -> None:
        with self.database.write() as connection:
            if not feedback.remove(connection, step_names, seen, id=number):
                raise NotFound("No name of a step has this id.")

    @contextmanager
    def _changing(self, workflow: str) -> Iterator[Connection]:
        """A transaction, after which the versions in use and their alerts follow the workflow's feedback."""
        lock = monitoring.lock_of(workflow)
        with self.database.read() as connection:
            # A command that cannot load the reference must fail before it has changed anything.
            self.catalog.get(versions.references.find(connection, workflow).id)
            stored = versions.references.listed(connection, workflow=workflow)
        with self.database.write(lock) as connection:
            yield connection
        for version in (one for one in stored if one.use != "stored" and not one.is_outdated):
            self.catalog.get(version.id)
            self.alerts.carry_over(version.id)
            with self.database.write(lock) as connection:
                self.alerts.review(connection, version.id)


def _checked_name(name: str) -> str:
    name = " ".join(storable(name).split())
    if not 1 <= len(name) <= NAME_CHARACTERS:
        raise OffscriptError(f"A step's name must have 1 to {NAME_CHARACTERS} characters, not {len(name):,}.")
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise OffscriptError("A step's name cannot hold control characters.")
    return name


def _checked_note(note: str) -> str:
    if len(note) > NOTE_CHARACTERS:
        raise OffscriptError(f"A note may have {NOTE_CHARACTERS:,} characters, not {len(note):,}.")
    return storable(note).strip()
