"""Windows and conversations, in the shape that the API returns."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, func, select

from offscript.drift.departure import departure
from offscript.store import leases
from offscript.store.database import in_chunks
from offscript.store.schema import (
    aliases,
    conversations,
    events,
    reference_versions,
    scores,
    segments,
    windows,
)
from offscript.store.scores import score_from_json
from offscript_consumers.assembly.merging import assemble
from offscript_consumers.conversation import Turn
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
    found = [row._asdict() for row in connection.execute(query.order_by(windows.c.id.desc()).limit(limit))]
    worst = _departures(connection, [score for window in found for score in window["verdict"]["worst"]])
    for window in found:
        window.update(window.pop("verdict"))
        window["worst"] = [worst[score] for score in window["worst"] if score in worst]
    return found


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


def _departures(connection: Connection, score_ids: Sequence[int]) -> dict[int, dict[str, Any]]:
    query = select(
        scores.c.id, scores.c.score, conversations.c.assembled, reference_versions.c.steps
    ).select_from(scores.join(conversations).join(segments).join(reference_versions))
    found = {}
    for ids in in_chunks(score_ids):
        for row in connection.execute(query.where(scores.c.id.in_(ids))):
            turns = [Turn(**turn) for turn in row.assembled["turns"]]
            found[row.id] = departure(
                row.assembled["conversation_id"], turns, score_from_json(row.score), row.steps
            )
    return found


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
    return found | {name: value for name, value in score.items() if name not in ("request", "due")}
