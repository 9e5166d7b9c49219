import random
import signal
import time
from contextlib import ExitStack

from tests.support.processes import eventually


def test_kill_9_at_random_moments_then_sigterm(script, broker, empty_database_url, tmp_path):
    topic, rng = broker.new_topic(6), random.Random(1)
    server = script.server(tmp_path, broker, topic, empty_database_url)
    *before_kills, before_sigterm, last = script.parts(22 if script.is_long else 3)
    with server:
        for part in before_kills:
            broker.produce(topic, part[:1])
            eventually(lambda: server.metric("records_read_total"), "the copy to join the group")
            broker.produce(topic, part[1:])
            # Long enough to fall on ingest, on the grace period, on scoring or on judging.
            time.sleep(rng.uniform(0, 2.5))
            server.kill()
            server.start()
        broker.produce(topic, before_sigterm)
        eventually(lambda: server.metric("records_read_total"), "the copy to join the group")
        assert server.stop() == 0
        broker.produce(topic, last)
        server.start()
        script.check(empty_database_url)
    assert "Traceback" not in server.output()


def test_three_copies_join_leave_and_freeze_and_agree(script, broker, postgres, tmp_path):
    topic, database = broker.new_topic(6), postgres.new_database()
    first, frozen, late = (script.server(tmp_path, broker, topic, database) for _ in range(3))
    parts = iter(script.parts(5))

    def owners():
        with broker.admin() as admin:
            return len(admin.describe_groups([f"group-{topic}"])[f"group-{topic}"]["members"])

    with ExitStack() as running:
        # These two migrate the empty database together.
        for copy in (first, frozen):
            running.callback(copy.launch().stop)
        eventually(lambda: owners() == 2, "two copies")
        broker.produce(topic, next(parts))
        running.enter_context(late)
        broker.produce(topic, next(parts))
        eventually(lambda: owners() == 3, "three copies")

        broker.produce(topic, next(parts))
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            broker.produce(topic, next(parts))
            eventually(lambda: owners() == 2, "the group to drop the frozen copy")
            eventually(lambda: first.metric("consumer_lag_records") == 0, "the others to take over")
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        assert first.stop() == 0
        broker.produce(topic, next(parts))
        script.check(database)

        first.start()
        gauges = ("flowkl", "flowkl_threshold", "drift_alerting", "window_end_timestamp_seconds")
        (reported,) = {tuple(copy.metric(name) for name in gauges) for copy in (first, frozen, late)}
        assert reported[2] == 1
        assert frozen.http.get("/healthz").is_success
