"""One conversation: show it with what was found in it, guard it, or delete it."""

import logging
import shlex
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection

from offscript.detector import Guidance, Violation, departure, flagged_turn, step_at
from offscript.pipeline.check import RuleChecker
from offscript.pipeline.context import Context
from offscript.references.archive import pack, unpack, without_conversation
from offscript.store import browsing, deletions, feedback, incidents, leases, rules, versions
from offscript.store.database import CONVERSATIONS, AnyRow
from offscript.store.feedback import ConversationMark
from offscript.store.versions import ReferenceVersion
from offscript.views import HIDDEN, INLINE, View
from offscript_consumers.assembly.merging import assemble, masked_again
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import NotFound, Unavailable, Unreadable

log = logging.getLogger(__name__)


class ScoreView(View):
    workflow: str
    reference_version: int
    window: int | None
    finished_at: float
    surprise: float
    off_track_turn: int | None
    turn_surprise: tuple[float | None, ...]
    steps: tuple[int | None, ...]
    step_names: list[str | None]
    worst_turn: int | None
    expected: list[str]
    finding: str | None
    flagged_turn: int | None = field(metadata=HIDDEN)


class ListedIn(View):
    id: int
    # How many conversations the incident lists.
    affected: int


class ConversationView(View):
    conversation: Conversation = field(metadata=INLINE)
    status: str
    text_kept: bool
    logged_at: float | None
    late_events: int
    mark: ConversationMark | None
    violations: list[Violation]
    not_judged: list[Violation]
    incidents: list[ListedIn]
    score: ScoreView | None = field(metadata=INLINE)


class Deletion(View):
    deleted: int
    rejects: int
    in_references: list[ReferenceVersion]

    @property
    def rebuild(self) -> list[str]:
        active = (version.workflow for version in self.in_references if version.active)
        return [shlex.join(["offscript", "reference", "rebuild", workflow]) for workflow in active]

    def as_json(self) -> dict[str, Any]:
        holders = [{"workflow": one.workflow, "version": one.version} for one in self.in_references]
        if_any = {key: own for key, own in (("rejects", self.rejects), ("rebuild", self.rebuild)) if own}
        return {"deleted": self.deleted, "in_references": holders, **if_any}


@dataclass
class Conversations(Context):
    checker: RuleChecker

    def guard(self, conversation: Conversation, false_alarm_rate: float | None) -> Guidance:
        """By the workflow's reference and its rules. Either may be missing."""
        catalog, rate = self.catalog, false_alarm_rate or self.settings.conversation_false_alarm_rate
        try:
            reference = catalog.get(catalog.number_for(conversation))
        except (NotFound, Unavailable):
            if (declared := catalog.rules_for(workflow := catalog.workflow_of(conversation))) is None:
                raise
            return replace(declared.guard(conversation), workflow=workflow)
        if (declared := catalog.rules_for(reference.name)) is None:
            return reference.guard(conversation, false_alarm_rate=rate)
        return declared.guard(conversation, reference=reference, false_alarm_rate=rate)

    def show(self, name: str) -> ConversationView:
        """The latest conversation with this id: its masked turns, and its score once it has one."""
        with self.database.read() as connection:
            (row,) = browsing.numbered(connection, [browsing.number_of(connection, name)])
            return conversation_view(connection, row, name)

    def ids_containing(self, part: str, limit: int) -> list[str]:
        with self.database.read() as connection:
            return browsing.ids_containing(connection, part, limit)

    def delete(self, name: str) -> Deletion:
        """Delete every conversation with this id, also from references, and drop what is sent under it."""
        with self.database.write(CONVERSATIONS) as connection:
            count, rejects = deletions.delete_conversation(connection, name)
            stored = versions.references.listed(connection, versions.HAS_FILE)
        holders = [version for version in stored if self._redact(version.id, name)]
        self.checker.settle()
        self.database.scrub()
        log.info("Deleted %(conversations)d conversation(s) by id.", {"conversations": count})
        return Deletion(count, rejects, holders)

    def _redact(self, number: int, name: str) -> bool:
        """Returns whether that version of a reference held the conversation."""
        while True:
            with self.database.read() as connection:
                file = bytes(versions.references.file(connection, number))
            if (found := without_conversation(unpack(file, versions.IN_DATABASE)[0], name)) is None:
                return False
            packed = pack(found)
            with self.database.write(CONVERSATIONS) as connection:
                if versions.redact(connection, number, packed, in_place_of=file):
                    return True


def conversation_view(connection: Connection, row: AnyRow, name: str = "") -> ConversationView:
    """`row` comes from `browsing.numbered` or `browsing.with_scores`."""
    listed, scored = incidents.of_conversation(connection, row.id), None
    conversation = Conversation.from_json(row.assembled) if row.assembled else Conversation(name, ())
    if row.status == "open":
        conversation = _so_far(connection, row.id) or Conversation(name, ())
    if (score := row.score) is not None:
        given = feedback.on_version(connection, row.reference)
        steps, found = given.named_steps, departure(conversation, score, given.named_steps)
        # What only many conversations show, such as a step that became common, is no finding in any one.
        faults = (one.faults[one.fault].change.named(given.names) for one in listed if not one.rule)
        fault = next((change.description for change in faults), None)
        scored = ScoreView.of(
            row,
            score,
            found,
            step_names=[None if step is None else step_at(steps, step).text for step in score.steps],
            finding=found.finding or fault,
            flagged_turn=score.worst_turn if fault else flagged_turn(score),
        )
    broken, not_judged, name = list[Violation](), list[Violation](), conversation.conversation_id
    for one in rules.violations_of(connection, [row.id]):
        (broken if one.judged else not_judged).append(Violation(one.rule, name, one.turn, one.description))
    return ConversationView.of(
        row,
        conversation=conversation,
        text_kept=row.has_text,
        late_events=browsing.late_events(connection, row.id),
        mark=feedback.marked_conversations(connection, id=row.id).get(row.id),
        violations=broken,
        not_judged=not_judged,
        incidents=[ListedIn(one.id, sum(fault.affected for fault in one.faults)) for one in listed],
        score=scored,
    )


def _so_far(connection: Connection, number: int) -> Conversation | None:
    if not (known := leases.events_of(connection, [number]).get(number)):
        return None
    try:
        return masked_again(assemble(known), known, deletions.hash_secret(connection))[0]
    except Unreadable:
        return None
