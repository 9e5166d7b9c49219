"""The delay from a forbidden call on Kafka to its event at a webhook, with default settings.

BENCH_SECONDS, BENCH_SILENT and BENCH_TURNS_PER_SECOND size the run.
"""

import os
import time
from itertools import count, islice

import numpy as np

from benchmarks.workbench import Workbench, distinct
from tests.support.offscript import Server
from tests.support.processes import eventually
from tests.support.receiver import receiving
from tests.support.traffic import encoded, turn_events

SILENT = int(os.environ.get("BENCH_SILENT", "100000"))
SECONDS = int(os.environ.get("BENCH_SECONDS", "120"))
# Full load is a little more than one copy scores, so that the scorer never rests.
FULL_TURNS_PER_SECOND = int(os.environ.get("BENCH_TURNS_PER_SECOND", "700"))
CALLS_PER_SECOND = 5
_numbers = count()


def delay(bench: Workbench) -> None:
    (rules := bench.home / "events.yml").write_text("[{name: log-in, step: refund, after: login}]")
    topic = bench.broker.new_topic(6)
    settings = bench.broker.flags(topic) | {"database": bench.postgres.new_database(), "grace_seconds": 5}
    with (
        receiving() as receiver,
        bench.server("star", rules=rules, webhook_url=receiver.url, **settings) as server,
    ):
        received = {}

        def note(event: dict) -> int:
            received.setdefault(event["subject"], time.time())
            return 200

        receiver.status = note
        eventually(lambda: bench.group_is_stable(topic), "the group")
        print(f"call to event, idle: {_measure(bench, server, topic, received, 0)}", flush=True)
        silent = ({"conversation_id": f"silent-{n}", "role": "user", "text": "Hi"} for n in range(SILENT))
        bench.broker.produce(topic, encoded(silent))
        eventually(lambda: server.metric("open_conversations") >= SILENT, "the silent conversations", 600)
        for label, rate in ("idle", 0), (f"{FULL_TURNS_PER_SECOND} turns a second", FULL_TURNS_PER_SECOND):
            found = _measure(bench, server, topic, received, rate)
            print(f"call to event, {SILENT:,} silent conversations, {label}: {found}", flush=True)


def _measure(bench: Workbench, server: Server, topic: str, received: dict[str, float], rate: int) -> str:
    """Each call is in a conversation of its own, which nobody ends. `rate` is of other turns."""
    load = iter(turn_events(distinct(bench.traffic("star", rate * SECONDS))) if rate else ())
    sent, started = {}, time.time()
    with bench.broker.producer() as producer:
        for tick in range(SECONDS * CALLS_PER_SECOND):
            time.sleep(max(0, started + tick / CALLS_PER_SECOND - time.time()))
            sent[name := f"call-{next(_numbers)}"] = time.time()
            call = {"conversation_id": name, "role": "tool_call", "text": "refund"}
            for value in encoded([call, *islice(load, rate // CALLS_PER_SECOND)]):
                producer.send(topic, value)
        producer.flush()
    backlog = server.metric("scoring_backlog_conversations")
    eventually(lambda: sent.keys() <= received.keys(), "every event", 600)
    delays = [received[name] - at for name, at in sent.items()]
    return (
        f"median {np.median(delays):.1f} s, p99 {np.quantile(delays, 0.99):.1f} s of {len(delays)} calls; "
        f"{backlog:.0f} conversations awaited a score"
    )
