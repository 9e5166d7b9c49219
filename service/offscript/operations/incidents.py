"""Read an incident: its story, and whom it touched."""

from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from functools import cache, partial
from itertools import chain, islice

from sqlalchemy import Connection

from offscript.detector import finding
from offscript.monitor.concentration import Concentration, as_written, concentrations
from offscript.monitor.monitor import Ending
from offscript.notation import iso_time, trace_link
from offscript.operations import exports
from offscript.operations.monitoring import MarkedChange, marked
from offscript.pipeline.context import Context
from offscript.references import conditions
from offscript.store import browsing, feedback, incidents, rules
from offscript.store.database import AnyRow
from offscript.views import INLINE, View, as_json
from offscript_consumers.conversation import Metadata
from offscript_consumers.errors import NotFound

# Concentrations are found in this many of the latest conversations, so a long incident opens as fast.
SAMPLE_CONVERSATIONS = 2_000
ROWS_PER_READ = 1_000
MOST_METADATA_COLUMNS = 200
_COLUMNS = "incident", "conversation_id", "turn", "description", "logged_at", "trace_url"
_ENDINGS: dict[Ending | None, str] = {
    "recovered": "The agent returned to its procedure.",
    "accepted": "The new behaviour was accepted as the reference.",
    "rolled_back": "The reference was rolled back to an earlier version.",
    "reference_changed": "Another version of the reference was activated.",
    "marked_fine": "Its changes were marked fine.",
    "retired": "This version of the agent stopped sending, while another went on.",
    "rule_changed": "Its rule was edited or removed.",
    "deleted": "The conversations that broke its rule were deleted, or late turns cleared them.",
}


class FaultView(View):
    fault: int
    affected: int
    # About this many of those would be listed for a correct agent too.
    background: int
    shown: MarkedChange = field(metadata=INLINE)


class IncidentView(View):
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


class Story(View):
    incident: IncidentView = field(metadata=INLINE)
    concentrations: list[Concentration]
    # Affected conversations that deletion or retention has taken off its list.
    removed: int


class Affected(View):
    """A row of an incident's list. Its turn and description are those on the conversation's page."""

    id: int
    conversation_id: str
    turn: int | None
    fault: int
    description: str
    logged_at: float
    metadata: Metadata
    trace_url: str | None = None


class AffectedPage(View):
    conversations: list[Affected]
    next_before: int | None


class Listing(View):
    """An incident's affected conversations, narrowed to one fault and by conditions on their metadata."""

    incident: int
    fault: int | None = None
    where: Sequence[str] = ()


class Incidents(Context):
    def latest(self, limit: int, before: int | None = None, **labels: str | None) -> list[IncidentView]:
        """Newest first."""
        given = {name: value for name, value in labels.items() if value is not None}
        with self.database.read() as connection:
            return incident_views(connection, limit, before, **given)

    def story(self, number: int) -> Story:
        with self.database.read() as connection:
            incident = _one(connection, number)
            sample = incidents.members_of(connection, number, SAMPLE_CONVERSATIONS, unaffected_too=True)
            removed = max(0, incident.affected - browsing.count_affected(connection, number))
        affected = [row.metadata or {} for row in sample if row.fault is not None]
        others = [row.metadata or {} for row in sample if row.fault is None]
        return Story(incident, concentrations(affected, others), removed)

    def page(self, wanted: Listing, limit: int, before: int | None) -> AffectedPage:
        found = list(islice(self._affected(wanted, before), limit + 1))
        return AffectedPage(found[:limit], found[limit - 1].id if found[limit:] else None)

    def exported(self, wanted: Listing, form: exports.Format) -> Iterator[bytes]:
        rows = self._affected(wanted)
        if form == "jsonl":
            return exports.json_lines(map(as_json, rows))
        counts = Counter(key for row in self._affected(wanted) for key in row.metadata)
        keys = sorted(key for key, _ in counts.most_common(MOST_METADATA_COLUMNS))
        columns = [*_COLUMNS, *(f"metadata.{key}" for key in keys)]
        table = exports.table(form, columns, (_cells(wanted.incident, row, keys) for row in rows))
        # Without the byte order mark, Excel reads UTF-8 as the machine's own code page.
        return chain([BOM_UTF8], table) if form == "csv" else table

    def _affected(self, wanted: Listing, before: int | None = None) -> Iterator[Affected]:
        """Newest first. A mistake is raised at once, and not from the middle of a download."""
        where = conditions.parse_all(wanted.where)
        with self.database.read() as connection:
            if wanted.fault not in (None, *range(len(_one(connection, wanted.incident).changes))):
                raise NotFound(f"Incident {wanted.incident} has no fault {wanted.fault}; they count from 0.")
        return (row for row in self._rows(wanted, before) if conditions.are_met(where, row.metadata))

    def _rows(self, wanted: Listing, before: int | None) -> Iterator[Affected]:
        """In parts, so that a slow download holds no connection."""
        while True:
            with self.database.read() as connection:
                rows = incidents.members_of(connection, wanted.incident, ROWS_PER_READ, before, wanted.fault)
                found = list(self._described(connection, wanted.incident, rows))
            yield from found
            if len(found) < ROWS_PER_READ:
                return
            before = found[-1].id

    def _described(self, connection: Connection, number: int, rows: Sequence[AnyRow]) -> Iterator[Affected]:
        incident = _one(connection, number)
        steps_of = cache(lambda reference: feedback.on_version(connection, reference).named_steps)
        broken = rules.violations_of(connection, [row.id for row in rows if incident.rule])
        first = {
            one.conversation: one for one in reversed(broken) if one.judged and one.rule == incident.rule
        }
        for row in rows:
            turn, words = None, None
            if row.id in first:
                turn, words = first[row.id].turn, first[row.id].description
            elif row.score is not None:
                turn, words = row.score.worst_turn, finding(row.score, steps_of(row.reference))
            words = words or incident.changes[row.fault].shown.change.description
            shown = Affected.of(row, turn=turn, description=words, metadata=row.metadata or {})
            yield replace(shown, trace_url=trace_link(self.settings.trace_url, vars(incident) | vars(shown)))


def incident_views(
    connection: Connection, limit: int | None, before: int | None = None, **equal: object
) -> list[IncidentView]:
    feedback_on, views = cache(partial(feedback.on_version, connection)), []
    for row in incidents.listed(connection, limit, before, **equal):
        affected, changes = sum(fault.affected for fault in row.faults), []
        for number, fault in enumerate(row.faults):
            change, chance = fault.change, fault.background
            shown = MarkedChange(change, None) if row.rule else marked(change, feedback_on(row.reference))
            # The unaffected are the correct conversations, less those that showed the fault by chance.
            background = round((row.conversations - affected) * chance / max(1 - chance, 0.01))
            changes.append(FaultView(number, fault.affected, min(background, fault.affected), shown))
        views.append(IncidentView.of(row, affected=affected, changes=changes))
    return views


def _one(connection: Connection, number: int) -> IncidentView:
    if not (found := incident_views(connection, 1, id=number)):
        raise NotFound("No incident has this id.")
    return found[0]


def _cells(number: int, row: Affected, keys: Sequence[str]) -> list[object]:
    cells = number, row.conversation_id, row.turn, row.description, iso_time(row.logged_at), row.trace_url
    return [*cells, *(as_written(row.metadata.get(key, "")) for key in keys)]
