import json
import random
from collections import defaultdict
from dataclasses import asdict, replace
from statistics import mean

import pytest

import offscript
from offscript.store import schema
from tests.support.rig import on_sqlite
from tests.support.traffic import json_lines

OPENING = [
    {"role": "assistant", "content": "Hello, welcome to Fernhollow Clinic. How can I help you?"},
    {"role": "user", "content": "I'd like to book an appointment."},
    {"role": "assistant", "content": "Certainly. May I have your name?"},
    {"role": "user", "content": "Kwame"},
]
SALES = {
    "role": "assistant",
    "content": "Did you know that our loyalty club offers ten percent off vitamins?",
}


def test_it_names_the_next_step_and_holds_back_a_reply_that_departs(reference):
    so_far = reference.guard(OPENING)
    assert (so_far.off_track, so_far.off_track_turn, so_far.expected_steps) == (False, None, ())
    assert "date of birth" in so_far.next_steps[0].name
    assert not reference.guard(
        [*OPENING, {"role": "assistant", "content": "And your date of birth?"}]
    ).off_track

    forked = reference.guard([*OPENING, SALES])
    assert (forked.turns, forked.off_track_turn, forked.departure_turn) == (5, 4, 4)
    assert forked.expected_steps == so_far.next_steps


def test_every_format_gives_the_same_answer(reference):
    messages = [*OPENING, SALES]
    turns = [{"role": m["role"].replace("assistant", "agent"), "text": m["content"]} for m in messages]
    events = "\n".join(json.dumps({"conversation_id": "c", **turn}) for turn in turns)
    shapes = [
        {"turns": turns, "finished": False},
        offscript.Conversation("c", tuple(offscript.Turn(**turn) for turn in turns)),
        {
            "request": {"messages": [{"role": "system", "content": "Be kind."}, *OPENING]},
            "response": {"choices": [{"message": SALES}]},
        },
        events,
        events.encode("utf-16"),
    ]
    assert [reference.guard(shape) for shape in shapes] == [reference.guard(messages)] * len(shapes)


@pytest.mark.parametrize(("first", "latest"), [([*OPENING, SALES], OPENING), (OPENING, [*OPENING, SALES])])
def test_of_two_visits_under_one_id_the_latest_is_judged(reference, first, latest):
    log = [
        {"conversation_id": "c", "timestamp": 1_770_000_000 + day * 86_400 + second, **message}
        for day, visit in enumerate([first, latest])
        for second, message in enumerate(visit)
    ]
    assert reference.guard(json_lines(log)) == reference.guard(latest) != reference.guard(first)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ([], "one conversation"),
        ({"odd": 1}, "no format"),
        (object(), "not JSON"),
        ([{"turns": OPENING}, {"turns": OPENING[:1]}], "not 2"),
    ],
)
def test_what_is_not_one_conversation_is_explained(given, words, reference):
    with pytest.raises(offscript.OffscriptError, match=words):
        reference.guard(given)


def test_it_never_looks_ahead(reference, clinic):
    for whole in clinic.forked[::8] + clinic.healthy[:5]:
        (score,) = reference.score([whole])
        for length in range(1, len(whole.turns) + 1):
            expected = score.off_track_turn if (score.off_track_turn or 0) < length else None
            assert reference.guard(replace(whole, turns=whole.turns[:length])).off_track_turn == expected


def test_the_caller_chooses_the_false_alarm_rate_for_whole_conversations(reference, clinic):
    def flagged(reference, conversations, rate):
        return mean(reference.guard(c, false_alarm_rate=rate).off_track for c in conversations)

    # The rate holds over references. One of 60 dialogues is off by a tenth either way.
    correct, shares = clinic.reference + clinic.healthy, defaultdict(list)
    for seed in range(8):
        shuffled = random.Random(seed).sample(correct, len(correct))
        own = offscript.build_reference(shuffled[:60])
        for rate in (0.02, 0.1, 0.3):
            shares[rate].append(flagged(own, shuffled[60:], rate))
    for rate, found in shares.items():
        # In standard errors of one reference and its sample, since all eight share their dialogues.
        assert mean(found) == pytest.approx(rate, abs=1.5 * (2 * rate * (1 - rate) / 60) ** 0.5)
    assert flagged(reference, clinic.forked, 0.1) > 0.9


@on_sqlite
def test_the_route_answers_as_the_library_does_and_stores_nothing(
    new_rig, reference, reference_file, returns_file
):
    rig, messages = new_rig(reference=[reference_file, returns_file]), [*OPENING, SALES]
    assert rig.http.post("/v1/guard", json=messages).status_code == 404
    answer = rig.http.post("/v1/guard?workflow=clinic_appointment&false_alarm_rate=0.2", json=messages).json()
    assert answer == json.loads(json.dumps(asdict(reference.guard(messages, false_alarm_rate=0.2))))
    assert rig.rows(schema.events) == []


def responses_call(number, name):
    fields = {
        "call_id": f"call_{number}",
        "name": name,
        "arguments": '{"order": "A1"}',
        "status": "completed",
    }
    return {"type": "function_call", "id": f"fc_{number}", **fields}


def chat_call(number, name):
    call = {"id": f"call_{number}", "index": 0, "function": {"name": name, "arguments": '{"order": "A1"}'}}
    return {"role": "assistant", "content": None, "tool_calls": [call], "index": number}


REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
SPOKEN = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": "commentary"}
SPOKEN |= {"content": [{"type": "output_text", "text": "One moment.", "annotations": []}]}
ITEMS = [SPOKEN, responses_call(1, "get_order")]
ITEMS += [
    {"type": "function_call_output", "call_id": "call_1", "output": "paid"},
    responses_call(2, "refund"),
]
ASKED = {"role": "user", "content": "Refund A1."}
BARE_LISTS = {
    "Responses items": [ASKED, REASONING, *ITEMS],
    "items that open without a role": [REASONING, ASKED, *ITEMS],
    "messages with an index or a status": [
        ASKED | {"index": 0},
        {"role": "assistant", "content": "One moment.", "status": "sent"},
        chat_call(1, "get_order"),
        {"role": "tool", "tool_call_id": "call_1", "content": "paid", "status": "success"},
        chat_call(2, "refund"),
    ],
}


@on_sqlite
@pytest.mark.parametrize("mapping", [{}, {"conversation_id": "context.ticket"}])
def test_a_bare_list_is_one_conversation_whose_last_call_may_proceed_or_not(mapping, new_rig, tmp_path):
    (path := tmp_path / "rules.yaml").write_text("rules: [{name: r, step: refund, after: get_order}]")
    rig, rules = new_rig(reference=[], rules=[path], mapping=mapping), offscript.load_rules(path)
    for name, messages in BARE_LISTS.items():
        failed = json.loads(json.dumps(messages).replace("paid", "Error: no such order"))
        for given, may_proceed in ((messages, True), (failed, False), ([*failed, ASKED, SPOKEN], True)):
            for answer in (asdict(rules.guard(given)), rig.http.post("/v1/guard", json=given).json()):
                assert answer.get("may_proceed") == may_proceed, (name, answer)
                assert answer["turns"] == 4 + len(given) - len(messages), name
