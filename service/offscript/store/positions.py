"""How far each partition has been read. Positions only advance, unless the log itself begins anew."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, insert, select, tuple_, update

from offscript.store.schema import positions
from offscript_consumers.sources.kafka.progress import Partition, Progress
from offscript_consumers.sources.kafka.source import Batch

Positions = dict[Partition, Row[Any]]


def load(connection: Connection) -> Positions:
    return {Partition(r.topic, r.topic_id, r.partition): r for r in connection.execute(select(positions))}


def lock(connection: Connection, partitions: Iterable[Partition]) -> None:
    """Against a copy that still takes itself for their owner."""
    key = positions.c["topic_id", "partition"]
    own = tuple_(*key).in_([(partition.topic_id, partition.number) for partition in partitions])
    connection.execute(select(*key).where(own).order_by(*key).with_for_update(key_share=True))


def subscribe(connection: Connection, partitions: Sequence[Partition]) -> dict[Partition, int]:
    """Make these the partitions that the watermark waits for, whether or not they have an owner.

    Returns how many records were still unread in the topics that these have replaced.
    """
    stored = load(connection)
    for partition, row in stored.items():
        if row.subscribed != (partition in partitions):
            _update(connection, partition, subscribed=not row.subscribed, seen_at=None)
    added, losses = set(partitions) - stored.keys(), {}
    for old, row in stored.items():
        is_replaced = any(new.topic == old.topic and new.topic_id != old.topic_id for new in added)
        if is_replaced and (unread := (row.end_offset or 0) - row.next_offset) > 0:
            losses[old] = unread
            _update(connection, old, lost=row.lost + unread, end_offset=row.next_offset)
    for topic, topic_id, number in added:
        connection.execute(
            insert(positions).values(
                topic_id=topic_id,
                partition=number,
                topic=topic,
                next_offset=0,
                lost=0,
                read_until=0,
                subscribed=True,
            )
        )
    return losses


def away_since(stored: Positions, batch: Batch) -> float | None:
    """Since when producers may have been unable to deliver, if the broker has been away.

    A broker that was away while no copy was running gives itself away by a new leader epoch.
    """
    rows = ((stored[step.partition], step.leader_epoch) for step in batch.progress)
    away = (row.seen_at for row, epoch in rows if batch.was_away or row.leader_epoch != epoch)
    return min(filter(None, away), default=None)


def advance(
    connection: Connection, stored: Positions, progress: Iterable[Progress], time: float
) -> dict[Partition, int]:
    """Returns how many records each partition has lost, where it has."""
    losses = {}
    for step in progress:
        row = stored[step.partition]
        if step.restarted_below is not None:
            # Otherwise another copy has seen to it.
            if step.restarted_below == row.next_offset:
                # How many more it had is unknown.
                lost = losses[step.partition] = row.next_offset - step.next_offset
                reused = max(row.reused_below, row.next_offset)
                values = {
                    "next_offset": step.next_offset,
                    "end_offset": step.end_offset,
                    "reused_below": reused,
                }
                _update(connection, step.partition, lost=row.lost + lost, **values)
            continue
        # What was gone before the first read was never ours to lose.
        if row.end_offset is not None and step.first_kept > row.next_offset:
            losses[step.partition] = step.first_kept - row.next_offset
        _update(
            connection,
            step.partition,
            next_offset=max(row.next_offset, step.next_offset),
            last_read=step.last if step.next_offset >= row.next_offset else row.last_read,
            end_offset=step.end_offset,
            read_until=max(row.read_until, step.read_until or 0),
            lost=row.lost + losses.get(step.partition, 0),
            subscribed=True,
            seen_at=time,
            leader_epoch=step.leader_epoch,
        )
    return losses


def watermark(connection: Connection) -> float | None:
    """The time before which every partition has been read. None if no topic is read."""
    earliest = connection.scalar(select(func.min(positions.c.read_until)).where(positions.c.subscribed))
    return None if earliest is None else float(earliest)


def _update(connection: Connection, partition: Partition, **values: object) -> None:
    is_partition = (positions.c.topic_id == partition.topic_id) & (positions.c.partition == partition.number)
    connection.execute(update(positions).where(is_partition).values(values))
