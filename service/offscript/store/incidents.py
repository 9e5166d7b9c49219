"""Open, extend and end incidents. Write under `lock_of`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from sqlalchemy import Connection, Row, delete, insert, select, update

from offscript.drift.verdict import Change
from offscript.store import log_times
from offscript.store.bulk import insert_rows
from offscript.store.database import in_chunks
from offscript.store.schema import alerts, incidents, reference_versions, scores, segments, windows
from offscript.store.schema import incident_members as members

Ending = Literal["recovered", "accepted", "rolled_back", "reference_changed", "marked_fine", "retired"]
Labels = tuple[str, str]


@dataclass(slots=True)
class Fault:
    change: Change
    # The version whose step numbers the change has.
    reference: int
    # It outlasts the conversations themselves.
    affected: int = 0


@dataclass(slots=True)
class Incident:
    """Its fields are those of the table."""

    workflow: str
    agent_version: str
    reference: int
    began_at: float
    fired_at: float
    id: int | None = None
    window: int | None = None
    last_affected_at: float | None = None
    resolved_at: float | None = None
    ending: Ending | None = None
    faults: list[Fault] = field(default_factory=list)
    conversations: int = 0


def lock_of(workflow: str, agent_version: str) -> str:
    return f"incident {workflow} {agent_version}"


def from_row(row: Row[Any]) -> Incident:
    faults = [Fault(**(fault | {"change": Change(**fault["change"])})) for fault in row.faults]
    return replace(Incident(**row._asdict()), faults=faults)


def ongoing(connection: Connection) -> dict[Labels, Incident]:
    rows = connection.execute(select(incidents).where(incidents.c.resolved_at.is_(None)))
    return {(row.workflow, row.agent_version): from_row(row) for row in rows}


def save(connection: Connection, incident: Incident) -> None:
    values = {name: value for name, value in asdict(incident).items() if name != "id"}
    if incident.id is None:
        incident.id = connection.scalar(insert(incidents).values(values).returning(incidents.c.id))
    else:
        connection.execute(update(incidents).where(incidents.c.id == incident.id).values(values))


def any_firing(connection: Connection) -> bool:
    query = select(alerts.c.segment).select_from(alerts.join(segments).join(reference_versions))
    return connection.scalar(query.where(alerts.c.firing, reference_versions.c.active).limit(1)) is not None


def alert_of(connection: Connection, workflow: str, agent_version: str) -> Row[*tuple[Any, ...]]:
    """The active reference, with this agent version's alert and the window that explains it, or nulls."""
    versions = reference_versions.c
    own = (segments.c.reference == versions.id) & (segments.c.agent_version == agent_version)
    judged = segments.alias()
    query = select(
        versions.id.label("reference"),
        *versions["origin", "activated_at"],
        segments.c.id.label("segment"),
        *alerts.c["firing", "fired_at"],
        windows.c.id.label("window"),
        *windows.c["started_at", "verdict"],
        judged.c.reference.label("judged_by"),
    ).select_from(
        reference_versions.outerjoin(segments, own)
        .outerjoin(alerts, alerts.c.segment == segments.c.id)
        .outerjoin(windows, windows.c.id == alerts.c.last_drifted_window)
        .outerjoin(judged, judged.c.id == windows.c.segment)
    )
    return connection.execute(query.where(versions.active, versions.workflow == workflow)).one()


def in_others(connection: Connection, incident: Incident, ids: Collection[int]) -> set[int]:
    """Those of these scores that another incident lists as affected."""
    query = select(members.c.score).where(members.c.incident != incident.id, members.c.fault.is_not(None))
    parts = (query.where(members.c.score.in_(part)) for part in in_chunks(list(ids)))
    return {score for part in parts for score in connection.scalars(part)}


def record(
    connection: Connection, incident: Incident, ids: Sequence[int], found: Mapping[int, tuple[int, int]]
) -> None:
    """Add these scores, of which those `found` have a fault and a turn. Save the incident afterwards."""
    own = members.c.incident == incident.id
    for part in in_chunks(ids):
        query = select(*scores.c["id", "conversation"], members.c.incident, members.c.fault)
        query = query.outerjoin(members, own & (members.c.conversation == scores.c.conversation))
        query = query.where(scores.c.id.in_(part))
        # The lock keeps a deletion from taking a score away between here and the insert.
        rows = connection.execute(query.with_for_update(read=True, key_share=True, of=scores)).all()
        new = [row for row in rows if row.incident is None or (row.fault is None and row.id in found)]
        again = [row.conversation for row in new if row.incident is not None]
        if again:
            connection.execute(delete(members).where(own, members.c.conversation.in_(again)))
        incident.conversations += len(new) - len(again)
        logged = log_times.of_scores(connection, [row.id for row in new])
        insert_rows(connection, members, [_member(incident, row, logged[row.id], found) for row in new])
        for row in new:
            if row.id in found:
                _count(incident, found[row.id][0], logged[row.id])


def _member(
    incident: Incident, score: Row[*tuple[Any, ...]], logged_at: float, found: Mapping[int, tuple[int, int]]
) -> dict[str, Any]:
    fault, turn = found.get(score.id, (None, None))
    own = {"incident": incident.id, "conversation": score.conversation, "score": score.id}
    return own | {"logged_at": logged_at, "fault": fault, "turn": turn}


def _count(incident: Incident, fault: int, logged_at: float) -> None:
    incident.faults[fault].affected += 1
    is_first = incident.last_affected_at is None
    incident.began_at = logged_at if is_first else min(incident.began_at, logged_at)
    incident.last_affected_at = max(incident.last_affected_at or logged_at, logged_at)
