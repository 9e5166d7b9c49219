"""Read an incident: its story, and whom it touched."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any

from offscript import exports
from offscript.drift.concentration import as_written, concentrations
from offscript.links import trace_link
from offscript.references import conditions
from offscript.store import incident_lists
from offscript.store.database import Database
from offscript_consumers.errors import NotFound

Json = dict[str, Any]

# Where an incident concentrates is told from its latest conversations, so a long one opens as fast.
SAMPLE_CONVERSATIONS = 2_000
ROWS_PER_READ = 1_000
MOST_METADATA_COLUMNS = 200
_COLUMNS = ("incident", "conversation_id", "turn", "description", "logged_at", "trace_url")
ENDINGS = {
    "recovered": "The agent returned to its procedure.",
    "accepted": "The new behaviour was accepted as the reference.",
    "rolled_back": "The reference was rolled back to an earlier version.",
    "reference_changed": "Another version of the reference was activated.",
    "marked_fine": "Its changes were marked fine.",
    "retired": "This version of the agent stopped sending, while another went on.",
}


class Incidents:
    def __init__(self, database: Database, trace_url: str | None) -> None:
        self._read, self._trace_url = database.read, trace_url

    def latest(
        self, limit: int, before: int | None, workflow: str | None, agent_version: str | None
    ) -> list[Json]:
        with self._read() as connection:
            return incident_lists.latest(
                connection, limit=limit, before=before, workflow=workflow, agent_version=agent_version
            )

    def story(self, number: int) -> Json:
        with self._read() as connection:
            incident = incident_lists.one(connection, number)
            sample = incident_lists.members_of(
                connection, number, limit=SAMPLE_CONVERSATIONS, unaffected_too=True
            )
        found = concentrations(
            [row.metadata or {} for row in sample if row.fault is not None],
            [row.metadata or {} for row in sample if row.fault is None],
        )
        return incident | {"concentrations": [asdict(one) | {"description": str(one)} for one in found]}

    def page(
        self, number: int, fault: int | None, where: Sequence[str], limit: int, before: int | None
    ) -> Json:
        found = list(islice(self.affected(number, fault, where, before), limit + 1))
        return {
            "conversations": found[:limit],
            "next_before": found[limit - 1]["id"] if found[limit:] else None,
        }

    def affected(
        self, number: int, fault: int | None, where: Sequence[str], before: int | None = None
    ) -> Iterator[Json]:
        """Newest first. A mistake is raised at once, and not from the middle of a download."""
        wanted = conditions.parse_all(where)
        with self._read() as connection:
            incident = incident_lists.one(connection, number)
        if fault is not None and fault not in range(len(incident["changes"])):
            raise NotFound(f"Incident {number} has no fault {fault}; they count from 0.")
        rows = self._rows(incident, fault, before)
        return (row for row in rows if conditions.are_met(wanted, row["metadata"]))

    def exported(
        self, number: int, fault: int | None, where: Sequence[str], form: exports.Format
    ) -> Iterator[str]:
        rows = self.affected(number, fault, where)
        if form == "jsonl":
            return exports.json_lines(rows)
        keys = Counter(key for row in self.affected(number, fault, where) for key in row["metadata"])
        return _table(number, rows, sorted(key for key, _ in keys.most_common(MOST_METADATA_COLUMNS)))

    def _rows(self, incident: Json, fault: int | None, before: int | None) -> Iterator[Json]:
        labels = {name: incident[name] for name in ("workflow", "agent_version")}
        while True:
            with self._read() as connection:
                rows = incident_lists.members_of(
                    connection, incident["id"], limit=ROWS_PER_READ, before=before, fault=fault
                )
                if any(row.fault >= len(incident["changes"]) for row in rows):
                    incident = incident_lists.one(connection, incident["id"])
            for row in rows:
                found = row._asdict() | {"metadata": row.metadata or {}}
                yield found | {
                    "description": incident["changes"][row.fault]["description"],
                    "trace_url": trace_link(self._trace_url, found | labels),
                }
            if len(rows) < ROWS_PER_READ:
                return
            before = rows[-1].id


def _table(number: int, rows: Iterator[Json], keys: Sequence[str]) -> Iterator[str]:
    # Without the byte order mark, Excel reads UTF-8 as the machine's own code page.
    yield "\ufeff" + exports.csv_line([*_COLUMNS, *(f"metadata.{key}" for key in keys)])
    for row in rows:
        row |= {"incident": number, "logged_at": exports.iso_time(row["logged_at"])}
        metadata = (as_written(row["metadata"].get(key, "")) for key in keys)
        yield exports.csv_line([*(row[column] for column in _COLUMNS), *metadata])
