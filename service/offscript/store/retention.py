"""Delete what is past its time, a little in each call. Call it under the CONVERSATIONS lock."""

from typing import Any

from sqlalchemy import Connection, Delete, Update, delete, exists, func, select, tuple_, update

from offscript.store import schema
from offscript.store.database import Where, now
from offscript.store.rules import EXPORTED_SECONDS
from offscript.store.schema import alerts, conversations, incidents, scores, segments, windows

# Small enough that ingest never waits long for the lock.
ROWS_PER_CALL = 500
# Of each workflow, this many versions keep their file at any age.
REFERENCE_FILES_KEPT = 20
# An incident's own row is small and has no users' text, so links to it go on working for this much longer.
INCIDENT_SECONDS = 365 * 86_400
OUTAGE_SECONDS = 86_400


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
