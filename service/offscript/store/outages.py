"""When senders could not deliver: over HTTP for the database's clock, and to Kafka for the watermark."""

from sqlalchemy import Connection, case, delete, func, insert, select, update

from offscript.store.schema import conversations, installation, outages
from offscript_consumers.assembly.outages import Outages

# A longer gap between two signs of life is an outage.
GAP_SECONDS = 2


def of(connection: Connection, clock: str, since: float = 0) -> Outages:
    """Those that had not ended by `since`."""
    query = select(*outages.c["began_at", "ended_at"]).where(
        outages.c.clock == clock, outages.c.ended_at >= since
    )
    return Outages(tuple(map(tuple, connection.execute(query.order_by(outages.c.ended_at)))))


def served_at(connection: Connection) -> float | None:
    """When a copy was last known to take logs over HTTP. None before the first start."""
    time: float | None = connection.scalar(select(installation.c.served_at))
    return time


def serve(connection: Connection, time: float, *, wants_topics: bool) -> None:
    signed = update(installation).values(served_at=time)
    connection.execute(signed.values(topics_wanted_at=time) if wants_topics else signed)


def are_topics_unwanted(connection: Connection, seconds: float) -> bool:
    """Whether copies have served for this long while none of them was set to read Kafka."""
    served, wanted = connection.execute(select(*installation.c["served_at", "topics_wanted_at"])).one()
    return served is not None and bool(of(connection, "database", wanted).after(wanted, seconds) < served)


def add(
    connection: Connection, clock: str, began: float, ended: float, *, backoff_seconds: float = 0
) -> None:
    """Open conversations wait that much longer. Call it alone under the CONVERSATIONS lock."""
    last = connection.scalar(select(func.max(outages.c.ended_at)).where(outages.c.clock == clock)) or 0
    # Senders back off for about as long as the outage has lasted. They get at most half of the time since
    # the last outage, or frequent restarts would stop the clock for good.
    ended += max(0, min(backoff_seconds, ended - began, (began - last) / 2))
    known, last_event, due = of(connection, clock, began), *conversations.c["last_event_at", "due_at"]
    waiting = update(conversations).where(conversations.c.status == "open", conversations.c.clock == clock)
    for since, until in known.outside(began, ended):
        # As in Outages.after.
        overlap = until - case((last_event > since, last_event), else_=since)
        connection.execute(
            waiting.where(due > since, last_event < until, last_event < due).values(due_at=due + overlap)
        )
    touched = [time for span in known.spans if span[0] <= ended for time in span]
    connection.execute(delete(outages).where(outages.c.clock == clock, outages.c.ended_at.in_(touched)))
    connection.execute(
        insert(outages).values(clock=clock, began_at=min([began, *touched]), ended_at=max([ended, *touched]))
    )


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(outages).where(outages.c.ended_at < before))
