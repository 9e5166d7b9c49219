"""When conversations took place by the log's own clock, which in a backlog is long before they came."""

from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from offscript.store.database import in_chunks
from offscript.store.schema import events, scores


def of_conversation(connection: Connection, number: int) -> float | None:
    query = select(func.max(events.c.timestamp)).where(events.c.conversation == number, ~events.c.late)
    time: float | None = connection.scalar(query)
    return time


def of_scores(connection: Connection, ids: Sequence[int]) -> dict[int, float]:
    """Where a log has no times, or its clock runs ahead, when the conversation was found to be finished."""
    own = (events.c.conversation == scores.c.conversation) & ~events.c.late
    logged = select(func.max(events.c.timestamp)).where(own).scalar_subquery().label("logged")
    query = select(*scores.c["id", "finished_at"], logged)
    rows = (row for part in in_chunks(ids) for row in connection.execute(query.where(scores.c.id.in_(part))))
    return {row.id: min(row.logged or row.finished_at, row.finished_at) for row in rows}
