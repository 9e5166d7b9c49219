"""Windows and conversations, in the shape that the API returns."""

from typing import Any

from sqlalchemy import Connection, Row, func, select

from offscript.store import leases
from offscript.store.schema import (
    aliases,
    conversations,
    events,
    reference_versions,
    scores,
    segments,
    windows,
)
from offscript_consumers.assembly.merging import assemble
from offscript_consumers.errors import Unreadable

_REFERENCE_VERSION = reference_versions.c.version.label("reference_version")


def latest_windows(
    connection: Connection,
    *,
    limit: int,
    before: int | None = None,
    workflow: str | None = None,
    agent_version: str | None = None,
) -> list[dict[str, Any]]:
    """Newest first."""
    query = select(
        windows.c.id,
        reference_versions.c.workflow,
        segments.c.agent_version,
        _REFERENCE_VERSION,
        *windows.c["started_at", "ended_at", "alerting", "flowkl_published", "verdict"],
    ).select_from(windows.join(segments).join(reference_versions))
    if before is not None:
        query = query.where(windows.c.id < before)
    if workflow is not None:
        query = query.where(reference_versions.c.workflow == workflow)
    if agent_version is not None:
        query = query.where(segments.c.agent_version == agent_version)
    return [_window(row) for row in connection.execute(query.order_by(windows.c.id.desc()).limit(limit))]


def conversation(connection: Connection, name: str) -> dict[str, Any] | None:
    """The latest conversation with this id."""
    query = select(conversations).join(aliases).where(aliases.c.name == name).order_by(aliases.c.since.desc())
    row = connection.execute(query.limit(1)).first()
    if row is None:
        return None
    late = select(func.count()).where(events.c.conversation == row.id, events.c.late)
    return {
        "conversation_id": name,
        "turns": [],
        **(_so_far(connection, row.id) if row.status == "open" else row.assembled or {}),
        "status": row.status,
        "late_events": connection.scalar(late),
        **_score(connection, row.id),
    }


def count_conversations(connection: Connection, status: str) -> int:
    query = select(func.count()).select_from(conversations).where(conversations.c.status == status)
    return connection.execute(query).scalar_one()


def _window(row: Row[Any]) -> dict[str, Any]:
    window = row._asdict()
    verdict = window.pop("verdict")
    return {**window, "drifted": verdict["status"] == "drift", **verdict}


def _so_far(connection: Connection, number: int) -> dict[str, Any]:
    known = leases.events_of(connection, [number]).get(number)
    try:
        return assemble(known).as_json() if known else {}
    except Unreadable:
        return {}


def _score(connection: Connection, number: int) -> dict[str, Any]:
    query = (
        select(reference_versions.c.workflow, _REFERENCE_VERSION, *scores.c["window", "finished_at", "score"])
        .select_from(scores.join(segments).join(reference_versions))
        .where(scores.c.conversation == number)
    )
    row = connection.execute(query.order_by(scores.c.id).limit(1)).first()
    if row is None:
        return {}
    found = row._asdict()
    score = found.pop("score")
    return {**found, **score}
