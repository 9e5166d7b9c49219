"""Batches of records from a consumer group, and ranges of a topic's records.

The caller's store decides where each partition resumes. Offsets are committed to Kafka too, but only
so that other tools can show the group's lag.
"""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kafka import ConsumerRebalanceListener, KafkaAdminClient, KafkaConsumer, errors
from kafka.admin import OffsetSpec
from kafka.structs import OffsetAndMetadata, TopicPartition

from offscript_consumers.errors import OffscriptError, Unavailable
from offscript_consumers.events import Position, Record
from offscript_consumers.sources.kafka.connection import Cluster
from offscript_consumers.sources.kafka.progress import Cursor, Partition, Progress, RecentTimes, SeenEnds
from offscript_consumers.sources.schema_registry import framed

log = logging.getLogger(__name__)

POLL_MS = 250
# kafka-python restarts a group join that completes between two polls, so a join gets a long poll.
JOIN_POLL_MS = 5_000
REQUEST_MS = 5_000
# A call log's records are a thousand times a turn's, so a batch is sized by the records of the last.
FIRST_BATCH_RECORDS, BATCH_RECORDS, BATCH_BYTES = 100, 2_000, 4 * 1024 * 1024
GROUP_SECONDS = 5
_CLIENT_PREFIX = "offscript-"

Partitions = dict[TopicPartition, Partition]
StoredCursors = Callable[[], Mapping[Partition, Cursor]]

PATIENCE_SECONDS = 15


@dataclass
class Batch:
    # Every partition of the topics, whoever owns it.
    partitions: list[Partition]
    records: dict[Partition, list[Record]] = field(default_factory=dict)
    progress: list[Progress] = field(default_factory=list)
    # The cluster has failed to answer since the last batch that was stored.
    was_away: bool = False


class _Bounds(NamedTuple):
    start: int
    readable_end: int
    end: int
    leader_epoch: int
    asked_at: float


class _Assignments(ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on the client's I/O thread, so it only marks the partitions for the next poll to seek."""

    def __init__(self, placed: Partitions) -> None:
        self._placed = placed

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        for owned in revoked:
            self._placed.pop(owned, None)

    on_partitions_assigned = on_partitions_lost = on_partitions_revoked


class KafkaSource:
    """Not thread safe. Methods raise Unavailable while the cluster is away, and `poll` connects."""

    def __init__(
        self, cluster: Cluster, topics: Sequence[str], group: str, installation: str, session_seconds: float
    ) -> None:
        self._cluster, self._topics, self._unframed = cluster, list(topics), cluster.unframing()
        self._shared_group = self._group = group
        self._installation, self._session_seconds = installation, session_seconds
        self._admin: KafkaAdminClient = None
        self._consumer: Any = None
        # Owned partitions whose position is known to follow on from the store, and those positions.
        self._placed: Partitions = {}
        self._cursors: dict[TopicPartition, Cursor] = {}
        self._recent: dict[Partition, RecentTimes] = defaultdict(RecentTimes)
        self._ends: dict[Partition, SeenEnds] = defaultdict(SeenEnds)
        self._committed: dict[TopicPartition, OffsetAndMetadata] = {}
        self._group_seen_at, self._was_away = -math.inf, False
        self._missing: list[str] = []
        self._batch_records = FIRST_BATCH_RECORDS

    def poll(self, stored: StoredCursors, *, paused: bool) -> Batch:
        """The caller stores each batch before asking for the next, or calls `rewind`."""
        with self._cluster.explained():
            try:
                return self._poll(stored, paused)
            except errors.KafkaError:
                self._was_away = True
                raise

    def _poll(self, stored: StoredCursors, paused: bool) -> Batch:
        self._connect()
        fetched = self._fetch(paused)
        # Asked after every fetch, so that no record is filed under a deleted topic's id.
        partitions = describe(self._admin, self._topics)
        self._subscribe({tp.topic for tp in partitions})
        batch = Batch(list(partitions.values()), was_away=self._was_away)
        if not (owned := list(self._consumer.assignment() & partitions.keys())):
            return batch
        # Asking the broker, and noting the time first, means that an outage never looks like the end.
        now = time.time()
        readable = self._consumer.end_offsets(owned, timeout_ms=REQUEST_MS)
        starts = self._consumer.beginning_offsets(owned, timeout_ms=REQUEST_MS)
        # The readable end stops at the first open transaction, and records may wait behind that.
        latest = self._admin.list_partition_offsets(dict.fromkeys(owned, OffsetSpec.LATEST))
        following = {tp for tp in owned if self._placed.get(tp) == partitions[tp]}
        cursors = stored() if len(following) < len(owned) else {}
        for tp in owned:
            if tp in following:
                bounds = _Bounds(starts[tp], readable[tp], latest[tp].offset, latest[tp].leader_epoch, now)
                self._fill(batch, tp, partitions[tp], fetched.get(tp, ()), bounds)
            else:
                cursor = self._cursors[tp] = cursors.get(partitions[tp]) or Cursor(0, None)
                self._consumer.seek(tp, cursor.resume(starts[tp], latest[tp].offset))
                self._placed[tp] = partitions[tp]
        return batch

    def _connect(self) -> None:
        if self._admin is None:
            self._admin = KafkaAdminClient(**self._cluster.client_options(), request_timeout_ms=REQUEST_MS)
        if self._group == self._shared_group and time.monotonic() >= self._group_seen_at + GROUP_SECONDS:
            self._leave_shared_group()
            self._group_seen_at = time.monotonic()
        if self._consumer is None:
            self._consumer = self._cluster.consumer(
                client_id=_CLIENT_PREFIX + self._installation,
                group_id=self._group,
                fetch_max_wait_ms=POLL_MS,
                session_timeout_ms=int(self._session_seconds * 1000),
                heartbeat_interval_ms=min(3_000, int(self._session_seconds * 250)),
                # New topics and partitions hold the watermark until they have an owner.
                metadata_max_age_ms=5_000,
                fetch_max_bytes=16 * 1024 * 1024,
                # Small fetches keep the partitions level, since the slowest holds the watermark.
                max_partition_fetch_bytes=128 * 1024,
                metrics_enabled=False,
            )

    def _leave_shared_group(self) -> None:
        """Two installations in one group would each get half of the partitions, and both stop judging.

        So a newcomer leaves the group. If both have joined, the installation with the greater name does.
        """
        try:
            members = self._admin.describe_groups([self._group])[self._group]["members"]
        except errors.BrokerResponseError:
            return
        clients, own = {member["client_id"] for member in members}, _CLIENT_PREFIX + self._installation
        strangers = {client for client in clients if client.startswith(_CLIENT_PREFIX)} - {own}
        if strangers and (self._consumer is None or min(strangers) < own):
            self._group = f"{self._shared_group}-{self._installation}"
            log.warning(
                "An installation with another database is in the consumer group %s, so this one uses %s. "
                "Give each its own kafka_group.",
                *(self._shared_group, self._group),
            )
            self._leave()

    def _leave(self) -> None:
        consumer, self._consumer, self._committed = self._consumer, None, {}
        self._placed.clear()
        if consumer is not None:
            consumer.close(autocommit=False, timeout_ms=2_000)

    def rewind(self) -> None:
        """Forget what was fetched, so that the next poll resumes from the store."""
        self._placed.clear()
        self._recent.clear()
        self._ends.clear()

    def commit(self, batch: Batch) -> None:
        self._was_away &= not batch.progress
        reached = ((step.partition, OffsetAndMetadata(step.next_offset)) for step in batch.progress)
        offsets = {TopicPartition(partition.topic, partition.number): offset for partition, offset in reached}
        if offsets and offsets != self._committed:
            try:
                self._consumer.commit(offsets, timeout_ms=REQUEST_MS)
                self._committed = offsets
            except errors.KafkaError as error:
                log.info("Offsets were stored but not committed to Kafka: %s", error)

    def close(self) -> None:
        self._leave()
        if self._admin is not None:
            self._admin.close()

    def _fetch(self, paused: bool) -> Mapping[TopicPartition, list[Any]]:
        if not self._consumer.subscription():
            time.sleep(POLL_MS / 1000)
            return {}
        (self._consumer.pause if paused else self._consumer.resume)(*self._consumer.assignment())
        if not (stable := self._consumer.group_metadata().state == "<stable>"):
            # If new partitions began the join and it outlasted a poll, the client would never finish it.
            self._consumer._coordinator.request_rejoin()
        fetched = dict(self._consumer.poll(POLL_MS if stable else JOIN_POLL_MS, self._batch_records))
        if sizes := [len(message.value or b"") + 1 for own in fetched.values() for message in own]:
            fitting = max(1, BATCH_BYTES * len(sizes) // sum(sizes))
            self._batch_records = min(fitting, 4 * self._batch_records, BATCH_RECORDS)
        return fetched

    def _subscribe(self, existing: set[str]) -> None:
        """Only to topics that exist, since the client logs ten errors a second about a missing one."""
        missing = sorted(set(self._topics) - existing)
        if missing and missing != self._missing:
            log.warning("Kafka has no topic named %s; waiting for it to be created.", " or ".join(missing))
        self._missing = missing
        if existing == (self._consumer.subscription() or set()):
            return
        if existing:
            self._consumer.subscribe(sorted(existing), listener=_Assignments(self._placed))
        else:
            self._consumer.unsubscribe()

    def _fill(
        self, batch: Batch, tp: TopicPartition, partition: Partition, messages: Sequence[Any], bounds: _Bounds
    ) -> None:
        (start, readable, end, epoch, now), cursor = bounds, self._cursors[tp]
        if (position := self._consumer.position(tp, timeout_ms=REQUEST_MS)) is None:
            raise errors.KafkaTimeoutError(str(tp))
        is_drained = position >= readable
        if (messages or is_drained) and (earlier := cursor.step_back(messages, start)) is not None:
            self._consumer.seek(tp, earlier)
        step = Progress(partition, cursor.next_offset, end, None, last=cursor.last, leader_epoch=epoch)
        batch.progress.append(step)
        if position > end:
            # The log has just been cut, so the next poll seeks again.
            self._placed.pop(tp, None)
        if cursor.sought is not None or position > end:
            return
        unread = cursor.unread(messages)
        first = unread[0].offset if unread else end
        if first < cursor.next_offset and (unread or position == end):
            step.next_offset, step.restarted_below = first, cursor.next_offset
            self._placed.pop(tp, None)
            return
        cursor.advance(unread, position, now)
        batch.records[partition] = [self._unframed(as_record(partition, message)) for message in unread]
        for record in batch.records[partition]:
            self._recent[partition].add(record.received_at, now)
        reached_at = self._ends[partition].read_until(position, end, now) if is_drained else None
        step.read_until = reached_at or self._recent[partition].typical()
        step.next_offset, step.last = cursor.next_offset, cursor.last
        step.first_kept = min(start, first if unread else position)


def describe(admin: KafkaAdminClient, topics: list[str]) -> Partitions:
    """The partitions of those topics that exist."""
    partitions = {}
    for topic in admin.describe_topics(topics):
        error = errors.for_code(topic["error_code"])
        if error not in (errors.NoError, errors.UnknownTopicOrPartitionError):
            raise error(topic["name"])
        for described in topic["partitions"]:
            number = described["partition_index"]
            # Brokers before 2.8 have no topic ids.
            partition = Partition(topic["name"], str(topic.get("topic_id") or topic["name"]), number)
            partitions[TopicPartition(topic["name"], number)] = partition
    return partitions


def as_record(partition: Partition, message: Any) -> Record:
    return Record(
        value=framed(message.value or b"", message.headers or (), "value"),
        position=Position(partition.topic, message.offset, partition.number),
        origin=f"{partition.topic_id}/{partition.number}/{message.offset}",
        received_at=message.timestamp / 1000,
        key=message.key,
        headers=tuple(message.headers or ()),
    )


class TopicReader:
    """Looks at a topic without joining a group, so that no offset is committed and no consumer disturbed."""

    def __init__(self, consumer: KafkaConsumer, partitions: Partitions, cluster: Cluster) -> None:
        self._consumer, self._partitions, self._unframed = consumer, partitions, cluster.unframing()
        self._starts = consumer.beginning_offsets(list(partitions), timeout_ms=REQUEST_MS)
        self._ends = consumer.end_offsets(list(partitions), timeout_ms=REQUEST_MS)

    def latest(self, count: int) -> Iterator[Record]:
        """About this many records, from the ends of all partitions in proportion to their sizes."""
        total = sum(self._ends[tp] - self._starts[tp] for tp in self._partitions)
        for tp in self._partitions:
            size = self._ends[tp] - self._starts[tp]
            share = math.ceil(size * min(count, total) / max(total, 1))
            yield from self._range(tp, self._ends[tp] - share, self._ends[tp])

    def between(self, since: float | None, until: float | None) -> Iterator[Record]:
        """The records whose Kafka timestamps lie in a period."""
        for tp in self._partitions:
            start = self._starts[tp] if since is None else self._offset_at(tp, since)
            yield from self._range(tp, start, self._ends[tp] if until is None else self._offset_at(tp, until))

    def at(self, topic: str, number: int, offsets: Iterable[int]) -> Iterator[Record]:
        """The records at these offsets that the topic still has."""
        tp, wanted = TopicPartition(topic, number), set(offsets)
        if tp in self._partitions and wanted:
            records = self._range(tp, min(wanted), min(max(wanted) + 1, self._ends[tp]))
            yield from (record for record in records if record.position.offset in wanted)

    def _offset_at(self, tp: TopicPartition, timestamp: float) -> int:
        found = self._consumer.offsets_for_times({tp: max(0, int(timestamp * 1000))})[tp]
        return int(self._ends[tp] if found is None else min(found.offset, self._ends[tp]))

    def _range(self, tp: TopicPartition, start: int, end: int) -> Iterator[Record]:
        position = max(start, self._starts[tp])
        self._consumer.assign([tp])
        self._consumer.seek(tp, position)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while position < end:
            for message in self._consumer.poll(500).get(tp, ()):
                if message.offset < end:
                    yield self._unframed(as_record(self._partitions[tp], message))
            if (reached := self._consumer.position(tp, timeout_ms=REQUEST_MS) or 0) > position:
                position, deadline = reached, time.monotonic() + PATIENCE_SECONDS
            elif time.monotonic() > deadline:
                raise Unavailable(f"Kafka stopped answering for partition {tp.partition} of {tp.topic}.")


@contextmanager
def topic_reader(cluster: Cluster, topics: list[str]) -> Iterator[TopicReader]:
    with cluster.explained():
        with closing(KafkaAdminClient(**cluster.client_options())) as admin:
            partitions = describe(admin, topics)
        if missing := sorted(set(topics) - {tp.topic for tp in partitions}):
            raise OffscriptError(f"Kafka has no topic named {' or '.join(missing)}.")
        with closing(cluster.consumer(fetch_max_wait_ms=100)) as consumer:
            yield TopicReader(consumer, partitions, cluster)
