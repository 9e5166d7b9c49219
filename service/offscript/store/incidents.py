"""Incidents, and the conversations during each. Write under the lock of the monitor that they belong to."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from sqlalchemy import Connection, delete, exists, func, select, update

from offscript.monitor.monitor import Incident, Members, Observation, Update
from offscript.store.queries import AnyRow, Rows, among, insert_row, insert_rows, newest, update_rows
from offscript.store.schema import conversations, incidents, reference_versions, scores
from offscript.store.schema import incident_members as members
from offscript_consumers.errors import NotFound

# A workflow, an agent version, and a declared rule or None.
Labels = tuple[str, str, str | None]
_LABELS = ("workflow", "agent_version", "rule")
_FIELDS = [own.name for own in fields(Incident)]
_IS_AFFECTED = members.c.fault.is_not(None)
CONVERSATION_ID = conversations.c.assembled["conversation_id"].as_string().label("conversation_id")
METADATA = conversations.c.assembled["metadata"].label("metadata")


def ongoing(connection: Connection, **equal: str | None) -> dict[Labels, Incident]:
    rows = connection.execute(select(incidents).filter_by(resolved_at=None, **equal))
    return {(row.workflow, row.agent_version, row.rule): _incident(row) for row in rows}


def ongoing_of(connection: Connection, labels: Labels) -> Incident | None:
    return ongoing(connection, workflow=labels[0], rule=labels[2]).get(labels)


def latest_of(connection: Connection, labels: Labels) -> Incident | None:
    """Whether or not it has ended."""
    rows = listed(connection, 1, None, **dict(zip(_LABELS, labels, strict=True)))
    return _incident(rows[0]) if rows else None


def latest_ids(connection: Connection) -> dict[Labels, int]:
    query = select(*incidents.c[_LABELS], func.max(incidents.c.id)).group_by(*incidents.c[_LABELS])
    return {(row.workflow, row.agent_version, row.rule): row[-1] for row in connection.execute(query)}


def listed(connection: Connection, limit: int | None, before: int | None = None, **equal: object) -> Rows:
    """Newest first."""
    query = select(incidents).filter_by(**equal).outerjoin(reference_versions)
    query = query.add_columns(reference_versions.c.version.label("reference_version"))
    return connection.execute(newest(query, incidents.c.id, limit, before)).all()


def find(connection: Connection, number: int) -> AnyRow:
    if not (found := listed(connection, 1, id=number)):
        raise NotFound("No incident has this id.")
    return found[0]


def save(connection: Connection, labels: Labels, done: Update[Any]) -> None:
    """Each incident that the update opened, extended or ended."""
    for incident, listed in done.members.items():
        named = dict(zip(_LABELS, labels, strict=True))
        incident.id = incident.id or insert_row(connection, incidents, **named, **_values(incident))
        _add_members(connection, incident, listed, of_rule=labels[2] is not None)
        if cleared := done.cleared.get(incident):
            _clear(connection, incident, cleared)
        update_rows(connection, incidents, {incident.id: _values(incident)})


def acquit(connection: Connection, incident: Incident, number: int) -> None:
    """A late turn has shown that this conversation kept the incident's rule."""
    own = update(members).filter_by(incident=incident.id, conversation=number).where(_IS_AFFECTED)
    incident.faults[0].affected -= connection.execute(own.values(fault=None)).rowcount
    update_rows(connection, incidents, {incident.id or 0: _values(incident)})


def has_affected(connection: Connection, incident: Incident) -> bool:
    return bool(connection.scalar(select(exists().where(members.c.incident == incident.id, _IS_AFFECTED))))


def sample(connection: Connection, incident: int, limit: int) -> Rows:
    """The metadata and the fault of its latest conversations, whether or not they are affected."""
    query = select(METADATA, members.c.fault).where(members.c.incident == incident)
    query = query.join_from(members, conversations, conversations.c.id == members.c.conversation)
    return connection.execute(newest(query, members.c.conversation, limit)).all()


def of_conversation(connection: Connection, number: int) -> Rows:
    """The incidents that list it as affected, each with its `fault` there."""
    own = list(connection.scalars(select(scores.c.id).filter_by(conversation=number)))
    query = select(incidents, members.c.fault).join(members).order_by(incidents.c.id)
    is_member = members.c.score.in_(own) | (members.c.checked == number)
    return connection.execute(query.where(is_member, _IS_AFFECTED)).all()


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
    last = select(func.max(members.c.logged_at)).where(members.c.incident == incident.id, _IS_AFFECTED)
    incident.last_affected_at = connection.scalar(last) or incident.last_affected_at


def _add_members(connection: Connection, incident: Incident, listed: Members, *, of_rule: bool) -> None:
    """A conversation keeps the first fault that it is listed under."""
    found = {one.id: (one.logged_at, fault) for one, fault in listed}
    found |= {one.id: (one.logged_at, fault) for one, fault in reversed(listed) if fault is not None}
    table, number = (conversations, conversations.c.id) if of_rule else (scores, scores.c.conversation)
    is_member = members.c.incident == incident.id
    query = select(table.c.id, number.label("number"), *members.c["incident", "fault"])
    query = query.outerjoin(members, is_member & (members.c.conversation == number))
    # The lock keeps a deletion from taking a conversation away between here and the insert.
    rows = among(connection, query.with_for_update(read=True, key_share=True, of=table), table.c.id, found)
    new = [r for r in rows if r.incident is None or (r.fault is None and found[r.id][1] is not None)]
    again, added = [row.number for row in new if row.incident is not None], []
    among(connection, delete(members).where(is_member), members.c.conversation, again)
    incident.conversations += len(new) - len(again)
    for row in new:
        logged_at, fault = found[row.id]
        key = {"incident": incident.id, "conversation": row.number, "checked" if of_rule else "score": row.id}
        added.append(key | {"logged_at": logged_at, "fault": fault})
        if fault is not None:
            incident.count(fault, logged_at)
    insert_rows(connection, members, added)
