"""A customer who comes back under the same id has a new conversation. A straggler has none."""

import json
import time
from dataclasses import replace
from itertools import chain

import pytest

from offscript.store import schema
from tests.support.rig import on_sqlite
from tests.support.traffic import turn_events

DAY = 86_400


def stored(rig):
    rows = sorted(row for row in rig.rows(schema.conversations) if row.status == "scored")
    return [[turn["role"] for turn in row.assembled["turns"]] for row in rows]


def roles(conversations):
    return [[turn.role for turn in conversation.turns] for conversation in conversations]


@pytest.fixture
def visits(clinic):
    return [replace(conversation, conversation_id="+15550100") for conversation in clinic.healthy[:4]]


def as_turns(visits, **options):
    return [turn_events([visit], start=1_770_000_000 + n * DAY, **options) for n, visit in enumerate(visits)]


def as_calls(visits):
    """Each history has the earlier visits too, as a thread's has."""
    history, logs = [], []
    for number, visit in enumerate(visits):
        logs.append([])
        for turn in visit.turns:
            message = {"role": "user" if turn.role == "user" else "assistant", "content": turn.text}
            if turn.role == "agent":
                call = {
                    "request": {"messages": list(history)},
                    "response": {"choices": [{"message": message}]},
                }
                time = 1_770_000_000 + number * DAY + len(history)
                logs[-1].append({"conversation_id": visit.conversation_id, "timestamp": time, **call})
            history.append(message)
    return logs


def spoken(visits):
    def exchanges(visit):
        asked = [turn for turn in visit.turns if turn.role == "user"]
        answers = [turn for turn in visit.turns if turn.role == "agent"]
        return tuple(turn for pair in zip(asked, answers, strict=False) for turn in pair)

    return [replace(visit, turns=exchanges(visit)) for visit in visits]


@pytest.mark.parametrize("keep_text", [True, False])
@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("form", ["ended", "idle", "whole", "calls"])
def test_each_visit_is_scored_once(new_rig, visits, form, at_once, keep_text):
    visits = spoken(visits) if form == "calls" else visits
    logs = {
        "ended": as_turns(visits),
        "idle": as_turns(visits, end=False),
        "whole": [[visit] for visit in visits],
        "calls": as_calls(visits),
    }[form]
    rig = new_rig(idle_seconds=0, keep_text=keep_text)
    for log in [list(chain(*logs))] if at_once else logs:
        rig.run(log)
    assert (stored(rig), rig.metric("events_late_total")) == (roles(visits), 0)
    for log in logs:
        rig.run(log)
    assert len(rig.rows(schema.scores)) == len(visits)


@on_sqlite
def test_turns_without_times_begin_a_visit_after_the_end(rig, visits):
    for log in as_turns(visits):
        rig.run([{name: value for name, value in event.items() if name != "timestamp"} for event in log])
    assert stored(rig) == roles(visits)


@on_sqlite
def test_a_backlog_gives_the_visits_that_live_traffic_would(new_rig, visits):
    rig, offset = new_rig(idle_seconds=900), 0
    for number, visit in enumerate(visits):
        log = turn_events([visit], start=(at := 1_770_000_000 + 1_000 * number), end=False)
        rig.deliver(0, log, first_offset=offset, at=at)
        offset += len(log)
    for number in range(2):
        rig.deliver(number, [], first_offset=offset, read_until=time.time())
    rig.settle()
    assert stored(rig) == roles(visits)


@on_sqlite
def test_stragglers_stay_late_and_a_greeting_joins_the_visit_that_it_opens(rig, visits):
    (log,) = as_turns(visits[:1])
    rig.run(log[:2] + log[3:])
    end = log[-1]["timestamp"]

    def say(role, text, after):
        rig.run([{"conversation_id": "+15550100", "role": role, "text": text, "timestamp": end + after}])

    rig.run([log[2]])
    say("agent", "A slow reply", 3)
    say("agent", "Welcome back", DAY)
    assert (len(rig.rows(schema.conversations)), rig.metric("events_late_total")) == (1, 3)
    say("user", "Hello again", DAY + 1)
    assert rig.texts("+15550100") == ["Welcome back", "Hello again"]


@on_sqlite
def test_deleting_the_id_deletes_every_visit(rig, visits):
    for log in as_turns(visits):
        rig.run(log)
    assert rig.http.delete("/v1/conversations/+15550100").json()["deleted"] == len(visits)


@pytest.mark.parametrize("batch", [1, 50])
def test_a_call_log_is_stored_in_proportion_to_its_speech(rig, visits, batch):
    talk = [
        replace(turn, text=f"{n} {'word ' * 50}") for n in range(50) for turn in spoken(visits)[0].turns[:2]
    ]
    (calls,) = as_calls([replace(visits[0], turns=tuple(talk))])
    for start in range(0, len(calls), batch):
        rig.post(calls[start : start + batch])
    size = sum(len(json.dumps(row.body)) for row in rig.rows(schema.events))
    assert size < 3 * sum(len(turn.text) for turn in talk)
    assert rig.texts("+15550100") == [turn.text for turn in talk]
