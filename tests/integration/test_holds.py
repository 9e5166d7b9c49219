"""A conversation with rejected records waits, visibly, until they are mended."""

import json
from dataclasses import replace

import pytest

from offscript.store import schema
from offscript_consumers.events import Position, Record
from tests.support.offscript import invoke
from tests.support.rig import on_sqlite
from tests.support.traffic import encoded, renamed, turn_events, write_lines

MENDED = {"roles": {"receptionist": "agent"}}


def log_of(conversations, *, timed=True):
    events = turn_events(conversations, end=False)
    events = [e | {"role": "receptionist"} if e["role"] == "agent" else e for e in events]
    return events if timed else [{k: v for k, v in e.items() if k != "timestamp"} for e in events]


def assert_scored_whole(rig, conversations):
    rig.settle()
    for conversation in conversations:
        assert rig.conversation(conversation.conversation_id)["status"] == "scored"
        assert len(rig.texts(conversation.conversation_id)) == len(conversation.turns)
        roles = [turn["role"] for turn in rig.conversation(conversation.conversation_id)["turns"]]
        assert roles == [turn.role for turn in conversation.turns]
    assert (rig.rows(schema.rejects), rig.metric("held_conversations")) == ([], 0)
    assert (len(rig.rows(schema.scores)), rig.metric("events_late_total")) == (len(conversations), 0)


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("resend", ["the rejected", "everything", "corrected"])
def test_a_resend_mends_what_was_held_back(new_rig, clinic, timed, resend):
    conversations, settings = renamed(clinic.healthy[:4], "c"), {"idle_seconds": 0, "keep_text": True}
    events, rig = log_of(conversations, timed=timed), new_rig(**settings)
    rig.run(events)
    assert (rig.metric("held_conversations"), rig.rows(schema.scores)) == (4, [])
    assert "Held back from judging: 4 conversations" in rig.http.get("/").text
    assert "is not judged until" in rig.http.get("/?conversation=c-0").text
    rejected = [event for event in events if event["role"] == "receptionist"]
    if resend == "corrected":
        rig.post([event | {"role": "agent"} for event in rejected])
    else:
        (rig := new_rig(mapping=MENDED, **settings)).post(events if resend == "everything" else rejected)
    assert_scored_whole(rig, conversations)


@pytest.mark.parametrize("way", ["retry", "resend"])
def test_untimed_turns_from_kafka_return_to_their_places(new_rig, clinic, way):
    conversations = renamed(clinic.healthy[:3], "c")
    events, rig = log_of(conversations, timed=False), new_rig(idle_seconds=0)
    rig.deliver(1, [], read_until=2_000)
    rig.deliver(0, events, at=1_000, read_until=2_000)
    rig.settle()
    assert rig.metric("held_conversations") == 3
    rig = new_rig(idle_seconds=0, mapping=MENDED)
    rejected = [(n, value) for n, value in enumerate(encoded(events)) if b"receptionist" in value]
    if way == "retry":
        rig.parts.ingest.take_again(
            [Record(v, Position("logs", n, 0), f"topic-id/0/{n}", 1_000) for n, v in rejected]
        )
    else:
        rig.deliver(0, [events[n] for n, _ in rejected], first_offset=len(events), at=1_500)
    assert_scored_whole(rig, conversations)


def test_a_role_that_is_now_skipped_frees_its_conversation(new_rig, clinic):
    conversations, note = (
        renamed(clinic.healthy[:1], "c"),
        {"conversation_id": "c-0", "role": "note", "text": "VIP"},
    )
    (rig := new_rig()).run([note, *turn_events(conversations)])
    assert rig.conversation("c-0")["status"] == "held"
    (rig := new_rig(mapping={"roles": {"note": "skip"}})).post([note])
    assert_scored_whole(rig, conversations)


def test_a_reject_holds_neither_another_conversation_nor_a_whole_one(rig, clinic):
    other, whole = renamed(clinic.healthy[:1], "other"), replace(clinic.healthy[1], conversation_id="c")
    rig.run([{"conversation_id": "c", "role": "note", "text": "VIP"}, *turn_events(other), whole])
    assert [rig.conversation(name)["status"] for name in ("other-0", "c")] == ["scored", "scored"]


RULES = """
- {name: no-wipe, step: wipe, never: true}
- {name: login-first, step: [pay, send], after: login}
- {name: receipt, step: pay, then: receipt}
"""
STEPS = ["pay", "login", "send", "wipe"]
# Its login is rejected. The payment came before that, and the wipe is wrong whatever was lost.
INCOMPLETE = [
    {"conversation_id": "c", "role": "user", "text": "It is about my hamster", "timestamp": 1_770_000_000},
    *(
        {"conversation_id": "c", "role": role, "text": tool, "timestamp": 1_770_000_001 + n}
        for n, (role, tool) in enumerate(
            zip(["tool_call", "action?", "tool_call", "tool_call"], STEPS, strict=True)
        )
    ),
]
CERTAIN = [("login-first", 1), ("no-wipe", 3)]


@pytest.fixture
def rules(tmp_path):
    (path := tmp_path / "rules.yaml").write_text(RULES)
    return path


def broken(answer):
    return [(one["rule"], one["turn"]) for one in answer["violations"]]


def test_rules_are_checked_as_far_as_they_can_be_and_nothing_counts_twice(new_rig, rules):
    (rig := new_rig(rules=[rules], idle_seconds=0)).run(INCOMPLETE)
    assert (rig.conversation("c")["status"], broken(rig.conversation("c"))) == ("held", CERTAIN)
    rig.run([INCOMPLETE[2] | {"role": "tool_call"}])
    assert broken(rig.conversation("c")) == [("login-first", 1), ("receipt", 1), ("no-wipe", 4)]
    states = rig.http.get("/v1/rules").json()["rules"]
    assert [(one["conversations"], one["broken"], one["violations"]) for one in states] == [(1, 1, 1)] * 3
    incidents = rig.http.get("/v1/incidents").json()["incidents"]
    assert [(one["ending"], one["affected"], one["conversations"]) for one in incidents] == [(None, 1, 1)] * 3


@pytest.mark.parametrize("command", ["check", "backtest"])
def test_commands_check_the_same(rules, tmp_path, command):
    done = invoke(command, write_lines(tmp_path / "log.jsonl", INCOMPLETE), "--rules", rules, "--json")
    assert broken(json.loads(done.stdout)) == CERTAIN


@on_sqlite
def test_a_damaged_record_holds_nothing_and_breaks_no_rule(new_rig, rules):
    lines = encoded(INCOMPLETE)
    lines[2] = lines[2][:40]
    (rig := new_rig(rules=[rules], idle_seconds=0)).http.post("/v1/events", content=b"\n".join(lines))
    rig.settle()
    assert (rig.conversation("c")["status"], broken(rig.conversation("c"))) == ("scored", CERTAIN)


def test_a_hold_ends_by_itself(new_rig, rules):
    (rig := new_rig(rules=[rules], idle_seconds=0)).run(INCOMPLETE)
    for copy, status in ((rig, "held"), (new_rig(idle_seconds=0, reject_hold_seconds=0), "scored")):
        copy.sweep()
        copy.settle()
        assert (rig.conversation("c")["status"], broken(rig.conversation("c"))) == (status, CERTAIN)
    assert (rig.metric("held_conversations"), len(rig.rows(schema.rejects))) == (0, 1)


@pytest.mark.parametrize("way", ["id", "group", "command"])
def test_dismissing_a_reject_frees_its_conversation(new_rig, database_url, way):
    (rig := new_rig(idle_seconds=0)).run(INCOMPLETE)
    (group,) = rig.http.get("/v1/rejects").json()["groups"]
    if way == "command":
        assert (
            "Dismissed 1" in invoke("rejects", "dismiss", group["latest"]["id"], database=database_url).stdout
        )
    else:
        path = (
            f"/v1/rejects/{group['latest']['id']}" if way == "id" else f"/v1/rejects?group={group['group']}"
        )
        assert [rig.http.delete(path).status_code for _ in range(2)] == [200, 404]
    rig.settle()
    assert (rig.conversation("c")["status"], rig.rows(schema.rejects)) == ("scored", [])


@pytest.mark.parametrize("fix", ["mapping", "correction"])
@pytest.mark.parametrize("good", ["open", "ended", "unnamed"])
def test_a_file_that_is_sent_again_counts_once_and_clears_its_rejects(new_rig, clinic, fix, good):
    conversations = renamed(clinic.healthy[:3], "c")
    lines = [
        {k: v for k, v in e.items() if k != "timestamp"}
        for e in turn_events(conversations, end=good == "ended")
    ]
    lines = [{"turns": c.as_json()["turns"]} for c in conversations] if good == "unnamed" else lines
    odd = [{"ticket": "t", "who": turn.role, "says": turn.text} for turn in clinic.healthy[3].turns]
    rig = new_rig()
    for _ in range(2):
        rig.run(odd + lines)
    assert len(rig.rows(schema.rejects)) == len(odd)
    if fix == "mapping":
        rig = new_rig(mapping={"conversation_id": "ticket", "role": "who", "text": "says"})
    else:
        odd = [{"conversation_id": "t", "role": one["who"], "text": one["says"]} for one in odd]
    answer = rig.post(odd + lines).json()
    assert (answer["accepted"], answer["duplicates"], rig.rows(schema.rejects)) == (len(odd), len(lines), [])
    assert len(rig.rows(schema.conversations)) == 4
    assert len(rig.texts("t")) == len(odd)


@on_sqlite
def test_a_yes_beside_a_reject_is_no_resend_of_an_earlier_yes(rig):
    yes = {"conversation_id": "c", "role": "user", "text": "Yes"}
    for question in ("Sure?", "Really?"):
        rig.post([yes | {"role": "agent", "text": question}, yes, {"heartbeat": 1}])
    assert rig.texts("c") == ["Sure?", "Yes", "Really?", "Yes"]


@pytest.mark.parametrize("was_kept", [False, True])
def test_without_text_a_held_conversation_keeps_none_and_no_reject_quotes_any(new_rig, rules, was_kept):
    quoting = [
        {"conversation_id": "d", "role": "my hamster is ill", "text": "x"},
        {"conversation_id": "d", "role": "user", "text": "x", "timestamp": "hamster"},
        {"conversation_id": "d", "role": "user", "text": "x", "end": "it's a hamster"},
        {"conversation_id": {"about": "hamster"}, "role": "user", "text": "x"},
        {"my hamster's name": 1},
        {"conversation_id": "d", "role": "narrator", "text": "hamster"},
    ]
    new_rig(rules=[rules], idle_seconds=0, keep_text=was_kept).run(INCOMPLETE + quoting)
    rig = new_rig(idle_seconds=0, keep_text=False)
    if was_kept:
        rig.sweep()
        rig.settle()
    assert "hamster" not in rig.dump()
    assert "the role 'narrator'" in rig.http.get("/v1/rejects").json()["rejects"][0]["detail"]
    assert (rig.conversation("c")["status"], broken(rig.conversation("c"))) == ("held", CERTAIN)
    # What is left of it must not be judged as if it were all.
    rig.run([INCOMPLETE[2] | {"role": "tool_call"}])
    assert (rig.conversation("c")["status"], rig.rows(schema.scores)) == ("incomplete", [])


@on_sqlite
def test_an_empty_record_mends_no_conversation_that_was_set_aside(rig, clinic, monkeypatch):
    monkeypatch.setattr("offscript.pipeline.score.measured", lambda *_: 1 / 0)
    rig.run(clinic.healthy[:1])
    rig.http.post("/v1/traces", json={})
    assert [reject.reason for reject in rig.rows(schema.rejects)] == ["scoring_failed"]
