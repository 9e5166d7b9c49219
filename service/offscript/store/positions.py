"""The two clocks of silence: how far each partition has been read, and when senders could not deliver.

Positions only advance, unless the log itself falls back.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Row, case, delete, func, insert, select, tuple_, update

from offscript.store.schema import conversations, installation, outages, positions
from offscript_consumers.assembly.visits import Patience
from offscript_consumers.sources.kafka.progress import Partition, Progress

Positions = dict[Partition, Row[Any]]
# How many records were lost, for each partition that lost any.
Losses = dict[Partition, int]

# A longer gap between two signs of life is an outage.
GAP_SECONDS = 2


def load(connection: Connection, locking: Sequence[Partition] = ()) -> Positions:
    """The lock guards against a copy that still takes itself for the partitions' owner."""
    if locking:
        key = positions.c["topic_id", "partition"]
        own = tuple_(*key).in_([(partition.topic_id, partition.number) for partition in locking])
        connection.execute(select(*key).where(own).order_by(*key).with_for_update(key_share=True))
    return {Partition(r.topic, r.topic_id, r.partition): r for r in connection.execute(select(positions))}


def subscribe(connection: Connection, partitions: Sequence[Partition]) -> Losses:
    """Make these the partitions that the watermark waits for, whether or not they have an owner.

    Returns how many records were still unread in the topics that these have replaced.
    """
    stored = load(connection)
    added, losses = set(partitions) - stored.keys(), {}
    for old, row in stored.items():
        if row.subscribed != (old in partitions):
            _update(connection, old, subscribed=not row.subscribed, seen_at=None)
        is_replaced = any(new.topic == old.topic and new.topic_id != old.topic_id for new in added)
        if is_replaced and (unread := (row.end_offset or 0) - row.next_offset) > 0:
            losses[old] = unread
            _update(connection, old, lost=row.lost + unread, end_offset=row.next_offset)
    blank = insert(positions).values(next_offset=0, lost=0, read_until=0, subscribed=True)
    for topic, topic_id, number in added:
        connection.execute(blank.values(topic=topic, topic_id=topic_id, partition=number))
    return losses


def advance(connection: Connection, stored: Positions, progress: Iterable[Progress], time: float) -> Losses:
    losses = {}
    for step in progress:
        row, lost = stored[step.partition], 0
        values: dict[str, object] = {"end_offset": step.end_offset}
        if step.restarted_below is None:
            # What was gone before the first read was never ours to lose.
            lost = 0 if row.end_offset is None else max(step.first_kept - row.next_offset, 0)
            values |= {"subscribed": True, "seen_at": time, "leader_epoch": step.leader_epoch}
            values["read_until"] = max(row.read_until, step.read_until or 0)
            if step.next_offset >= row.next_offset:
                values |= {"next_offset": step.next_offset, "last_read": step.last}
        elif step.restarted_below == row.next_offset:
            # How many more records the old log had is unknown.
            lost = row.next_offset - step.next_offset
            values["next_offset"] = step.next_offset
            values["reused_below"] = max(row.reused_below, row.next_offset)
        else:
            # Another copy has recorded this restart.
            continue
        _update(connection, step.partition, lost=row.lost + lost, **values)
        if lost:
            losses[step.partition] = lost
    return losses


def _update(connection: Connection, partition: Partition, **values: object) -> None:
    is_partition = (positions.c.topic_id == partition.topic_id) & (positions.c.partition == partition.number)
    connection.execute(update(positions).where(is_partition).values(values))


def watermark(connection: Connection) -> float | None:
    """The time before which every partition has been read. None if no topic is read."""
    earliest = connection.scalar(select(func.min(positions.c.read_until)).where(positions.c.subscribed))
    return None if earliest is None else float(earliest)


def served_at(connection: Connection) -> float | None:
    """When a copy was last known to take logs over HTTP. None before the first start."""
    time: float | None = connection.scalar(select(installation.c.served_at))
    return time


def serve(connection: Connection, time: float, *, wants_topics: bool) -> None:
    signed = update(installation).values(served_at=time)
    connection.execute(signed.values(topics_wanted_at=time) if wants_topics else signed)


def seconds_without_kafka(connection: Connection) -> float:
    """For how long copies have served while none of them was set to read Kafka."""
    served, wanted = connection.execute(select(*installation.c["served_at", "topics_wanted_at"])).one()
    return with_outages(connection, Patience(), "database", wanted).silence(wanted, served or wanted)


def with_outages(connection: Connection, patience: Patience, clock: str, since: float) -> Patience:
    """With the clock's outages that had not ended by `since`."""
    query = select(*outages.c["began_at", "ended_at"]).order_by(outages.c.ended_at)
    rows = connection.execute(query.where(outages.c.clock == clock, outages.c.ended_at >= since))
    return replace(patience, outages=[(began, ended) for began, ended in rows])


def add_outage(connection: Connection, clock: str, began: float, ended: float, backoff: float = 0) -> None:
    """Open conversations wait that much longer. It needs the exclusive CONVERSATIONS lock."""
    last = connection.scalar(select(func.max(outages.c.ended_at)).where(outages.c.clock == clock)) or 0
    # Senders back off for about as long as the outage has lasted. They get at most half of the time since
    # the last outage, or frequent restarts would stop the clock for good.
    ended += max(0, min(backoff, ended - began, (began - last) / 2))
    known = with_outages(connection, Patience(), clock, began)
    last_event, due = conversations.c["last_event_at", "due_at"]
    waiting = update(conversations).where(conversations.c.status == "open", conversations.c.clock == clock)
    for since, until in known.uptime(began, ended):
        # As in Patience.due_at.
        overlap = until - case((last_event > since, last_event), else_=since)
        affected = waiting.where(due > since, last_event < until, last_event < due)
        connection.execute(affected.values(due_at=due + overlap))
    touched = [time for span in known.outages if span[0] <= ended for time in span]
    connection.execute(delete(outages).where(outages.c.clock == clock, outages.c.ended_at.in_(touched)))
    joined = insert(outages).values(began_at=min([began, *touched]), ended_at=max([ended, *touched]))
    connection.execute(joined.values(clock=clock))
