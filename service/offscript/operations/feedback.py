"""What a person tells us: that a conversation or a change is fine or wrong, and what a step is called."""

import logging
import unicodedata
from typing import Any

from offscript.drift.excuses import cause_of
from offscript.pipeline.carry_over import carry_over
from offscript.pipeline.review import review_alerts
from offscript.settings import Settings
from offscript.store import marks, references, reports, step_feedback
from offscript.store.database import CONVERSATIONS, Database
from offscript.store.marks import FEEDBACK, Mark
from offscript.store.reference_cache import ReferenceCache
from offscript.store.version_feedback import Anchor, VersionFeedback, feedback_on
from offscript_consumers.errors import NotFound, OffscriptError
from offscript_consumers.formats.fields import quoted, storable

log = logging.getLogger(__name__)

# A name becomes part of a metric's label.
NAME_CHARACTERS, NOTE_CHARACTERS = 60, 1_000


class Feedback:
    def __init__(self, database: Database, cache: ReferenceCache, settings: Settings) -> None:
        self._database, self._cache, self._watch = database, cache, settings.watch

    def mark_conversation(self, name: str, mark: Mark, note: str = "") -> dict[str, Any]:
        """The latest conversation with this id. An earlier mark on it is replaced."""
        with self._database.write(CONVERSATIONS) as connection:
            number = reports.number_of(connection, name)
            marks.put(connection, number, name, mark, _checked_note(note))
            return marks.of_conversation(connection, number) or {}

    def unmark_conversation(self, name: str) -> None:
        with self._database.write(CONVERSATIONS) as connection:
            marks.remove(connection, name)

    def mark_change(self, window: int, rank: int, mark: Mark, note: str = "") -> dict[str, Any]:
        """`rank` counts the window's changes from 1. An earlier mark on the same change is replaced."""
        note = _checked_note(note)
        with self._database.read() as connection:
            found = reports.stored_window(connection, window)
            workflow, changes = found["workflow"], found["changes"]
            steps, _ = references.paths_of(connection, found["reference"])
        if not 1 <= rank <= len(changes):
            raise NotFound(f"Window {window} has no change {rank}: it lists {len(changes) or 'none'}.")
        change = changes[rank - 1]
        cause = cause_of(change["kind"], change.get("finding"))
        if cause is None and mark == "fine":
            raise OffscriptError(
                "This change does not say exactly what differs, so to let it pass would hide other faults. "
                "If the agent is right, use `offscript reference accept`."
            )

        def anchor(step: int | None) -> Anchor:
            if step is None or step < 0:
                return step
            return {"text": steps.name(step), "is_tool": bool(steps.is_tool[step])}

        stored = {
            **{key: change[key] for key in ("kind", "description")},
            **{key: anchor(change[key]) for key in ("step", "after")},
            "cause": cause,
            "window": window,
            "agent_version": found["agent_version"],
        }
        self._prepare(workflow)
        with self._database.write(FEEDBACK) as connection:
            if (earlier := feedback_on(connection, found["reference"]).mark_of(change)) is not None:
                step_feedback.remove_mark(connection, earlier.id)
            number = step_feedback.add_mark(connection, workflow, stored, mark, note)
            description = feedback_on(connection, found["reference"]).worded(change["description"])
        fields = {"workflow": workflow, "change": description, "mark": mark}
        log.info("The change %(change)r of %(workflow)r is marked %(mark)s.", fields)
        self._review(workflow)
        return {"id": number, "workflow": workflow, "description": description, "mark": mark, "note": note}

    def unmark_change(self, number: int) -> None:
        with self._database.read() as connection:
            workflow = step_feedback.workflow_of_mark(connection, number)
        self._prepare(workflow)
        with self._database.write(FEEDBACK) as connection:
            step_feedback.remove_mark(connection, number)
        log.info("Mark %(mark)d of %(workflow)r is taken back.", {"mark": number, "workflow": workflow})
        self._review(workflow)

    def name_step(self, workflow: str, step: int | str, name: str) -> dict[str, Any]:
        """`step` is its number in the active version, its own text, or its present name."""
        name = _checked_name(name)
        carry_over(self._database, self._cache)
        with self._database.read() as connection:
            active = references.find(connection, workflow).id
            steps, _ = references.paths_of(connection, active)
        with self._database.write(FEEDBACK) as connection:
            feedback = feedback_on(connection, active)
            own = _step_among(feedback, step)
            text, is_tool = feedback.texts[own], bool(steps.is_tool[own])
            if any(name == taken for other, taken in enumerate(feedback.steps) if other != own):
                raise OffscriptError(f"Another step of this workflow is already called {name!r}.")
            if own in feedback.given:
                step_feedback.change_name(connection, number := feedback.given[own].id, name)
            else:
                number = step_feedback.add_name(connection, workflow, text, name, is_tool=is_tool)
        return {"id": number, "workflow": workflow, "step": own, "text": text, "name": name}

    def unname_step(self, number: int) -> None:
        with self._database.write(FEEDBACK) as connection:
            step_feedback.remove_name(connection, number)

    def _prepare(self, workflow: str) -> None:
        """A command that cannot load the reference must fail before it has changed anything."""
        with self._database.read() as connection:
            active = references.find(connection, workflow).id
        self._cache.get(active)
        carry_over(self._database, self._cache)

    def _review(self, workflow: str) -> None:
        carry_over(self._database, self._cache)
        review_alerts(self._database, self._cache, self._watch, workflow)


def _step_among(feedback: VersionFeedback, step: int | str) -> int:
    if isinstance(step, int) and 0 <= step < len(feedback.texts):
        return step
    for known in feedback.texts, feedback.steps:
        if step in known:
            return known.index(step)
    raise NotFound(f"The active reference has no step {quoted(step)}: see `offscript feedback steps`.")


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
