"""Read an incident: its story, and whom it touched."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice

from sqlalchemy import Connection

from offscript import exports
from offscript.links import trace_link
from offscript.monitor.concentration import Concentration, as_written, concentrations
from offscript.monitor.departures import finding
from offscript.monitor.monitor import Ending
from offscript.operations.monitoring import MarkedChange, marked
from offscript.pipeline.context import Context
from offscript.references import conditions
from offscript.store import feedback, incidents, rules
from offscript.views import INLINE, as_json
from offscript_consumers.conversation import Metadata
from offscript_consumers.errors import NotFound

# Where an incident concentrates is told from its latest conversations, so a long one opens as fast.
SAMPLE_CONVERSATIONS = 2_000
ROWS_PER_READ = 1_000
MOST_METADATA_COLUMNS = 200
_ENDINGS: dict[Ending | None, str] = {
    "recovered": "The agent returned to its procedure.",
    "accepted": "The new behaviour was accepted as the reference.",
    "rolled_back": "The reference was rolled back to an earlier version.",
    "reference_changed": "Another version of the reference was activated.",
    "marked_fine": "Its changes were marked fine.",
    "retired": "This version of the agent stopped sending, while another went on.",
    "rule_changed": "Its rule was edited or removed.",
    "deleted": "The conversations that broke its rule were deleted.",
}


@dataclass(frozen=True)
class FaultView:
    fault: int
    affected: int
    # About this many of those would be listed for a correct agent too.
    background: int
    shown: MarkedChange = field(metadata=INLINE)


@dataclass(frozen=True)
class IncidentView:
    id: int
    workflow: str
    agent_version: str
    rule: str | None
    reference_version: int | None
    window: int | None
    began_at: float
    last_affected_at: float | None
    fired_at: float
    resolved_at: float | None
    ending: Ending | None
    conversations: int
    affected: int
    changes: list[FaultView]

    @property
    def ending_in_words(self) -> str | None:
        return _ENDINGS.get(self.ending)


@dataclass(frozen=True)
class Story:
    incident: IncidentView = field(metadata=INLINE)
    concentrations: list[Concentration]


@dataclass(frozen=True)
class Affected:
    """Its turn and description are those that the conversation itself shows."""

    id: int
    conversation_id: str
    turn: int | None
    fault: int
    description: str
    logged_at: float
    metadata: Metadata
    trace_url: str | None = None


@dataclass(frozen=True)
class AffectedPage:
    conversations: list[Affected]
    next_before: int | None


class Incidents(Context):
    def latest(
        self, limit: int | None, before: int | None = None, **labels: str | None
    ) -> list[IncidentView]:
        """Newest first."""
        with self.database.read() as connection:
            return incident_views(
                connection, limit, before, **{k: v for k, v in labels.items() if v is not None}
            )

    def story(self, number: int) -> Story:
        with self.database.read() as connection:
            incident = _one(connection, number)
            sample = incidents.members_of(connection, number, SAMPLE_CONVERSATIONS, unaffected_too=True)
        groups = (
            [row.metadata or {} for row in sample if (row.fault is not None) == side]
            for side in (True, False)
        )
        return Story(incident, concentrations(*groups))

    def page(
        self, number: int, fault: int | None, where: Sequence[str], limit: int, before: int | None
    ) -> AffectedPage:
        found = list(islice(self._affected(number, fault, where, before), limit + 1))
        return AffectedPage(found[:limit], found[limit - 1].id if found[limit:] else None)

    def exported(
        self, number: int, fault: int | None, where: Sequence[str], form: exports.Format
    ) -> Iterator[str]:
        rows = self._affected(number, fault, where)
        if form == "jsonl":
            return exports.json_lines(map(as_json, rows))
        keys = Counter(key for row in self._affected(number, fault, where) for key in row.metadata)
        return _table(number, rows, sorted(key for key, _ in keys.most_common(MOST_METADATA_COLUMNS)))

    def _affected(
        self, number: int, fault: int | None, where: Sequence[str], before: int | None = None
    ) -> Iterator[Affected]:
        """Newest first. A mistake is raised at once, and not from the middle of a download."""
        wanted = conditions.parse_all(where)
        with self.database.read() as connection:
            if fault not in (None, *range(len(_one(connection, number).changes))):
                raise NotFound(f"Incident {number} has no fault {fault}; they count from 0.")
        return (row for row in self._rows(number, fault, before) if conditions.are_met(wanted, row.metadata))

    def _rows(self, number: int, fault: int | None, before: int | None) -> Iterator[Affected]:
        while True:
            with self.database.read() as connection:
                found = list(self._part(connection, number, fault, before))
            yield from found
            if len(found) < ROWS_PER_READ:
                return
            before = found[-1].id

    def _part(
        self, connection: Connection, number: int, fault: int | None, before: int | None
    ) -> Iterator[Affected]:
        rows, incident = (
            incidents.members_of(connection, number, ROWS_PER_READ, before, fault),
            _one(connection, number),
        )
        steps_of = cache(lambda reference: feedback.on_version(connection, reference).named_steps)
        broken = rules.violations_of(connection, [row.id for row in rows if incident.rule])
        first = {own.conversation: own for own in reversed(broken) if own.rule == incident.rule}
        labels = {"workflow": incident.workflow, "agent_version": incident.agent_version}
        for row in rows:
            turn, words = None, None
            if row.id in first:
                turn, words = first[row.id].turn, first[row.id].description
            elif row.score is not None:
                turn, words = row.score.worst_turn, finding(row.score, steps_of(row.reference))
            words = words or incident.changes[row.fault].shown.change.description
            own = Affected(
                row.id, row.conversation_id, turn, row.fault, words, row.logged_at, row.metadata or {}
            )
            yield replace(own, trace_url=trace_link(self.settings.trace_url, vars(own) | labels))


def incident_views(
    connection: Connection, limit: int | None, before: int | None = None, **equal: object
) -> list[IncidentView]:
    feedback_on, views = cache(partial(feedback.on_version, connection)), []
    for row in incidents.listed(connection, limit, before, **equal):
        affected, changes = sum(fault.affected for fault in row.faults), []
        for number, fault in enumerate(row.faults):
            shown = (
                MarkedChange(fault.change, None)
                if row.rule
                else marked(fault.change, feedback_on(row.reference))
            )
            # The unaffected are correct conversations, but for those that showed the fault by chance.
            background = round(
                (row.conversations - affected) * fault.background / max(1 - fault.background, 0.01)
            )
            changes.append(FaultView(number, fault.affected, min(background, fault.affected), shown))
        columns = {
            name: value for name, value in row._asdict().items() if name not in ("faults", "reference")
        }
        views.append(IncidentView(**columns, affected=affected, changes=changes))
    return views


def _one(connection: Connection, number: int) -> IncidentView:
    if not (found := incident_views(connection, 1, id=number)):
        raise NotFound("No incident has this id.")
    return found[0]


def _table(number: int, rows: Iterator[Affected], keys: Sequence[str]) -> Iterator[str]:
    columns = ("incident", "conversation_id", "turn", "description", "logged_at", "trace_url")
    # Without the byte order mark, Excel reads UTF-8 as the machine's own code page.
    yield "\ufeff" + exports.csv_line([*columns, *(f"metadata.{key}" for key in keys)])
    for row in rows:
        own = (
            number,
            row.conversation_id,
            row.turn,
            row.description,
            exports.iso_time(row.logged_at),
            row.trace_url,
        )
        yield exports.csv_line([*own, *(as_written(row.metadata.get(key, "")) for key in keys)])
