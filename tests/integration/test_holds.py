"""A conversation with rejected records waits, visibly, until they are mended."""

from dataclasses import replace

import pytest

from offscript.store import schema
from offscript_consumers.records import Position, Record
from tests.support.traffic import encoded, renamed, turn_events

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
