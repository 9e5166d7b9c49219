"""A workflow's names and marked changes, placed among the steps of one version of its reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, select

from offscript.detector import Steps
from offscript.drift.excuses import Excuse, cause_of
from offscript.drift.explanation import with_names
from offscript.store import references
from offscript.store.marks import has_feedback
from offscript.store.schema import change_marks, reference_versions, step_matches, step_names

# A step as it outlives a version: its `text` and `is_tool`. A marker stays a number, and any step None.
Anchor = Mapping[str, Any] | int | None


@dataclass(frozen=True)
class VersionFeedback:
    # The version's own words for its steps.
    texts: Sequence[str]
    names: Sequence[Row[Any]]
    marks: Sequence[Row[Any]]
    # Utterances of other versions that have been looked for, with the step that each is here, if any.
    matches: Mapping[str, int | None]

    def step_of(self, text: str) -> int | None:
        return self.texts.index(text) if text in self.texts else self.matches.get(text)

    @property
    def given(self) -> dict[int, Row[Any]]:
        """The row that names each step that has a name."""
        return {step: row for row in self.names if (step := self.step_of(row.text)) is not None}

    @property
    def steps(self) -> list[str]:
        given = self.given
        return [given[step].name if step in given else text for step, text in enumerate(self.texts)]

    def worded(self, description: str, anchors: Sequence[Anchor] = ()) -> str:
        """With the steps' names. `anchors` are its steps, if it was made under another version."""
        given = self.given
        texts = [*self.texts, *(anchor["text"] for anchor in anchors if isinstance(anchor, Mapping))]
        steps = {text: self.step_of(text) for text in texts}
        return with_names(
            description, {t: given[s].name for t, s in steps.items() if s is not None and s in given}
        )

    def excuse_of(self, mark: Row[Any]) -> Excuse | None:
        """None if this version lacks one of the change's steps."""
        steps = []
        for anchor in mark.change["step"], mark.change["after"]:
            steps.append(self.step_of(anchor["text"]) if isinstance(anchor, Mapping) else anchor)
            if steps[-1] is None and anchor is not None:
                return None
        return Excuse(mark.change["cause"], *steps) if mark.change["cause"] else None

    @property
    def excuses(self) -> list[Excuse]:
        return [excuse for row in self.marks if row.mark == "fine" and (excuse := self.excuse_of(row))]

    def mark_of(self, change: Mapping[str, Any]) -> Row[Any] | None:
        """Of a change in one of this version's windows."""
        cause = cause_of(change["kind"], change.get("finding"))
        if cause is None:
            return next((m for m in self.marks if m.change["description"] == change["description"]), None)
        own = Excuse(cause, change["step"], change["after"])
        return next((mark for mark in self.marks if self.excuse_of(mark) == own), None)

    def shown(self, changes: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """A window's changes, with the steps' names and each one's mark."""
        marks = [self.mark_of(change) for change in changes]
        return [
            {
                **change,
                "description": self.worded(change["description"]),
                "mark": None if mark is None else {"id": mark.id, "mark": mark.mark, "note": mark.note},
            }
            for change, mark in zip(changes, marks, strict=True)
        ]

    @property
    def unmatched(self) -> set[str]:
        """Utterances that are yet to be looked for. A tool is found by its name or not at all."""
        spoken = {anchor["text"] for anchor in self._anchors() if not anchor["is_tool"]}
        return spoken - {*self.texts, *self.matches}

    def _anchors(self) -> Iterator[Mapping[str, Any]]:
        yield from (row._asdict() for row in self.names)
        for mark in self.marks:
            yield from (a for a in (mark.change["step"], mark.change["after"]) if isinstance(a, Mapping))


def feedback_on(connection: Connection, reference: int) -> VersionFeedback:
    version = select(*reference_versions.c["workflow", "steps"]).where(reference_versions.c.id == reference)
    workflow, texts = connection.execute(version).one()
    if not has_feedback(connection):
        return VersionFeedback(texts, (), (), {})
    names, marks = (
        connection.execute(select(table).where(table.c.workflow == workflow).order_by(table.c.id)).all()
        for table in (step_names, change_marks)
    )
    matches = select(*step_matches.c["text", "step"]).where(step_matches.c.reference == reference)
    return VersionFeedback(texts, names, marks, {row.text: row.step for row in connection.execute(matches)})


def named_paths(connection: Connection, reference: int) -> tuple[Steps, list[list[int]]]:
    steps, paths = references.paths_of(connection, reference)
    return Steps(np.array(feedback_on(connection, reference).steps, str), steps.is_tool), paths
