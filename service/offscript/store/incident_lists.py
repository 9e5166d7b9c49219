"""Incidents and their conversations, in the shape that the API returns."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, func, inspect, select

from offscript.store.incidents import Labels, from_row
from offscript.store.schema import conversations, incidents, reference_versions
from offscript.store.schema import incident_members as members
from offscript.store.version_feedback import feedback_on
from offscript_consumers.errors import NotFound


def latest(
    connection: Connection,
    *,
    limit: int,
    before: int | None = None,
    workflow: str | None = None,
    agent_version: str | None = None,
) -> list[dict[str, Any]]:
    """Newest first."""
    labels = {"workflow": workflow, "agent_version": agent_version}
    where = [incidents.c[name] == value for name, value in labels.items() if value is not None]
    return _shown(connection, where if before is None else [*where, incidents.c.id < before], limit)


def one(connection: Connection, number: int) -> dict[str, Any]:
    if not (found := _shown(connection, [incidents.c.id == number], 1)):
        raise NotFound("No incident has this id.")
    return found[0]


def latest_ids(connection: Connection) -> dict[Labels, int]:
    labels = incidents.c["workflow", "agent_version"]
    rows = connection.execute(select(*labels, func.max(incidents.c.id).label("latest")).group_by(*labels))
    return {(row.workflow, row.agent_version): row.latest for row in rows}


def members_of(
    connection: Connection,
    incident: int,
    *,
    limit: int,
    before: int | None = None,
    fault: int | None = None,
    unaffected_too: bool = False,
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Newest first."""
    query = select(
        members.c.conversation.label("id"),
        conversations.c.assembled["conversation_id"].as_string().label("conversation_id"),
        *members.c["turn", "fault", "logged_at"],
        conversations.c.assembled["metadata"].label("metadata"),
    ).select_from(members.join(conversations, conversations.c.id == members.c.conversation))
    where = [members.c.incident == incident]
    if before is not None:
        where.append(members.c.conversation < before)
    if not unaffected_too:
        where.append(members.c.fault.is_not(None) if fault is None else members.c.fault == fault)
    return connection.execute(query.where(*where).order_by(members.c.conversation.desc()).limit(limit)).all()


def _shown(connection: Connection, where: Sequence[ColumnElement[bool]], limit: int) -> list[dict[str, Any]]:
    # Commands that only read leave an older schema as it is.
    if not inspect(connection).has_table(incidents.name):
        return []
    query = select(incidents).where(*where).order_by(incidents.c.id.desc()).limit(limit)
    found = [from_row(row) for row in connection.execute(query)]
    versions = {
        row.id: row.version for row in connection.execute(select(*reference_versions.c["id", "version"]))
    }
    feedback = {n: feedback_on(connection, n) for n in {f.reference for own in found for f in own.faults}}
    return [
        {
            "id": incident.id,
            **{key: value for key, value in asdict(incident).items() if key not in ("faults", "reference")},
            "reference_version": versions[incident.reference],
            "affected": sum(fault.affected for fault in incident.faults),
            "changes": [
                {"fault": number, "affected": fault.affected}
                | feedback[fault.reference].shown([asdict(fault.change)])[0]
                for number, fault in enumerate(incident.faults)
            ],
        }
        for incident in found
    ]
