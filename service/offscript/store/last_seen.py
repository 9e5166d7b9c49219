"""When each version of an agent last had a conversation."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from offscript.store import log_times
from offscript.store.schema import reference_versions, scores, segments, windows


@dataclass(frozen=True, slots=True)
class Seen:
    # By the log's own clock, which in a backlog is long before the score.
    logged_at: float
    scored_at: float


def by_segment(connection: Connection) -> dict[tuple[str, str], Seen]:
    """By workflow and agent version, including those that the metrics have forgotten."""
    unjudged = select(scores.c.segment, func.max(scores.c.id)).where(scores.c.window.is_(None))
    pending = dict(connection.execute(unjudged.group_by(scores.c.segment)).all())
    logged = log_times.of_scores(connection, list(pending.values()))

    own = windows.alias()
    latest = select(func.max(own.c.id)).where(own.c.segment == segments.c.id).correlate(segments)
    query = select(
        reference_versions.c.workflow,
        *segments.c["id", "agent_version", "last_scored_at"],
        func.coalesce(windows.c.verdict["logged_until"].as_float(), windows.c.ended_at).label("until"),
    ).select_from(
        segments.join(reference_versions).outerjoin(windows, windows.c.id == latest.scalar_subquery())
    )
    times: dict[tuple[str, str], float] = {}
    scored: dict[tuple[str, str], float] = {}
    for row in connection.execute(query):
        labels = row.workflow, row.agent_version
        times[labels] = max(times.get(labels, 0), row.until or 0, logged.get(pending.get(row.id, -1), 0))
        scored[labels] = max(scored.get(labels, 0), row.last_scored_at)
    return {labels: Seen(times[labels] or time, time) for labels, time in scored.items()}
