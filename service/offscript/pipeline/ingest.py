"""Ingest: decode records, mask them, and store events, rejects and positions in one transaction."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from sqlalchemy import Connection

from offscript.pipeline.counters import Counters
from offscript.settings import Settings
from offscript.store import (
    deletions,
    holds,
    inbox,
    leases,
    outages,
    positions,
    rejects,
    resends,
    unknown_parts,
)
from offscript.store.database import CONVERSATIONS, Database, NeedsToBeAlone, now
from offscript.store.inbox import Arrival, Clock, Filed
from offscript.store.rejects import Kept
from offscript_consumers import limits
from offscript_consumers.events import Event, digest
from offscript_consumers.formats.decoding import decode
from offscript_consumers.formats.split_lines import rejoined
from offscript_consumers.records import Record, Reject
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


@dataclass(frozen=True, slots=True)
class Receipt:
    records: int
    skipped: int
    filed: Filed
    rejects: list[Reject]
    new_rejects: list[Reject]
    unknown_parts: Counter[str]


@dataclass(frozen=True, slots=True)
class _Prepared:
    """A record, read and masked outside the transaction."""

    record: Record
    # Each with its key, and the key that an earlier release gave it.
    events: list[tuple[Event, str, str | None]]
    rejects: list[Reject]
    kept: list[Kept]
    skipped: int
    unknown_parts: Counter[str]


def origin_at_reused_offset(record: Record) -> str:
    return f"{record.origin}@{record.received_at}"


class Ingest:
    def __init__(self, database: Database, settings: Settings, counters: Counters) -> None:
        self._database, self._counters = database, counters
        self._patience, self._backoff_seconds = settings.patience, settings.backoff_seconds
        self._mapping, self._masks, self._keep_text = (
            settings.mapping,
            settings.mask_stored_text,
            settings.keep_text,
        )
        self._reused_below: Mapping[Partition, int] = {}
        self._max_backlog = settings.max_backlog_conversations
        with database.read() as connection:
            self._secret = deletions.hash_secret(connection)

    def is_backed_up(self) -> bool:
        """Open conversations do not count: pausing for them would keep them from ever finishing."""
        with self._database.read() as connection:
            return leases.backlog(connection) >= self._max_backlog

    @property
    def installation(self) -> str:
        """Alike on every copy. A database that was restored under another name is another installation."""
        return digest(str(self._database), self._secret)[:8]

    def stored_cursors(self) -> Mapping[Partition, Cursor]:
        with self._database.read() as connection:
            stored = positions.load(connection)
        self._reused_below = {partition: row.reused_below for partition, row in stored.items()}
        return {
            partition: Cursor(row.next_offset, row.last_read and LastRead(*row.last_read))
            for partition, row in stored.items()
        }

    def take_log(self, records: Sequence[Record]) -> list[Receipt]:
        """A request that people may mend and send again as a whole."""
        with self._database.read() as connection:
            resend = resends.recognised(connection, records, self._secret)
        receipts = self.take_request(resend.records)
        rejected = {reject.record.origin for receipt in receipts for reject in receipt.rejects}

        def remember(connection: Connection, _: bool) -> None:
            resends.remember(connection, resend, rejected, self._secret)
            mended = [origin for origin in resend.replaced if origin not in rejected]
            holds.forget(connection, rejects.with_origins(connection, mended))

        if len(records) > 1 and (rejected or resend.request):
            self._database.write_beside(remember)
        return receipts

    def take_request(self, records: Iterable[Record]) -> list[Receipt]:
        """Returns once everything is stored."""
        receipts: list[Receipt] = []
        part, size = list[Record](), 0
        for record in records:
            if part and (len(part) == PART_RECORDS or size + len(record.value) > limits.RECORD_BYTES):
                receipts.append(self._take_part(part, sum(receipt.records for receipt in receipts)))
                part, size = [], 0
            part.append(record)
            size += len(record.value)
        return [*receipts, self._take_part(part, sum(receipt.records for receipt in receipts))]

    def _take_part(self, records: Sequence[Record], start: int) -> Receipt:
        prepared = [self._prepare(record, rank) for rank, record in enumerate(records, start)]
        numbers = self._reserved(prepared)

        def store(connection: Connection, is_alone: bool) -> Receipt:
            time = now(connection)
            return self._store(
                connection, [(item, time) for item in prepared], "database", None if is_alone else numbers
            )

        return self._counted(self._database.write_beside(store))

    def _reserved(self, items: Iterable[_Prepared]) -> range:
        events = [event for item in items for event, _, _ in item.events]
        if self._database.is_sqlite or not events:
            return range(0)
        return self._database.write_beside(lambda connection, _: inbox.reserve(connection, events))

    def take_again(self, records: Sequence[Record]) -> Receipt:
        """Records that were rejected. Those that still are keep a reject, with the present reason."""
        prepared = [self._prepare(record, record.position.offset) for record in records]
        with self._database.write(CONVERSATIONS) as connection:
            holds.forget(connection, rejects.with_origins(connection, [record.origin for record in records]))
            time = now(connection)
            return self._store(connection, [(item, time) for item in prepared], "database")

    def take_batch(self, batch: Batch) -> Receipt:
        # The pieces of a split line may lie on several partitions.
        records = sorted(chain(*batch.records.values()), key=lambda record: record.received_at)
        joined = {record.origin: record for record in rejoined(records)}
        prepared = {
            partition: [
                self._prepare(self._told_apart(joined[r.origin], partition), r.position.offset)
                for r in own
                if r.origin in joined
            ]
            for partition, own in batch.records.items()
        }
        numbers = self._reserved(chain(*prepared.values()))

        def store(connection: Connection, is_alone: bool) -> tuple[Receipt, dict[Partition, int]]:
            deleted = positions.subscribe(connection, batch.partitions)
            positions.lock(connection, (step.partition for step in batch.progress))
            stored, time = positions.load(connection), now(connection)
            if (began := positions.away_since(stored, batch) or time) < time - outages.GAP_SECONDS:
                if not is_alone:
                    raise NeedsToBeAlone
                outages.add(connection, "watermark", began, time, backoff_seconds=self._backoff_seconds)
            # A record arrives neither before what its partition has shown already, nor in the future.
            unread = [
                (item, min(max(item.record.received_at, stored[partition].read_until), time))
                for partition, items in prepared.items()
                for item in items
                if item.record.position.offset >= stored[partition].next_offset
            ]
            receipt = self._store(connection, unread, "watermark", None if is_alone else numbers)
            return receipt, deleted | positions.advance(connection, stored, batch.progress, time)

        receipt, losses = self._database.write_beside(store)
        restarted = {step.partition for step in batch.progress if step.restarted_below is not None}
        for partition, count in losses.items():
            log.error(
                _RESTARTED if partition in restarted else _DELETED,
                {"records": count, "topic": partition.topic, "partition": partition.number},
            )
        return self._counted(receipt)

    def _told_apart(self, record: Record, partition: Partition) -> Record:
        """From the record that had its offset before the log began anew."""
        is_reused = record.position.offset < self._reused_below.get(partition, 0)
        return replace(record, origin=origin_at_reused_offset(record)) if is_reused else record

    def _prepare(self, record: Record, rank: int) -> _Prepared:
        decoded = decode(record, self._mapping, rank=rank)
        events = [
            (event.masked(self._secret) if self._masks else event, key, event.earlier_key(self._secret))
            for key, event in decoded.keyed_events(self._secret)
        ]
        kept = rejects.prepared(decoded.rejects, self._secret, keep_text=self._keep_text, rank=rank)
        return _Prepared(
            record, events, decoded.rejects, kept, decoded.skipped.total(), decoded.unknown_parts
        )

    def _store(
        self,
        connection: Connection,
        items: Sequence[tuple[_Prepared, float]],
        clock: Clock,
        numbers: range | None = None,
    ) -> Receipt:
        read = [
            (
                None if item.rejects else item.record,
                [Arrival(key, e, clock, at, old) for e, key, old in item.events],
            )
            for item, at in items
        ]
        arrivals = holds.mended(connection, read, self._secret)
        filed = inbox.file_events(
            connection, arrivals, self._patience, keep_text=self._keep_text, numbers=numbers
        )
        repeats = sum(len(own) for _, own in read) - len(arrivals)
        return Receipt(
            records=len(items),
            skipped=sum(item.skipped for item, _ in items),
            filed=replace(filed, duplicates=filed.duplicates + repeats),
            rejects=[reject for item, _ in items for reject in item.rejects],
            new_rejects=rejects.keep(
                connection, [k for item, _ in items for k in item.kept], now(connection)
            ),
            unknown_parts=unknown_parts.count(connection, [(i.record, i.unknown_parts) for i, _ in items]),
        )

    def _counted(self, receipt: Receipt) -> Receipt:
        self._counters.records.inc(receipt.records)
        self._counters.skipped.inc(receipt.skipped)
        self._counters.duplicates.inc(receipt.filed.duplicates)
        self._counters.late.inc(receipt.filed.late)
        self._counters.deleted.inc(receipt.filed.deleted)
        self._counters.count_rejects(receipt.new_rejects)
        self._counters.count_unknown_parts(receipt.unknown_parts)
        if receipt.new_rejects:
            example = receipt.new_rejects[0]
            log.warning(
                "Rejected %(records)d record(s), the first as %(reason)s at %(position)s; see /v1/rejects.",
                {
                    "records": len(receipt.new_rejects),
                    "reason": example.reason,
                    "position": example.record.position,
                },
            )
        return receipt


class KafkaIngest:
    def __init__(self, source: KafkaSource, ingest: Ingest) -> None:
        self._source, self._ingest = source, ingest
        self._stored_at = 0.0

    def step(self) -> bool:
        try:
            batch = self._source.poll(self._ingest.stored_cursors, paused=self._ingest.is_backed_up())
            is_restart = any(step.restarted_below is not None for step in batch.progress)
            if (
                any(batch.records.values())
                or is_restart
                or time.monotonic() > self._stored_at + HEARTBEAT_SECONDS
            ):
                self._ingest.take_batch(batch)
                self._stored_at = time.monotonic()
                self._source.commit(batch)
        except BaseException:
            self._source.rewind()
            raise
        # The poll has done the waiting.
        return True
