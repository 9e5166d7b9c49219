import json
import shutil
import signal
import time
from contextlib import closing, suppress

from kafka import OffsetAndMetadata, TopicPartition

from offscript_consumers.errors import Unavailable
from offscript_consumers.sources.kafka import source
from offscript_consumers.sources.kafka.connection import Cluster
from tests.support.offscript import Server
from tests.support.processes import eventually, together
from tests.support.traffic import encoded, renamed, turn_events

PARTITIONS = 6


def wait_for_records(server, count):
    eventually(lambda: server.metric("records_read_total") == count, f"{count} records")


def test_aborts_resets_retention_and_a_recreated_topic(script, broker, postgres, clinic, tmp_path):
    topic, database = broker.new_topic(PARTITIONS), postgres.new_database()
    first, second, third = script.parts(3)
    never_read = encoded(renamed(clinic.healthy[:7], "never-read"))
    partitions = [TopicPartition(topic, number) for number in range(PARTITIONS)]

    with broker.producer(transactional_id=topic) as producer:
        producer.init_transactions()
        for records, end in ((first, producer.commit_transaction), (never_read, producer.abort_transaction)):
            producer.begin_transaction()
            for number, record in enumerate(records):
                producer.send(topic, record, partition=number % PARTITIONS)
            producer.flush()
            end()
    with script.server(tmp_path, broker, topic, database) as server:
        wait_for_records(server, len(first))
        # Transaction markers take offsets too, and must not look like lag.
        eventually(lambda: server.metric("consumer_lag_records") == 0, "no lag")
        server.stop()

        with broker.admin() as admin, broker.producer() as producer:
            lost = [producer.send(topic, record, partition=0).get() for record in never_read]
            admin.delete_records({partitions[0]: lost[-1].offset + 1})
            admin.alter_group_offsets(f"group-{topic}", dict.fromkeys(partitions, OffsetAndMetadata(0)))
        broker.produce(topic, second)
        server.start()
        wait_for_records(server, len(second))
        assert server.metric("records_lost_total") == len(never_read)
        assert f'"ERROR", "message": "Kafka deleted {len(never_read)} records' in server.output()

        with broker.admin() as admin:
            admin.delete_topics([topic])
        broker.new_topic(PARTITIONS // 2, topic)
        broker.produce(topic, third)
        script.check(database)
        assert server.metric("records_lost_total") == len(never_read)


def cluster_of(broker):
    return Cluster((broker.address,))


def partitions_read(reader):
    with suppress(Unavailable):
        return len(reader.poll(dict, paused=False).progress)


def test_added_partitions_are_read_though_the_rebalance_outlasts_a_poll(broker, monkeypatch):
    monkeypatch.setattr(source, "POLL_MS", 1)
    topic = broker.new_topic(1)
    reader = source.KafkaSource(cluster_of(broker), [topic], topic, "test", 10)
    with closing(reader), broker.admin() as admin:
        eventually(lambda: partitions_read(reader) == 1, "the first partition")
        admin.create_partitions({topic: 3})
        eventually(lambda: partitions_read(reader) == 3, "the added partitions", 40)


def test_a_reader_does_not_bring_a_deleted_topic_back(broker):
    topic = broker.new_topic(1)
    with closing(cluster_of(broker).consumer()) as consumer, broker.admin() as admin:
        admin.delete_topics([topic])
        eventually(lambda: topic not in admin.list_topics(), "the deletion")
        consumer.subscribe([topic])
        consumer.poll(2_000)
        assert topic not in admin.list_topics()


def test_records_behind_an_open_transaction_are_lag_and_hold_the_watermark(
    broker, reference_file, clinic, tmp_path
):
    topic, (conversation,) = broker.new_topic(1), renamed(clinic.healthy[:1], "c")
    first, second, *rest = encoded(turn_events([conversation]))
    with broker.producer(transactional_id=topic) as producer:
        producer.init_transactions()
        broker.produce(topic, [first])
        producer.begin_transaction()
        opened_at = producer.send(topic, second).get().timestamp / 1000
        broker.produce(topic, rest)
        with Server(tmp_path, reference=reference_file, **broker.flags(topic)) as server:
            wait_for_records(server, 1)
            assert server.metric("consumer_lag_records") == 1 + len(rest)
            assert server.metric("partition_progress_timestamp_seconds") <= opened_at
            producer.commit_transaction()
            server.wait_for_scores(1)
            assert len(server.conversation("c-0")["turns"]) == len(conversation.turns)
            assert server.metric("consumer_lag_records") == 0


def test_a_day_s_backlog_with_a_partition_far_behind(script, broker, postgres, tmp_path):
    """No turn says that it is the last, so only the watermark ends conversations. Partition 3 stays idle."""
    topic, database = broker.new_topic(4), postgres.new_database()
    start, pace = time.time() - 2 * 86_400, 86_400 / len(script.records)
    padding = json.dumps({"level": "info", "msg": "x" * 20_000}).encode()
    with broker.producer(compression_type=None) as producer:
        for number, record in enumerate(script.records):
            record, at = record.replace(b', "end": true', b""), int(1000 * (start + number * pace))
            producer.send(topic, record, partition=number % 3, timestamp_ms=at)
            if number % 3 == 0:
                # Bulk makes partition 0 take many fetches, while the others are read at once.
                producer.send(topic, padding, partition=0, timestamp_ms=at)
            if number == len(script.records) // 2:
                # Another producer's clock jumps ahead, for longer than a fetch.
                for _ in range(200):
                    producer.send(
                        topic, b'{"level": "info", "msg": "tick"}', partition=0, timestamp_ms=at + 86_400_000
                    )
            if number % 100 == 0:
                producer.send(topic, padding, partition=0, timestamp_ms=at + 10**11)
        producer.flush()
    # Longer than any pause within a conversation, and much shorter than the backlog.
    with script.server(
        tmp_path,
        broker,
        topic,
        database,
        idle_seconds=130 * pace,
        max_backlog_conversations=5,
        window_max_age_seconds=2 * 86_400,
    ) as server:
        script.check(database)
        assert server.metric("events_late_total") == 0


def test_logs_that_fall_back_are_counted_and_read_from_there(broker, postgres, tmp_path):
    """As after an unclean election, or a broker that lost its disk: the topic keeps its id."""
    topic, database = broker.new_topic(4), postgres.new_database()
    # The log of the last partition stays whole.
    surviving, added = [0, 0, 20, 30], [4, 50, 50, 5]

    def produce(label, counts):
        # Without a time or an id, a turn that is read twice is stored twice.
        with broker.producer() as producer:
            for partition, count in enumerate(counts):
                for number in range(count):
                    turn = {"conversation_id": "c", "role": "user", "text": f"{label} {partition} {number}"}
                    producer.send(topic, json.dumps(turn).encode(), partition=partition)
            producer.flush()

    produce("kept", surviving)
    for partition in range(3):
        shutil.copytree(broker.data / f"{topic}-{partition}", tmp_path / str(partition))
    produce("lost", [30 - count for count in surviving])
    frozen = Server(tmp_path, database=database, **broker.flags(topic))
    stopped = Server(tmp_path, **broker.flags(topic) | {"kafka_group": f"other-{topic}"})
    with together(frozen, stopped):
        for server in (frozen, stopped):
            wait_for_records(server, 120)
        stopped.stop()
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            broker.kill()
            for partition in range(3):
                shutil.rmtree(broker.data / f"{topic}-{partition}")
                shutil.copytree(tmp_path / str(partition), broker.data / f"{topic}-{partition}")
            broker.start()
            produce("added", added)
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        stopped.start()
        for server in (stopped, frozen):
            eventually(lambda s=server: len(s.conversation("c")["turns"]) >= 120 + sum(added), "every turn")
            texts = [turn["text"] for turn in server.conversation("c")["turns"]]
            assert len(set(texts)) == len(texts) == 120 + sum(added)
            assert server.metric("records_lost_total") == 30 + 30 + 10
            assert "has fallen back" in server.output()


def test_two_installations_in_one_group_each_read_everything(script, broker, postgres, tmp_path):
    topic, databases = broker.new_topic(PARTITIONS), [postgres.new_database() for _ in range(2)]
    with together(*(script.server(tmp_path, broker, topic, database) for database in databases)) as servers:
        broker.produce(topic, script.records)
        for database in databases:
            script.check(database)
    assert any("Give each its own kafka_group" in server.output() for server in servers)
