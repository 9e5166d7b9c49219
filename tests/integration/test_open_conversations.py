"""Rules on conversations that are still open, and the events that tell of them."""

import random
import time
from collections import Counter
from datetime import datetime

import pytest
from sqlalchemy import event as sql_event

import offscript
from offscript.pipeline import publish, watch
from offscript.store import positions, schema
from offscript.store.database import CONVERSATIONS
from offscript_consumers.errors import Unavailable
from tests.integration.test_faults import AGREED, REFERENCE, REPORT
from tests.support.receiver import receiving
from tests.support.rig import Rig, on_sqlite
from tests.unit.test_formats import span

RULES = """
- {name: pending-only, step: cancel, same: id, only_if: last.get.status == "pending"}
- {name: once, step: cancel, at_most: 1, same: id}
- {name: log-in, step: cancel, after: login}
- {name: receipt, step: cancel, then: mail}
- {name: rarely, step: escalate, never: true, tolerate: 0.1}
"""
START = time.time() - 10_000


def call(tool, result="ok", **arguments):
    return {"role": "tool_call", "text": tool, "arguments": arguments, "result": result}


HELLO, LOGIN, CANCEL = {"role": "user", "text": "Hello"}, call("login"), call("cancel", id="A")
PENDING, SHIPPED = (call("get", f'{{"status": "{status}"}}', id="A") for status in ("pending", "shipped"))


class Live(Rig):
    """Seconds count from START, on the broker's clock."""

    def __init__(self, **settings):
        super().__init__(**{"grace_seconds": 5, **settings})
        self.offsets = Counter()

    def send(self, second, turns, name="c", partition=0, **fields):
        """`turns` are by their place in the conversation."""
        place = {"conversation_id": name, **fields}
        records = [turn | place | {"timestamp": START - 100 + n} for n, turn in turns.items()]
        self.deliver(partition, records, first_offset=self.offsets[partition], at=START + second)
        self.offsets[partition] += len(records)

    def reach(self, second, partitions=(0, 1)):
        for number in partitions:
            self.deliver(number, [], first_offset=self.offsets[number], read_until=START + second)
        self.step("watch", "score", "announce", *self.parts.settings.destinations)

    def violations(self):
        found = self.http.get("/v1/violations?limit=1000").json()["violations"]
        return sorted((one["conversation_id"], one["rule"], one["turn"]) for one in found)


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture
def new_live(database_url, receiver, tmp_path):
    (rules := tmp_path / "rules.yml").write_text(RULES)
    shared = {"database": database_url, "rules": [rules], "webhook_url": receiver.url}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(publish, "LONGEST_PAUSE_SECONDS", 0)
        yield lambda **settings: Live(**shared | settings)


@pytest.fixture
def live(new_live):
    with new_live() as rig:
        yield rig


def told(receiver, kind="violation"):
    return [event["data"] for event in receiver.events if event["type"] == f"offscript.{kind}"]


def test_a_violation_is_stored_counted_and_published_once_every_partition_has_passed_its_grace(
    live, receiver
):
    live.send(0, dict(enumerate([HELLO, LOGIN, SHIPPED, CANCEL])), metadata={"mail": "ana@example.org"})
    live.reach(4)
    live.reach(9, partitions=[0])
    assert not live.violations()
    live.reach(6)
    assert live.violations() == [("c", "pending-only", 3)]
    assert live.metric("rule_alerting", rule="pending-only") == 1
    assert live.conversation("c")["status"] == "open"
    violation, opened = receiver.events
    assert violation["data"]["description"].endswith('and it was "shipped"')
    assert violation["data"]["metadata"] == {"mail": "[email]"}
    assert datetime.fromisoformat(violation["time"]).timestamp() == pytest.approx(START - 97, abs=0.01)
    assert opened["data"] == live.http.get(f"/v1/incidents/{opened['data']['id']}").json()

    listed = f"/v1/incidents/{opened['data']['id']}/conversations"
    assert [one["conversation_id"] for one in live.http.get(listed).json()["conversations"]] == ["c"]
    assert "shipped" in live.http.get(violation["data"]["page_url"]).text
    assert "conversation=c" in live.http.get(f"/?incident={opened['data']['id']}").text

    assert live.post([violation]).json()["rejected"] == 0
    assert len(live.rows(schema.conversations)) == 1

    live.reach(1_000)
    assert [data["rule"] for data in told(receiver)] == ["pending-only", "receipt"]
    assert live.metric("rule_violations_total", rule="pending-only") == 1
    # The wait for the conversation's end is no delay.
    assert live.metric("event_delay_seconds_sum") == pytest.approx(2 * (time.time() - START) - 895, abs=400)
    assert live.metric("rule_conversations", rule="pending-only") == 1


@on_sqlite
def test_a_turn_that_was_overtaken_within_the_grace_gives_no_violation(live, receiver):
    live.send(0, {0: HELLO, 1: LOGIN, 2: PENDING, 3: CANCEL})
    live.send(4, {5: call("cancel", id="B")})
    live.reach(6)
    live.send(8, {4: PENDING | {"arguments": {"id": "B"}}}, partition=1)
    live.reach(20)
    assert not receiver.requests


def test_a_later_turn_withdraws_what_it_clears_and_moves_the_rest(live, receiver):
    live.send(0, {0: HELLO, 2: SHIPPED, 3: CANCEL})
    live.reach(6)
    live.send(30, {1: LOGIN}, partition=1)
    live.reach(36)
    live.parts.judge.settle()
    live.reach(37)
    assert live.violations() == [("c", "pending-only", 3)]
    assert told(receiver, "violation.withdrawn") == [
        data for data in told(receiver) if data["rule"] == "log-in"
    ]
    assert len(told(receiver)) == 2
    assert [data["rule"] for data in told(receiver, "incident.resolved")] == ["log-in"]


@on_sqlite
def test_a_tolerated_rate_counts_conversations_as_they_end(live, receiver):
    for n in range(200):
        live.send(0, {0: HELLO, 1: call("escalate") if n % 12 == 0 else LOGIN}, f"c{n}")
    for second in (6, 1_000):
        live.reach(second)
        assert len(told(receiver)) == live.metric("rule_violations_total", rule="rarely") == 17
        assert not told(receiver, "incident.opened")
    assert live.metric("rule_broken_share", rule="rarely") == 17 / 200


@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_delivery_ends_as_check_does(new_live, receiver, tmp_path, seed):
    rng = random.Random(seed)
    moves = [LOGIN, PENDING, SHIPPED, CANCEL, CANCEL, call("cancel", "Error", id="A"), call("mail")]
    log = {f"c{n}": [HELLO, *rng.choices(moves, k=6)] for n in range(12)}
    turns = [(name, place, turn) for name, own in log.items() for place, turn in enumerate(own)]
    deliveries = rng.sample(turns + rng.sample(turns, 10), len(turns) + 10)
    offsets = Counter()
    for part in range(2):
        # Each part is another process.
        with new_live() as live:
            live.offsets = offsets
            for second, (name, place, turn) in list(enumerate(deliveries))[part * 47 : part * 47 + 47]:
                live.send(second, {place: turn}, name, rng.randrange(2))
                if second % 4 == 0:
                    live.reach(second)
            live.reach(second + 1_000 * part)
            stored = live.violations()
    whole = [{"conversation_id": name, "turns": own} for name, own in log.items()]
    found = offscript.load_rules(tmp_path / "rules.yml").check(whole)
    assert stored == sorted((one.conversation_id, one.rule, one.turn) for one in found)
    standing = {}
    for event in (event for event in receiver.events if "violation" in event["type"]):
        data, is_withdrawn = event["data"], event["type"].endswith("withdrawn")
        assert bool(standing.pop(data["violation_id"], None)) == is_withdrawn
        standing |= {} if is_withdrawn else {data["violation_id"]: (data["conversation_id"], data["rule"])}
    assert told(receiver, "violation.withdrawn")
    assert sorted(standing.values()) == [one[:2] for one in stored]


@on_sqlite
def test_turns_that_concern_no_rule_and_silence_read_no_conversation(live):
    live.send(0, dict(enumerate([HELLO, LOGIN, PENDING, CANCEL])))
    live.reach(6)
    live.send(7, {4: HELLO, 5: PENDING})
    statements = []
    sql_event.listen(live.parts.database._engine, "before_cursor_execute", lambda *a: statements.append(a[2]))
    live.reach(60)
    assert statements
    assert not [statement for statement in statements if "FROM events" in statement]


def test_a_refused_event_holds_up_its_own_conversation_alone_and_keeps_its_id(live, receiver, monkeypatch):
    monkeypatch.setattr(publish, "LONGEST_PAUSE_SECONDS", 30)
    receiver.status = lambda event: 500 if event["subject"] == "a" else 200
    for name in "ab":
        live.send(0, {0: HELLO, 1: CANCEL}, name)
    live.reach(6)
    while len(told(receiver)) < 2:
        live.step("webhook")
    assert {data["conversation_id"] for data in told(receiver)} == {"b"}
    assert live.metric("undelivered_events", destination="webhook") == 2
    assert live.http.get("/readyz").status_code == 200
    receiver.status = lambda _: 200
    while len(told(receiver)) < 4:
        live.step("webhook")
    assert receiver.events[-2]["id"] == receiver.requests[0][0]["webhook-id"]


@on_sqlite
def test_waiting_events_are_bounded_and_obey_deletion_and_keep_text(new_live, receiver):
    with new_live(max_undelivered_events=1_000) as live:
        for name in "abc":
            live.send(0, dict(enumerate([HELLO, LOGIN, SHIPPED, CANCEL])), name, metadata={"plan": "gold"})
        for number in (0, 1):
            live.deliver(number, [], first_offset=live.offsets[number], read_until=START + 6)
        live.step("watch")
        live.http.delete("/v1/conversations/c")
    with new_live(max_undelivered_events=1, keep_text=False) as live:
        live.sweep()
        live.step("webhook")
        assert live.metric("events_dropped_total", destination="webhook") == 1
    ((_, body),) = receiver.requests
    assert told(receiver)[0]["conversation_id"] == "b"
    assert b"shipped" not in body
    assert b"gold" not in body


@on_sqlite
def test_a_destination_that_is_set_later_gets_no_history(new_live, receiver):
    with new_live(webhook_url=None) as live:
        live.send(0, {0: HELLO, 1: CANCEL})
        live.reach(6)
        assert live.violations()
    with new_live() as live:
        live.step("watch", "announce", "webhook")
    assert not receiver.requests


@on_sqlite
def test_a_plain_finding_is_published_once_while_open_or_else_at_the_end(
    new_live, receiver, encoder, tmp_path
):
    offscript.save_reference(offscript.build_reference(REFERENCE, encoder=encoder), file := tmp_path / "ref")
    with new_live(rules=[], reference=[file], publish_findings=True) as live:
        live.send(0, dict(enumerate([*AGREED, REPORT])))
        live.reach(6)
        assert [(data["kind"], data["turn"]) for data in told(receiver, "finding")] == [("false_claim", 7)]
        live.post([{"conversation_id": "whole", "turns": [*AGREED, REPORT]}])
        live.reach(1_000)
        assert live.conversation("c")["status"] == "scored"
    assert [data["conversation_id"] for data in told(receiver, "finding")] == ["c", "whole"]


@on_sqlite
def test_the_grace_stands_still_while_the_broker_is_away(live, receiver):
    live.send(0, {0: HELLO, 2: PENDING, 3: CANCEL})
    with live.parts.database.write(CONVERSATIONS) as connection:
        positions.add_outage(connection, "watermark", START + 1, START + 60)
    live.reach(61)
    live.send(62, {1: LOGIN}, partition=1)
    live.reach(70)
    assert not receiver.requests


@on_sqlite
def test_outages_of_the_database_do_not_end_the_watch(live, monkeypatch):
    def away(*_):
        raise Unavailable("The database is away.")

    live.send(0, {0: HELLO, 1: PENDING, 2: CANCEL})
    with monkeypatch.context() as patch:
        patch.setattr(watch, "loaded", away)
        for _ in range(3):
            with pytest.raises(Unavailable):
                live.reach(6)
            # As if the lease had run out.
            live.parts.scorer.recover()
    live.step("watch")
    assert live.violations() == [("c", "log-in", 2)]


@on_sqlite
def test_spans_are_checked_once_one_of_them_names_the_conversation(live, receiver):
    reply = '[{"role": "assistant", "parts": [{"type": "tool_call", "name": "escalate"}]}]'
    asked = '[{"role": "user", "parts": [{"type": "text", "content": "Hello"}]}]'
    chat = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": asked, "gen_ai.output.messages": reply}
    assert live.deliver(0, [span(chat)], at=START).counts["accepted"] == 1
    live.offsets[0] = 1
    live.reach(6)
    assert not live.violations()
    root = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "c"}
    live.deliver(0, [span(root, time=2)], first_offset=1, at=START + 7)
    live.offsets[0] = 2
    live.reach(13)
    assert [(data["conversation_id"], data["rule"]) for data in told(receiver)] == [("c", "rarely")]


@on_sqlite
def test_a_returning_customer_s_visit_is_watched_and_a_replay_tells_nothing_again(live, receiver):
    visit = dict(enumerate([HELLO, call("escalate")]))
    live.send(0, visit)
    live.reach(1_000)
    live.send(5_000, {5_000 + n: turn for n, turn in visit.items()})
    live.send(5_001, visit)
    live.reach(5_010)
    assert live.conversation("c")["status"] == "open"
    assert len({data["violation_id"] for data in told(receiver)}) == len(told(receiver)) == 2


@on_sqlite
def test_what_was_told_is_withdrawn_once_no_rules_apply(live, receiver):
    live.send(0, {0: HELLO, 1: call("escalate")})
    live.reach(6)
    live.http.post("/v1/rules", content="[]").raise_for_status()
    live.reach(1_000)
    assert not live.violations()
    assert told(receiver, "violation.withdrawn") == told(receiver) != []


@on_sqlite
def test_events_are_masked_even_if_stored_text_is_not(new_live, receiver):
    with new_live(mask_stored_text=False) as live:
        live.send(0, {0: HELLO, 1: LOGIN, 2: call("get", '{"status": "ana@example.org"}', id="A"), 3: CANCEL})
        live.reach(6)
    assert told(receiver)[0]["description"].endswith('"[email]"')


@on_sqlite
def test_an_event_is_not_taken_for_one_that_was_deleted_while_under_way(live, receiver):
    def delete_and_find_another(_):
        receiver.status = lambda _: 200
        live.http.delete("/v1/conversations/a")
        live.post([{"conversation_id": "b", "turns": [HELLO, call("escalate")]}])
        live.step("score")
        return 200

    receiver.status = delete_and_find_another
    live.send(0, {0: HELLO, 1: call("escalate")}, "a")
    live.reach(6)
    assert [data["conversation_id"] for data in told(receiver)] == ["a", "b"]


@on_sqlite
def test_an_event_links_to_its_own_visit_after_the_customer_has_come_back(live, receiver):
    live.send(0, dict(enumerate([HELLO, LOGIN, SHIPPED, CANCEL])))
    live.reach(6)
    live.reach(1_000)
    live.send(5_000, {5_000: {"role": "user", "text": "Back again"}})
    assert live.texts("c") == ["Back again"]
    page = live.http.get("/?" + told(receiver)[0]["page_url"].partition("?")[2]).text
    assert "pending-only" in page
    assert "Back again" not in page
