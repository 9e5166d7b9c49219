"""One conversation: show it with what was found in it, guard it, or delete it."""

import logging
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from sqlalchemy import Connection

from offscript.detector import Guidance, Rule, Violation, departure, flagged_turn, step_at
from offscript.encoding.loading import load_encoder
from offscript.operations.listing import Listings
from offscript.pipeline.check import RuleChecker
from offscript.references.archive import pack, unpack, without_conversation
from offscript.rules.declared import histories_of
from offscript.store import browsing, deletions, feedback, incidents, leases, rules, versions
from offscript.store.database import CONVERSATIONS
from offscript.store.feedback import ConversationMark
from offscript.store.queries import AnyRow
from offscript.store.versions import ReferenceVersion
from offscript.views import HIDDEN, INLINE, View
from offscript_consumers.assembly.merging import assemble, masked_again
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import NotFound, Unavailable, Unreadable

log = logging.getLogger(__name__)

VISITS_LISTED = 20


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
    rule: str | None = field(metadata=HIDDEN)
    # This conversation's fault, and how many other conversations share it.
    fault: int = field(metadata=HIDDEN)
    description: str = field(metadata=HIDDEN)
    others: int = field(metadata=HIDDEN)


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
    # The number that tells apart the conversations with one id.
    visit: int = field(metadata=HIDDEN)
    # Rules that have been edited or removed since they were checked.
    superseded: set[str] = field(metadata=HIDDEN)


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
class Conversations(Listings):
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

    def show(self, name: str, visit: int | None = None) -> ConversationView:
        """The latest conversation with this id, or that visit: its masked turns, and its score if any."""
        with self.database.read() as connection:
            (row,) = browsing.numbered(connection, [browsing.number_of(connection, name, visit)])
            return conversation_view(connection, row)

    def visits(self, name: str) -> list[tuple[AnyRow, list[ListedIn]]]:
        """The latest conversations with this id, each with the incidents that list it."""
        with self.database.read() as connection:
            rows = browsing.numbered(connection, browsing.visits(connection, name, VISITS_LISTED))
            return [(row, _listed_in(connection, row.id)) for row in reversed(rows)]

    def evidence(self, shown: ConversationView) -> Iterator[tuple[Violation, list[int]]]:
        """Each violation at a call, with the turns of the earlier calls that its rule held it against."""
        (history,) = histories_of([shown.conversation], [], load_encoder)
        workflow = shown.score.workflow if shown.score else self.catalog.workflow_of(shown.conversation)
        calls = {call.turn: call for call in history.in_order}
        for one in shown.violations:
            declared = self.catalog.recent().rule(workflow, one.rule)
            if declared and one.turn in calls and one.rule not in shown.superseded:
                tools = (tool for tool in history.calls if _depends_on(declared.rule, tool))
                latest = (history.facts.latest(tool, calls[one.turn], declared.rule.same) for tool in tools)
                yield one, sorted(call.turn for call in latest if call)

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


def conversation_view(connection: Connection, row: AnyRow) -> ConversationView:
    """`row` comes from `browsing.numbered` or `browsing.with_scores`."""
    listed, scored = _listed_in(connection, row.id), None
    so_far = _so_far(connection, row.id) if row.status == "open" else None
    stored = Conversation.from_json(row.assembled) if row.assembled else Conversation(row.conversation_id, ())
    conversation = so_far or stored
    if (score := row.score) is not None:
        steps = feedback.on_version(connection, row.reference).named_steps
        found = departure(conversation, score, steps)
        # What only many conversations show, such as a step that became common, is no finding in any one.
        fault = next((one.description for one in listed if not one.rule), None)
        names = [None if step is None else step_at(steps, step).text for step in score.steps]
        words, turn = found.finding or fault, score.worst_turn if fault else flagged_turn(score)
        scored = ScoreView.of(row, score, found, step_names=names, finding=words, flagged_turn=turn)
    broken, not_judged, name = list[Violation](), list[Violation](), conversation.conversation_id
    for one in (checked := rules.violations_of(connection, [row.id])):
        (broken if one.judged else not_judged).append(Violation(one.rule, name, one.turn, one.description))
    return ConversationView.of(
        row,
        conversation=conversation,
        text_kept=row.has_text,
        mark=feedback.marked_conversations(connection, id=row.id).get(row.id),
        violations=broken,
        not_judged=not_judged,
        incidents=listed,
        score=scored,
        visit=row.id,
        superseded={one.rule for one in checked if one.superseded},
    )


def _depends_on(rule: Rule, tool: str) -> bool:
    counted = rule.step if rule.at_most or rule.distinct or rule.attempts else ()
    is_read = any(path[:2] == ("last", tool) for path in rule.fields)
    return is_read or any(fnmatchcase(tool, step) for step in (*rule.after, *rule.not_after, *counted))


def _listed_in(connection: Connection, number: int) -> list[ListedIn]:
    found = []
    for row in incidents.of_conversation(connection, number):
        own, affected = row.faults[row.fault], sum(fault.affected for fault in row.faults)
        change = own.change.named({} if row.rule else feedback.on_version(connection, row.reference).names)
        found.append(ListedIn(row.id, affected, row.rule, row.fault, change.description, own.affected - 1))
    return found


def _so_far(connection: Connection, number: int) -> Conversation | None:
    if not (known := leases.events_of(connection, [number]).get(number)):
        return None
    try:
        return masked_again(assemble(known), known, deletions.hash_secret(connection))[0]
    except Unreadable:
        return None
