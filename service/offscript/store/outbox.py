"""Events that wait to be published. The transaction that finds an event writes a row per destination."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, case, delete, select, update

from offscript.store.queries import Rows, among, count_rows, insert_rows, now
from offscript.store.schema import incidents, outbox

# Held while claiming events, and while announcing incidents.
LOCK = "outbox"
_STAGE = case((incidents.c.resolved_at.is_(None), "opened"), else_="resolved")


class Notice(NamedTuple):
    # Deleting this conversation deletes the event.
    conversation: int | None
    # Events of one key go out in order.
    key: str
    # A CloudEvent, and those fields of its data that go with the conversation's text.
    body: dict[str, Any]
    detail: dict[str, Any] | None
    # When the event's turn reached the broker or the service.
    arrived_at: float


def add(connection: Connection, destinations: Collection[str], notices: Sequence[Notice]) -> None:
    rows = [notice._asdict() | {"destination": name} for notice in notices for name in destinations]
    insert_rows(connection, outbox, rows)


def ready(connection: Connection, destination: str, limit: int) -> Rows:
    """Oldest first, but none whose key has an event that is under way or waits for another try."""
    own = outbox.c.destination == destination
    waiting = select(outbox.c.key).where(own, outbox.c.next_at > now(connection)).correlate(None)
    query = select(outbox).where(own, outbox.c.key.not_in(waiting))
    return connection.execute(query.order_by(outbox.c.id).limit(limit)).all()


def postpone(connection: Connection, rows: Rows, seconds: float, *, has_failed: bool = False) -> None:
    later = {"next_at": now(connection) + seconds, "attempts": outbox.c.attempts + int(has_failed)}
    among(connection, update(outbox).values(later), outbox.c.id, [row.id for row in rows])


def remove(connection: Connection, rows: Rows) -> None:
    among(connection, delete(outbox), outbox.c.id, [row.id for row in rows])


def trim(connection: Connection, destination: str, most: int) -> int:
    """Drop the oldest beyond this many, and return their number."""
    newest = select(outbox.c.id).filter_by(destination=destination).order_by(outbox.c.id.desc())
    last = connection.scalar(newest.offset(most).limit(1)) or 0
    oldest = delete(outbox).filter_by(destination=destination).where(outbox.c.id <= last)
    return connection.execute(oldest).rowcount


def backlog(connection: Connection, destination: str) -> int:
    return count_rows(connection, outbox.c.destination == destination)


def untold_incidents(connection: Connection) -> Rows:
    """Commands and retention end incidents too, so each incident records which stage was announced."""
    query = select(*incidents.c["id", "told"], _STAGE.label("stage")).order_by(incidents.c.id)
    return connection.execute(query.where(incidents.c.told.is_distinct_from(_STAGE))).all()
