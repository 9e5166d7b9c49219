"""Ingest: decode records, mask them, and store events, rejects and positions in one transaction."""

import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from offscript.pipeline.context import CountingContext
from offscript.store import conversations, leases, positions, rejects
from offscript.store.conversations import Arrival, Clock, Fate
from offscript.store.database import CONVERSATIONS, NeedsExclusiveLock
from offscript.store.queries import T, by_size, now
from offscript_consumers import limits
from offscript_consumers.events import Event, Record, Reject, digest
from offscript_consumers.formats.decoding import Decoded, decode
from offscript_consumers.formats.envelopes import rejoined
from offscript_consumers.sources.kafka.progress import Cursor, LastRead, Partition
from offscript_consumers.sources.kafka.source import Batch, KafkaSource

log = logging.getLogger(__name__)

# How often a batch without records is stored all the same, to move the watermark.
HEARTBEAT_SECONDS = 0.5
# A larger request is stored in parts, which bounds its memory and its hold on the lock.
PART_RECORDS = 10_000
_DELETED = (
    "Kafka deleted %(records)d records of %(topic)s, partition %(partition)d, before they were read, "
    "by its retention or with the topic."
)
_RESTARTED = (
    "The log of %(topic)s, partition %(partition)d, has fallen back by %(records)d offsets, "
    "so unread records may be lost. It is read again from there."
)
_REJECTED = "Rejected %(records)d record(s), the first as %(reason)s at %(position)s; see /v1/rejects."


class Receipt(NamedTuple):
    records: int
    counts: Counter[Fate]
    rejects: list[Reject]
    new_rejects: list[Reject]
    unknown_parts: Counter[str]


class _Prepared(NamedTuple):
    """A record, read and masked outside the transaction."""

    record: Record
    decoded: Decoded
    # Each event, masked, with its key and the key that release 0.1 gave it.
    events: list[tuple[Event, str, str | None]]
    reject_rows: list[rejects.Prepared]


_Items = Sequence[_Prepared]


def origin_at_reused_offset(record: Record) -> str:
    """After a log has fallen back, this tells a record from the one that had its offset before."""
    return f"{record.origin}@{record.received_at}"


class Ingest(CountingContext):
    _reused_below: Mapping[Partition, int] = Counter()

    def is_backed_up(self) -> bool:
        """Open conversations do not count: pausing for them would keep them from ever finishing."""
        with self.database.read() as connection:
            return leases.backlog(connection) >= self.settings.max_backlog_conversations

    @property
    def installation(self) -> str:
        """The same on every copy. A database that was restored under another name is another installation."""
        return digest(str(self.database), self.secret)[:8]

    def stored_cursors(self) -> Mapping[Partition, Cursor]:
        with self.database.read() as connection:
            stored = positions.load(connection)
        self._reused_below = Counter({partition: row.reused_below for partition, row in stored.items()})
        return {p: Cursor(r.next_offset, r.last_read and LastRead(*r.last_read)) for p, r in stored.items()}

    def take_log(self, records: Sequence[Record]) -> list[Receipt]:
        """A request that people may correct and send again as a whole."""
        with self.database.read() as connection:
            request = rejects.recognise_request(connection, records, self.secret)
        receipts = self.take_request(request.records)
        rejected = {reject.record.origin for receipt in receipts for reject in receipt.rejects}
        if len(records) > 1 and (rejected or request.earlier_id):
            self.database.write_shared(
                lambda connection, _: rejects.remember_request(connection, request, rejected, self.secret)
            )
        return receipts

    def take_request(self, records: Iterable[Record]) -> list[Receipt]:
        """Returns once everything is stored."""
        receipts, ranks = [], itertools.count()
        for part in by_size(records, lambda record: len(record.value), limits.RECORD_BYTES, PART_RECORDS):
            items = [self._prepare(record, next(ranks)) for record in part]
            receipts.append(self._counted(self._write(items, partial(self._store, items))))
        return receipts

    def take_again(self, records: Sequence[Record]) -> Receipt:
        """Records that were rejected. A record that still is keeps a reject, with the present reason."""
        items = [self._prepare(record, record.position.offset) for record in records]
        with self.database.write(CONVERSATIONS) as connection:
            rejects.forget(connection, "origin", [record.origin for record in records])
            return self._store(items, connection, None)

    def take_batch(self, batch: Batch) -> Receipt:
        owners = {record.origin: partition for partition, own in batch.records.items() for record in own}
        # The pieces of a split line may lie on several partitions.
        by_time = sorted(itertools.chain(*batch.records.values()), key=lambda record: record.received_at)
        joined, prepared = {record.origin: record for record in rejoined(by_time)}, []
        for record in (joined[origin] for origin in owners if origin in joined):
            if (offset := record.position.offset) < self._reused_below[partition := owners[record.origin]]:
                record = replace(record, origin=origin_at_reused_offset(record))
            prepared.append((partition, self._prepare(record, offset)))

        def store(connection: Connection, reserved: int | None) -> tuple[Receipt, positions.Losses]:
            deleted = positions.subscribe(connection, batch.partitions)
            stored, time = positions.load(connection, [p.partition for p in batch.progress]), now(connection)
            if (began := _away_since(stored, batch) or time) < time - positions.GAP_SECONDS:
                if reserved is not None:
                    raise NeedsExclusiveLock
                positions.add_outage(connection, "watermark", began, time, self.settings.backoff_seconds)
            rows = ((stored[partition], item) for partition, item in prepared)
            unread = [(row, item) for row, item in rows if item.record.position.offset >= row.next_offset]
            # A record arrives neither before what its partition has shown already, nor in the future.
            times = [min(max(item.record.received_at, row.read_until), time) for row, item in unread]
            receipt = self._store([item for _, item in unread], connection, reserved, times)
            return receipt, deleted | positions.advance(connection, stored, batch.progress, time)

        receipt, losses = self._write([item for _, item in prepared], store)
        restarted = {step.partition for step in batch.progress if step.restarted_below is not None}
        for partition, count in losses.items():
            fields = {"records": count, "topic": partition.topic, "partition": partition.number}
            log.error(_RESTARTED if partition in restarted else _DELETED, fields)
        return self._counted(receipt)

    def _prepare(self, record: Record, rank: int) -> _Prepared:
        settings, secret = self.settings, self.secret
        decoded = decode(record, settings.mapping, rank=rank)
        events = [
            (event.masked(secret) if settings.mask_stored_text else event, key, event.earlier_key(secret))
            for key, event in decoded.keyed_events(secret)
        ]
        rows = rejects.prepared(decoded.rejects, secret, keep_text=settings.keep_text, rank=rank)
        return _Prepared(record, decoded, events, rows)

    def _write(self, items: _Items, work: Callable[[Connection, int | None], T]) -> T:
        """`work` is given reserved numbers for new conversations, or None under the exclusive lock."""
        events, shared = [event for item in items for event, _, _ in item.events], self.database.write_shared
        reserved = 0
        # In a transaction of its own, so that writers under the shared lock do not wait for each other.
        if events and not self.database.is_sqlite:
            reserved = shared(lambda connection, _: conversations.reserve(connection, events))
        return shared(lambda connection, is_exclusive: work(connection, None if is_exclusive else reserved))

    def _store(
        self, items: _Items, connection: Connection, reserved: int | None, times: Sequence[float] = ()
    ) -> Receipt:
        """Records from Kafka have `times`. The others arrive at the database's time."""
        clock: Clock = "watermark" if times else "database"
        read = []
        for item, at in zip(items, times or [now(connection)] * len(items), strict=True):
            arrivals = [
                Arrival(key, e, clock, at, earlier, self._is_watched(e)) for e, key, earlier in item.events
            ]
            read.append((None if item.decoded.rejects else item.record, arrivals))
        arrivals, settings = rejects.resolve_resent(connection, read, self.secret), self.settings
        counts = conversations.file_events(
            connection, arrivals, settings.patience, keep_text=settings.keep_text, reserved=reserved
        )
        counts["duplicates"] += sum(len(item.events) for item in items) - len(arrivals)
        counts["skipped"] = sum(item.decoded.skipped.total() for item in items)
        unknown = ((item.record.position, item.decoded.unknown_parts) for item in items)
        return Receipt(
            len(items),
            counts,
            [reject for item in items for reject in item.decoded.rejects],
            rejects.keep(connection, [row for item in items for row in item.reject_rows]),
            rejects.add_unknown_parts(connection, unknown),
        )

    def _is_watched(self, event: Event) -> bool:
        """Any other event costs no check. A result may settle what its call left open."""
        turns = [turn for turn in (*event.history, *event.turns) if turn.role != "user"]
        if self.settings.publish_findings:
            return bool(turns or event.results)
        return any(event.results or any(map(rules.concern, turns)) for rules in self.catalog.rules.values())

    def _counted(self, receipt: Receipt) -> Receipt:
        self.counters.records.inc(receipt.records)
        for fate, counter in self.counters.by_fate.items():
            counter.inc(receipt.counts[fate])
        self.counters.count_rejects(receipt.new_rejects)
        self.counters.count_unknown_parts(receipt.unknown_parts)
        if new := receipt.new_rejects:
            first = {"reason": new[0].reason, "position": new[0].record.position}
            log.warning(_REJECTED, {"records": len(new), **first})
        return receipt


def _away_since(stored: positions.Positions, batch: Batch) -> float | None:
    """Since when the broker was away, if it was. A new leader epoch shows an outage that no copy saw."""
    rows = ((stored[step.partition], step.leader_epoch) for step in batch.progress)
    away = (row.seen_at for row, epoch in rows if batch.was_away or row.leader_epoch != epoch)
    return min(filter(None, away), default=None)


class KafkaIngest:
    def __init__(self, source: KafkaSource, ingest: Ingest) -> None:
        self._source, self._ingest = source, ingest
        self._stored_at = 0.0

    def step(self) -> bool:
        try:
            batch = self._source.poll(self._ingest.stored_cursors, paused=self._ingest.is_backed_up())
            is_restart = any(step.restarted_below is not None for step in batch.progress)
            is_due = time.monotonic() > self._stored_at + HEARTBEAT_SECONDS
            if is_due or is_restart or any(batch.records.values()):
                self._ingest.take_batch(batch)
                self._stored_at = time.monotonic()
                self._source.commit(batch)
        except BaseException:
            self._source.rewind()
            raise
        # The poll has done the waiting.
        return True
