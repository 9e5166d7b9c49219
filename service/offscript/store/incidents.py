"""Incidents, and the conversations during each. Write under the lock of the monitor that they belong to."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from sqlalchemy import Connection, delete, exists, func, insert, select, update

from offscript.monitor.monitor import Incident, Observation, Update
from offscript.store.bulk import insert_rows
from offscript.store.database import AnyRow, in_chunks
from offscript.store.schema import conversations, incidents, reference_versions, scores, segments
from offscript.store.schema import incident_members as members
from offscript.store.statements import among, matching

# A workflow, an agent version, and a declared rule or None.
Labels = tuple[str, str, str | None]
_LABELS = ("workflow", "agent_version", "rule")
_FIELDS = [own.name for own in fields(Incident)]


def ongoing(connection: Connection, **equal: str | None) -> dict[Labels, Incident]:
    rows = connection.execute(select(incidents).filter_by(resolved_at=None, **equal))
    return {(row.workflow, row.agent_version, row.rule): _incident(row) for row in rows}


def latest_of(connection: Connection, workflow: str, agent_version: str) -> Incident | None:
    """The latest drift incident, whether or not it has ended."""
    rows = listed(connection, 1, workflow=workflow, agent_version=agent_version, rule=None)
    return _incident(rows[0]) if rows else None


def latest_ids(connection: Connection) -> dict[Labels, int]:
    query = select(*incidents.c[_LABELS], func.max(incidents.c.id)).group_by(*incidents.c[_LABELS])
    return {(row.workflow, row.agent_version, row.rule): row[-1] for row in connection.execute(query)}


def listed(
    connection: Connection, limit: int | None, before: int | None = None, **equal: object
) -> Sequence[AnyRow]:
    """Newest first."""
    query = select(incidents, reference_versions.c.version.label("reference_version"))
    query = query.where(*matching(incidents, **equal))
    query = query if before is None else query.where(incidents.c.id < before)
    return connection.execute(
        query.outerjoin(reference_versions).order_by(incidents.c.id.desc()).limit(limit)
    ).all()


def save(connection: Connection, labels: Labels, done: Update[Any]) -> None:
    """Each incident that the update opened, extended or ended."""
    for incident, listed in done.members.items():
        if incident.id is None:
            new = insert(incidents).values(_values(incident) | dict(zip(_LABELS, labels, strict=True)))
            incident.id = connection.scalar(new.returning(incidents.c.id))
        _add_members(connection, incident, listed, of_rule=labels[2] is not None)
        if incident in done.cleared:
            _clear(connection, incident, done.cleared[incident])
        connection.execute(update(incidents).filter_by(id=incident.id).values(_values(incident)))


def has_affected(connection: Connection, incident: Incident) -> bool:
    return bool(
        connection.scalar(
            select(exists().where(members.c.incident == incident.id, members.c.fault.is_not(None)))
        )
    )


def members_of(
    connection: Connection,
    incident: int,
    limit: int,
    before: int | None = None,
    fault: int | None = None,
    *,
    unaffected_too: bool = False,
) -> Sequence[AnyRow]:
    """Newest first."""
    query = select(
        members.c.conversation.label("id"),
        conversations.c.assembled["conversation_id"].as_string().label("conversation_id"),
        conversations.c.assembled["metadata"].label("metadata"),
        *members.c["fault", "logged_at"],
    ).select_from(members.join(conversations, conversations.c.id == members.c.conversation))
    query = query.where(members.c.incident == incident)
    if before is not None:
        query = query.where(members.c.conversation < before)
    if not unaffected_too:
        own = (scores.c.conversation == members.c.conversation) & ~scores.c.shadow
        query = (
            query.add_columns(scores.c.score, segments.c.reference).outerjoin(scores, own).outerjoin(segments)
        )
        query = query.where(members.c.fault.is_not(None) if fault is None else members.c.fault == fault)
    return connection.execute(query.order_by(members.c.conversation.desc()).limit(limit)).all()


def of_conversation(connection: Connection, number: int) -> Sequence[AnyRow]:
    """The incidents that list it as affected, each with its `fault` there."""
    own = list(connection.scalars(select(scores.c.id).filter_by(conversation=number)))
    query = select(incidents, members.c.fault).join(members).where(members.c.fault.is_not(None))
    return connection.execute(
        query.where(members.c.score.in_(own) | (members.c.checked == number)).order_by(incidents.c.id)
    ).all()


def _incident(row: AnyRow) -> Incident:
    return Incident(**{name: getattr(row, name) for name in _FIELDS})


def _values(incident: Incident) -> dict[str, object]:
    return {name: getattr(incident, name) for name in _FIELDS if name != "id"}


def _clear(connection: Connection, incident: Incident, cleared: Sequence[Observation]) -> None:
    """The incident ends where its faults did."""
    own = delete(members).where(members.c.incident == incident.id).returning(members.c.fault)
    for (fault,) in among(connection, own, members.c.score, [one.id for one in cleared]):
        incident.conversations -= 1
        if fault is not None:
            incident.faults[fault].affected -= 1
    last = select(func.max(members.c.logged_at)).where(
        members.c.incident == incident.id, members.c.fault.is_not(None)
    )
    incident.last_affected_at = connection.scalar(last) or incident.last_affected_at


def _add_members(
    connection: Connection,
    incident: Incident,
    listed: Sequence[tuple[Observation, int | None]],
    *,
    of_rule: bool,
) -> None:
    """A conversation keeps the first fault that it is listed under."""
    found = {one.id: (one, fault) for one, fault in listed}
    found |= {one.id: (one, fault) for one, fault in reversed(listed) if fault is not None}
    table, number = (conversations, conversations.c.id) if of_rule else (scores, scores.c.conversation)
    own = members.c.incident == incident.id
    for part in in_chunks(list(found)):
        query = select(table.c.id, number.label("number"), *members.c["incident", "fault"]).where(
            table.c.id.in_(part)
        )
        query = query.outerjoin(members, own & (members.c.conversation == number))
        # The lock keeps a deletion from taking a conversation away between here and the insert.
        rows = connection.execute(query.with_for_update(read=True, key_share=True, of=table)).all()
        new = [r for r in rows if r.incident is None or (r.fault is None and found[r.id][1] is not None)]
        if again := [row.number for row in new if row.incident is not None]:
            connection.execute(delete(members).where(own, members.c.conversation.in_(again)))
        incident.conversations += len(new) - len(again)
        added = []
        for row in new:
            one, fault = found[row.id]
            keys = {
                "incident": incident.id,
                "conversation": row.number,
                "checked" if of_rule else "score": row.id,
            }
            added.append(keys | {"logged_at": one.logged_at, "fault": fault})
            if fault is not None:
                incident.count(fault, one.logged_at)
        insert_rows(connection, members, added)
