"""Delete what is past its time, a little in each call. Call it under the CONVERSATIONS lock."""

from sqlalchemy import ColumnElement, Connection, Delete, Table, delete, exists, func, select, update

from offscript.store.database import now
from offscript.store.rules import EXPORTED_SECONDS
from offscript.store.schema import (
    alerts,
    continuations,
    conversation_marks,
    conversations,
    deletions,
    incidents,
    reference_versions,
    rejects,
    request_records,
    rule_tallies,
    scores,
    segments,
    unknown_parts,
    windows,
)

# Small enough that ingest never waits long for the lock.
ROWS_PER_CALL = 500
# Of each workflow, this many versions keep their file at any age.
REFERENCE_FILES_KEPT = 20
# An incident's own row is small and has no users' text, so links to it go on working for this much longer.
INCIDENT_SECONDS = 365 * 86_400


def expire(connection: Connection, *, before: float, deletions_before: float) -> bool:
    """Whether more may be left. Nothing goes that is yet to be scored or judged, or has a mark."""
    marked = exists().where(conversation_marks.c.conversation == conversations.c.id)
    unjudged = exists().where(scores.c.conversation == conversations.c.id, scores.c.window.is_(None))
    idle = select(segments.c.id).where(
        segments.c.last_scored_at < before, ~exists().where(scores.c.segment == segments.c.id)
    )
    shown = exists().where(
        windows.c.id.in_(list(alerts.c["last_window", "last_judged_window", "last_drifted_window"]))
    )
    labels = (incidents.c[name] == rule_tallies.c[name] for name in ("workflow", "agent_version", "rule"))
    firing = exists().where(incidents.c.resolved_at.is_(None), *labels)
    has_scores = exists().where(scores.c.window == windows.c.id)
    # Nearly every window has scores, so the search for one that has none must end where the young ones begin.
    young = select(windows.c.id).where(windows.c.closed_at >= before).order_by(windows.c.id).limit(1)
    old = [] if (first_young := connection.scalar(young)) is None else [windows.c.id < first_young]
    statements = [
        _oldest(
            conversations, "id", "created_at", before, conversations.c.status != "open", ~unjudged, ~marked
        ),
        delete(alerts).where(alerts.c.segment.in_(idle)),
        _oldest(windows, "id", "closed_at", before, ~shown & ~has_scores, *old),
        delete(segments).where(segments.c.id.in_(idle), ~exists().where(windows.c.segment == segments.c.id)),
        delete(incidents).where(incidents.c.resolved_at < before - INCIDENT_SECONDS),
        _oldest(rejects, "rejected_at", "rejected_at", before),
        delete(request_records).where(request_records.c.received_at < before),
        delete(rule_tallies).where(
            rule_tallies.c.last_checked_at < min(before, now(connection) - EXPORTED_SECONDS), ~firing
        ),
        delete(unknown_parts).where(unknown_parts.c.last_at < before),
        _oldest(continuations, "seen_at", "seen_at", before),
        _oldest(deletions, "deleted_at", "deleted_at", deletions_before),
    ]
    counts = [connection.execute(statement).rowcount for statement in statements]
    # An id that never falls idle would gather events for ever. This ends it, so that it is scored first.
    endless = update(conversations).where(
        conversations.c.status == "open", conversations.c.created_at < before
    )
    connection.execute(endless.where(conversations.c.clock != "none").values(clock="none"))
    _expire_reference_files(connection, before)
    return max(counts) >= ROWS_PER_CALL


def _oldest(table: Table, order: str, time: str, before: float, *where: ColumnElement[bool]) -> Delete:
    """Rows age in `order`, which has an index, so a call with nothing to do reads only the first few."""
    (key,) = table.primary_key
    first = select(key, table.c[time]).where(*where).order_by(table.c[order]).limit(ROWS_PER_CALL).subquery()
    return delete(table).where(key.in_(select(first.c[key.name]).where(first.c[time] < before)))


def _expire_reference_files(connection: Connection, before: float) -> None:
    """The row stays with its hash, so that a file passed at start-up is never taken for a new one."""
    own, other = reference_versions, reference_versions.alias()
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
