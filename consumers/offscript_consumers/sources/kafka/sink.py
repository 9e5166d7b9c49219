"""Publish records to a topic."""

from collections.abc import Iterable

from kafka import KafkaProducer

from offscript_consumers import limits
from offscript_consumers.sources.kafka.connection import CONNECT_TIMEOUT_MS, Cluster


def publish(cluster: Cluster, topic: str, messages: Iterable[tuple[bytes | None, bytes]]) -> int:
    """Send (key, value) pairs, and return their count once the broker has acknowledged them all."""
    failures: list[Exception] = []
    count = 0
    with cluster.explained():
        producer = KafkaProducer(
            **cluster.client_options(),
            acks="all",
            linger_ms=20,
            compression_type="gzip",
            max_block_ms=CONNECT_TIMEOUT_MS,
            max_request_size=limits.RECORD_BYTES + 1024,
        )
        try:
            for key, value in messages:
                producer.send(topic, value, key=key).add_errback(failures.append)
                count += 1
                # The client's queue has no bound of its own.
                if count % 5_000 == 0:
                    producer.flush()
                if failures:
                    break
            producer.flush()
        finally:
            producer.close(timeout=5)
        if failures:
            raise failures[0]
    return count
