"""No event is lost, and each conversation's keep their order, whatever is killed or away."""

import json
import random
import time
from collections import defaultdict
from contextlib import ExitStack

import pytest

from tests.faults.conftest import IS_LONG
from tests.support.offscript import Server
from tests.support.processes import eventually, free_port, stopped, together
from tests.support.receiver import receiving
from tests.support.traffic import json_lines

TOOLS = ("refund", "cancel", "erase")
NAMES = [f"c{n}" for n in range(300 if IS_LONG else 20)]
# A login that arrives late clears all three.
EXPECTED = [(f"offscript.{kind}", tool) for kind in ("violation", "violation.withdrawn") for tool in TOOLS]


def turns(tools, first):
    return [
        {"conversation_id": name, "role": "tool_call", "text": tool, "timestamp": 1_770_000_000 + place}
        for name in NAMES
        for place, tool in enumerate(tools, first)
    ]


CALLS, LOGINS = turns(TOOLS, 1), turns(["login"], 0)


def new_server(folder, **settings):
    (rules := folder / "rules.yml").write_text(
        json.dumps([{"name": tool, "step": tool, "after": "login"} for tool in TOOLS])
    )
    return Server(folder, rules=rules, lease_seconds=4, kafka_session_timeout_seconds=3, **settings)


def wait_for_violations(server, count):
    listed = "/v1/violations?limit=1000"
    eventually(lambda: len(server.http.get(listed).json()["violations"]) == count, f"{count} violations")


def check(events):
    """An event may come again, but only unchanged."""
    first, found = {}, defaultdict(list)
    for event in events:
        assert first.setdefault(event["id"], event) == event
    for event in (event for event in first.values() if "violation" in event["type"]):
        found[event["subject"]].append((event["type"], event["data"]["rule"]))
    assert found == dict.fromkeys(NAMES, EXPECTED)


@pytest.mark.parametrize("database_url", ["sqlite", "postgresql"] if IS_LONG else ["sqlite"], indirect=True)
def test_kills_and_a_receiver_that_is_away_or_refuses(broker, database_url, tmp_path):
    topic, output, port, rng = broker.new_topic(1), broker.new_topic(), free_port(), random.Random(0)
    destinations = {"output_topic": output, "webhook_url": f"http://127.0.0.1:{port}/hook"}
    with new_server(tmp_path, database=database_url, **destinations | broker.flags(topic)) as server:
        broker.produce(topic, json_lines(CALLS).splitlines())
        for _ in range(8 if IS_LONG else 0):
            time.sleep(rng.uniform(0, 5))
            server.kill()
            server.start()
        wait_for_violations(server, len(CALLS))
        broker.produce(topic, json_lines(LOGINS).splitlines())
        wait_for_violations(server, 0)
        assert server.metric("undelivered_events", destination="webhook") >= 2 * len(CALLS)

        with receiving(port) as receiver:

            def status(_):
                # The receiver has the event, and the service dies before it learns that.
                if len(receiver.requests) == 10:
                    server.kill()
                    return 200
                return 503 if len(receiver.requests) % 40 == 5 else 200

            receiver.status = status
            eventually(lambda: server.process.poll() is not None, "the kill")
            server.start()
            eventually(lambda: server.metric("undelivered_events") == 0, "the backlog to empty")
    assert len({event["id"] for event in receiver.events}) < len(receiver.events)
    check(receiver.events)
    check(json.loads(record.value) for record in broker.records(output))
    assert "Traceback" not in server.output()


def test_two_copies_and_a_broker_that_is_away(broker, postgres, tmp_path):
    output = broker.new_topic()
    with receiving() as receiver, ExitStack() as running:
        settings = {"kafka": broker.address, "output_topic": output, "webhook_url": receiver.url}
        settings["database"] = postgres.new_database()
        killed, other = running.enter_context(together(*(new_server(tmp_path, **settings) for _ in range(2))))
        with stopped(broker):
            killed.http.post("/v1/events", content=json_lines(CALLS)).raise_for_status()
            wait_for_violations(other, len(CALLS))
            other.http.post("/v1/events", content=json_lines(LOGINS)).raise_for_status()
            wait_for_violations(other, 0)
            eventually(lambda: other.metric("undelivered_events", destination="webhook") == 0, "the webhook")
            assert other.metric("undelivered_events", destination="kafka") >= 2 * len(CALLS)
            killed.kill()
        eventually(lambda: other.metric("undelivered_events") == 0, "the backlog to empty")
    check(receiver.events)
    check(json.loads(record.value) for record in broker.records(output))
    assert "Traceback" not in killed.output() + other.output()
