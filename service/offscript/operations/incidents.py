"""Read an incident: its story, and whom it touched."""

from dataclasses import field
from functools import cache, partial
from typing import Any

from sqlalchemy import Connection

from offscript.monitor.concentration import Concentration, concentrations
from offscript.monitor.monitor import Ending
from offscript.operations.listing import Listings
from offscript.operations.monitoring import MarkedChange, marked
from offscript.store import browsing, feedback, incidents
from offscript.store.browsing import Listing as Listing
from offscript.store.queries import Id
from offscript.views import INLINE, View

# Concentrations are found in this many of the latest conversations, so a long incident opens as fast.
SAMPLE_CONVERSATIONS = 2_000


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


class Story(View):
    incident: IncidentView = field(metadata=INLINE)
    concentrations: list[Concentration]
    # Affected conversations that deletion or retention has taken off its list.
    removed: int


class Incidents(Listings):
    def latest(self, limit: int, before: Id = None, **labels: str | None) -> list[IncidentView]:
        """Newest first."""
        with self.database.read() as connection:
            return incident_views(connection, limit, before, **{k: v for k, v in labels.items() if v})

    def ongoing(self) -> tuple[list[IncidentView], list[incidents.Labels]]:
        """Those that are firing, and the labels that have ever had an incident."""
        with self.database.read() as connection:
            return incident_views(connection, None, resolved_at=None), list(incidents.latest_ids(connection))

    def story(self, number: int) -> Story:
        with self.database.read() as connection:
            (incident,) = incident_views(connection, 1, id=incidents.find(connection, number).id)
            sample = incidents.sample(connection, number, SAMPLE_CONVERSATIONS)
            removed = max(0, incident.affected - browsing.count(connection, Listing(number)))
        affected = [row.metadata or {} for row in sample if row.fault is not None]
        others = [row.metadata or {} for row in sample if row.fault is None]
        return Story(incident, concentrations(affected, others), removed)


def incident_views(connection: Connection, limit: Id, before: Id = None, **equal: Any) -> list[IncidentView]:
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
