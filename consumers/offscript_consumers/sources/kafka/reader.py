"""Look at a topic without joining a group, so that no offset is committed and no consumer disturbed."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition

from offscript_consumers.errors import OffscriptError, Unavailable
from offscript_consumers.records import Record
from offscript_consumers.sources.kafka.connection import Cluster
from offscript_consumers.sources.kafka.source import REQUEST_MS, Partitions, as_record, describe

PATIENCE_SECONDS = 15


class TopicReader:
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
