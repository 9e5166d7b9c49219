"""Delete a conversation, only its text, or what is past its time. Write under the CONVERSATIONS lock."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Delete, Update, delete, exists, func, or_, select, tuple_, update

from offscript.store import schema
from offscript.store.queries import Where, among, insert_rows, now, stored_among, update_rows
from offscript.store.rules import EXPORTED_SECONDS
from offscript.store.schema import (
    alerts,
    aliases,
    conversations,
    deletions,
    events,
    incidents,
    installation,
    rejects,
    scores,
    segments,
    violations,
    windows,
)
from offscript_consumers.conversation import MODEL, TRACE_ID, Conversation, Turn
from offscript_consumers.events import Event, digest
from offscript_consumers.masking import mask

NOT_KEPT = "[not kept]"
# A conversation waits this long for a reference, or for its first turn, before its text goes all the same.
WAITING_SECONDS = 24 * 3600
# How a reject's detail quotes its record. A quoted role or field name stays, because the fix needs it.
_QUOTED = re.compile(
    r"""(?P<name>(?:(?<=the role )|(?<=[({])|(?<=', )|(?<=: user, )|(?<=speech in ))"""
    r"""'[A-Za-z_@$][\w.-]{0,30}')"""
    r"""|^.*(?= is not an object)|(?<=, not ).*"""
    r"""|(?<!\w)(?P<quote>['"]).*?(?:(?<!\\)(?P=quote)|\.\.\.(?!['"])|$)""",
    re.DOTALL,
)
# Small enough that ingest never waits long for the lock.
ROWS_PER_CALL = 500
# Of each workflow, this many versions keep their file at any age.
REFERENCE_FILES_KEPT = 20
# An incident's own row is small and has no users' text, so links to it go on working for this much longer.
INCIDENT_SECONDS = 365 * 86_400
OUTAGE_SECONDS = 86_400


def hash_secret(connection: Connection) -> bytes:
    return bytes(connection.execute(select(installation.c.hash_secret)).scalar_one())


def delete_conversation(connection: Connection, name: str) -> tuple[int, int]:
    """How many conversations and rejects had this id. Its hash stays, so that a replay is refused."""
    numbers = set(connection.scalars(select(aliases.c.conversation).where(aliases.c.name == name)))
    # An id that is unknown may still be waiting on the topic.
    names = {name, *connection.scalars(select(aliases.c.name).where(aliases.c.conversation.in_(numbers)))}
    marks, time = _marks(connection, names), now(connection)
    among(connection, delete(deletions), deletions.c.mark, marks)
    insert_rows(connection, deletions, [{"mark": mark, "deleted_at": time} for mark in marks])
    among(connection, delete(conversations), conversations.c.id, numbers)
    removal = delete(rejects).returning(rejects.c.id)
    removed = among(connection, removal, rejects.c.source, [f"conversation {name}" for name in names])
    removed += among(connection, removal, rejects.c.conversation_id, names)
    _drop_excerpts_quoting(connection, name)
    return len(numbers), len(removed)


def _drop_excerpts_quoting(connection: Connection, name: str) -> None:
    """In rejects that name no conversation. If masking hid the id, other people's excerpts go too."""
    forms = {name, json.dumps(name)[1:-1], mask(name)}
    quoting = or_(*(rejects.c.excerpt.contains(form, autoescape=True) for form in forms))
    query = select(*rejects.c["id", "excerpt"]).where(rejects.c.conversation_id.is_(None), quoting)
    word = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, forms))})(?![\w-])")
    found = [row.id for row in connection.execute(query) if word.search(row.excerpt)]
    among(connection, update(rejects).values(excerpt=NOT_KEPT), rejects.c.id, found)


def deleted_among(connection: Connection, names: Collection[str]) -> set[str]:
    if connection.scalar(select(deletions.c.mark).limit(1)) is None:
        return set()
    marks = _marks(connection, names)
    return {marks[mark] for mark in stored_among(connection, deletions.c.mark, marks)}


def _marks(connection: Connection, names: Iterable[str]) -> dict[str, str]:
    """An id may itself be personal data, so only a keyed hash of it stays."""
    secret = hash_secret(connection)
    return {digest(["deleted", name], secret): name for name in names}


def without_quotes(detail: str) -> str:
    return _QUOTED.sub(lambda found: found["name"] or NOT_KEPT, detail)


def without_text(conversation: Conversation) -> Conversation:
    """Metadata can name a person as text can, so only the trace id and the model stay."""
    turns = tuple(Turn(turn.role, NOT_KEPT) for turn in conversation.turns)
    metadata = {key: value for key, value in conversation.metadata.items() if key in (TRACE_ID, MODEL)}
    return replace(conversation, turns=turns, metadata=metadata)


def drop_text(connection: Connection, numbers: Sequence[int]) -> None:
    """The events' keys stay, so that a replay still adds nothing."""
    among(connection, update(events).values(body=None), events.c.conversation, numbers)
    among(connection, update(conversations).values(has_text=False), conversations.c.id, numbers)


def drop_results(connection: Connection, numbers: Sequence[int]) -> None:
    """A conversation without turns keeps its events, but may have no id by which to delete tools' results."""
    query = select(*events.c["id", "body"]).where(events.c.body.is_not(None))
    for number, body in among(connection, query, events.c.conversation, numbers):
        if (event := Event.from_json(body)).results:
            update_rows(connection, events, {number: {"body": event.without_details().as_json()}})


def drop_old_text(connection: Connection, after: int, limit: int) -> int | None:
    """Drop the text that closed conversations, violations and rejects have. Returns any next `after`."""
    status, is_recent = conversations.c.status, conversations.c.created_at > now(connection) - WAITING_SECONDS
    is_waiting = status.in_(("open", "held")) | (status.in_(("unmatched", "empty")) & is_recent)
    query = select(*conversations.c["id", "assembled"]).where(conversations.c.has_text, ~is_waiting)
    query = query.where(conversations.c.id > after)
    if rows := connection.execute(query.order_by(conversations.c.id).limit(limit)).all():
        blanked = {n: data and without_text(Conversation.from_json(data)).as_json() for n, data in rows}
        update_rows(connection, conversations, {n: {"assembled": data} for n, data in blanked.items()})
        drop_text(connection, [row.id for row in rows])
        return int(rows[-1].id)
    # The scorer checks the rules on held conversations, and then drops their text.
    held = update(conversations).where(status == "held", conversations.c.has_text)
    connection.execute(held.values(status="open"))
    connection.execute(update(violations).where(violations.c.detail.is_not(None)).values(detail=None))
    connection.execute(update(schema.outbox).where(schema.outbox.c.detail.is_not(None)).values(detail=None))
    connection.execute(update(rejects).where(rejects.c.excerpt != NOT_KEPT).values(excerpt=NOT_KEPT))
    for number, detail in connection.execute(select(*rejects.c["id", "detail"])).all():
        if (bare := without_quotes(detail)) != detail:
            connection.execute(update(rejects).where(rejects.c.id == number).values(detail=bare))
    return None


def expire(connection: Connection, *, before: float, deletions_before: float) -> bool:
    """Whether more may be left. Nothing goes that is yet to be scored or judged, or has a mark."""
    marked = exists().where(schema.conversation_marks.c.conversation == conversations.c.id)
    unjudged = exists().where(scores.c.conversation == conversations.c.id, scores.c.window.is_(None))
    is_idle = (segments.c.last_scored_at < before) & ~exists().where(scores.c.segment == segments.c.id)
    pointers = alerts.c["last_window", "last_judged_window", "last_drifted_window"]
    shown = exists().where(windows.c.id.in_(list(pointers)))
    has_scores = exists().where(scores.c.window == windows.c.id)
    # Nearly every window has scores, so the search for one that has none must end where the young ones begin.
    young = select(windows.c.id).where(windows.c.closed_at >= before).order_by(windows.c.id).limit(1)
    old = [] if (first_young := connection.scalar(young)) is None else [windows.c.id < first_young]
    # An idle segment's alert is deleted, after which nothing else would end its incident.
    labels, time = ("reference", "agent_version"), now(connection)
    orphaned = tuple_(*incidents.c[labels]).in_(select(*segments.c[labels]).where(is_idle))
    is_closed, is_ongoing = conversations.c.status != "open", incidents.c.resolved_at.is_(None)
    tallies = schema.rule_tallies.c
    same = (incidents.c[name] == tallies[name] for name in ("workflow", "agent_version", "rule"))
    firing = exists().where(is_ongoing, *same)
    statements: list[Update | Delete] = [
        _oldest(conversations.c.created_at, before, is_closed, ~unjudged, ~marked, order=conversations.c.id),
        update(incidents).where(is_ongoing, orphaned).values(resolved_at=time, ending="retired"),
        delete(alerts).where(alerts.c.segment.in_(select(segments.c.id).where(is_idle))),
        _oldest(windows.c.closed_at, before, ~shown, ~has_scores, *old, order=windows.c.id),
        delete(segments).where(is_idle, ~exists().where(windows.c.segment == segments.c.id)),
        _older(incidents.c.resolved_at, before - INCIDENT_SECONDS),
        _oldest(schema.rejects.c.rejected_at, before),
        _older(schema.request_records.c.received_at, before),
        _older(tallies.last_checked_at, min(before, time - EXPORTED_SECONDS)).where(~firing),
        _older(schema.outbox.c.arrived_at, before).where(schema.outbox.c.conversation.is_(None)),
        _older(schema.unknown_parts.c.last_at, before),
        _older(schema.outages.c.ended_at, min(before, time - OUTAGE_SECONDS)),
        _oldest(schema.continuations.c.seen_at, before),
        _oldest(schema.deletions.c.deleted_at, deletions_before),
    ]
    counts = [connection.execute(statement).rowcount for statement in statements]
    # An id that never falls idle would gather events for ever. This ends it, so that it is scored first.
    endless = update(conversations).filter_by(status="open").where(conversations.c.created_at < before)
    connection.execute(endless.where(conversations.c.clock != "none").values(clock="none"))
    _expire_reference_files(connection, before)
    return max(counts) >= ROWS_PER_CALL


def _older(time: Any, before: float) -> Delete:
    return delete(time.table).where(time < before)


def _oldest(time: Any, before: float, *where: Where, order: Any = None) -> Delete:
    """Rows age in `order`, or else `time`. It has an index, so a call with nothing to do reads few rows."""
    (key,) = time.table.primary_key
    ordered = select(key, time).where(*where).order_by(time if order is None else order)
    keys, times = ordered.limit(ROWS_PER_CALL).subquery().c
    return delete(time.table).where(key.in_(select(keys).where(times < before)))


def _expire_reference_files(connection: Connection, before: float) -> None:
    """The row stays with its hash, so that a file passed at start-up is never taken for a new one."""
    own, other = schema.reference_versions, schema.reference_versions.alias()
    latest = select(func.max(other.c.version)).where(other.c.workflow == own.c.workflow).scalar_subquery()
    stale = update(own).where(
        own.c.file.is_not(None),
        ~own.c.active & ~own.c.shadow,
        own.c.added_at < before,
        own.c.version <= latest - REFERENCE_FILES_KEPT,
        ~exists().where(other.c.active, other.c.replaced == own.c.id),
        ~exists().where(segments.c.reference == own.c.id),
    )
    connection.execute(stale.values(file=None, steps=[], tools=[]))
