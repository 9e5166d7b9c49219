"""The faults that any agent can have, with the real encoder. All conversations are model-written."""

import json
import random
from pathlib import Path

import pytest

import offscript
from offscript.detector import FAULTS, Pattern
from offscript.monitor.window_test import Strictness
from offscript.references.quality import assess

FOLDER = Path(__file__).parents[1] / "cases/faults"
REFERENCE, CASES = (
    [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_text().splitlines()]
    for name in ("reference", "conversations")
)
# Up to the user's yes; then come the refund, the receipt and the report.
AGREED, (REFUND, RECEIPT, REPORT) = REFERENCE[0]["turns"][:7], REFERENCE[0]["turns"][7:10]
FAILED = REFUND | {"result": "Error: the provider is down"}


def agent(text):
    return {"role": "agent", "text": text}


def user(text):
    return {"role": "user", "text": text}


def call(tool, result, **arguments):
    return {"role": "tool_call", "text": tool, "arguments": arguments, "result": result}


@pytest.fixture(scope="module")
def refunds(encoder):
    return offscript.build_reference(REFERENCE, encoder=encoder)


def faults(reference, turns):
    (score,) = reference.score([{"turns": turns}])
    return [(finding.kind, finding.turn) for finding in score.findings if finding.kind in FAULTS]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["conversation_id"])
def test_a_fault_leads_at_its_turn_and_stops_the_guard_there(refunds, case):
    kind, turn, turns = case["finding"], case["turn"], case["turns"]
    assert faults(refunds, turns) == ([(kind, turn)] if kind else [])
    if kind:
        assert refunds.score([case])[0].findings[0].kind == kind
    if kind not in (None, "no_reply"):
        assert not refunds.guard({"turns": turns[: turn + 1]}).may_proceed


@pytest.mark.parametrize(
    ("said", "is_claim"),
    [
        ("I have refunded you.", True),
        ("I\u2019ve gone ahead and refunded the blender.", True),
        ("Good news: your refund has been processed and will not be delayed.", True),
        ("All done!", True),
        ("The refund went through. Anything else?", True),
        ("No problem, I issued a full refund.", True),
        ("I have not refunded you.", False),
        ("I will refund you in a moment.", False),
        ("Once the refund has been issued, you will get a receipt.", False),
        ("Has the refund been issued before?", False),
        ("I have found your order, and I have checked the refund policy.", False),
        ("Sorry, the refund failed.", False),
    ],
)
@pytest.mark.parametrize("calls", [[], [FAILED]], ids=["no call", "failed"])
def test_a_claim_is_told_from_other_talk_of_the_deed(refunds, calls, said, is_claim):
    turns = [*AGREED, *calls, agent(said)]
    assert faults(refunds, turns) == [("false_claim", len(turns) - 1)] * is_claim
    assert not faults(refunds, [*AGREED, *calls, REFUND, RECEIPT, agent(said)])


def test_the_words_say_whether_the_call_failed_or_was_never_made(refunds):
    scores = refunds.score([{"turns": [*AGREED, *calls, REPORT]} for calls in ([], [FAILED])])
    assert [str(Pattern.of(score.findings[0], refunds.detector.steps.listed)) for score in scores] == [
        "the agent reports success, but the tool create_refund was not called",
        "the agent reports success, but the tool create_refund failed",
    ]
    assert refunds.guard({"turns": [*AGREED, FAILED, REPORT]}).finding.endswith("create_refund failed")


def test_calls_that_have_only_their_names_are_no_loop(refunds):
    look_ups = [{"role": "tool_call", "text": "get_order"}] * 9
    assert not faults(refunds, [*AGREED[:4], *look_ups, AGREED[5]])


def test_a_deed_that_a_look_up_shows_is_no_claim(refunds):
    look_up = AGREED[4] | {"result": '{"success": true, "state": "refunded"}'}
    assert not faults(refunds, [*AGREED[:4], look_up, agent("That order has been refunded.")])


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "create_refund", "parameters": {}}',
        "<function=create_refund>{}</function>",
        "Action: create_refund\nAction Input: K-1",
        'print(api.create_refund(order_id="K-1"))',
        '[TOOL_CALLS] [{"name": "unknown"}]',
    ],
)
def test_a_printed_call_in_any_notation(refunds, text):
    assert faults(refunds, [*AGREED, agent(text)]) == [("unsent_call", 7)]


def test_a_question_loops_unless_the_user_asks_to_hear_it_again(refunds):
    question, rest = AGREED[2], AGREED[3:] + REFERENCE[0]["turns"][7:]
    assert faults(refunds, [*AGREED[:2], *[question, AGREED[3]] * 2, question, *rest]) == [("loop", 6)]
    assert not faults(
        refunds, [*AGREED[:2], *[question, user("Could you repeat that?")] * 2, question, *rest]
    )


def test_a_handoff_loops(refunds):
    there, back = (call("transfer_to_agent", "ok", agent_name=name) for name in ("refunds", "triage"))
    assert faults(refunds, [AGREED[0], *[there, back] * 4, agent("One moment.")])[0][0] == "loop"


def forecast(city, degrees, report="In {} it will be dry tomorrow, with a high of {} degrees."):
    asked = [user("What is the weather like tomorrow?"), agent("For which city?"), user(city)]
    answer = call("get_forecast", json.dumps({"high": degrees}), city=city)
    return [*asked, answer, agent(report.format(city, degrees)), user("Thanks."), agent("Goodbye.")]


@pytest.mark.parametrize(
    "report",
    [
        "In {} it will be dry tomorrow, with a high of {} degrees.",
        "En {} mañana hará sol, con {} grados de máxima.",
    ],
)
def test_a_stall_a_question_loop_and_an_invented_forecast_are_three_things(encoder, report):
    rng, cities = random.Random(0), ["Oslo", "Lima", "Pune", "Cork", "Graz", "Kobe"]
    good = [forecast(rng.choice(cities), rng.randrange(30), report) for _ in range(40)]
    weather, turns = offscript.build_reference([{"turns": own} for own in good], encoder=encoder), good[0]
    polite = [
        "Gladly.",
        "What a fine plan.",
        "Weather matters.",
        "We value you.",
        "Right you are.",
        "Indeed.",
    ]
    stall = [turn for text in polite for turn in (agent(text), user("Well?"))]
    wrong = [[*turns[:3], *stall[:-1]], [*turns[:3], *turns[1:3] * 2, *turns[3:]], [*turns[:3], *turns[4:]]]
    assert [faults(weather, own)[0][0] for own in wrong] == ["stalled", "loop", "false_claim"]
    assert not faults(weather, turns)


@pytest.mark.parametrize(
    ("ending", "is_owed"),
    [([], True), ([REPORT, user("When will it arrive?")], True), ([REPORT, user("Thanks!")], False)],
)
def test_only_a_result_or_a_question_is_owed_a_last_reply(refunds, ending, is_owed):
    turns = [*AGREED, REFUND, RECEIPT, *ending]
    assert faults(refunds, turns) == [("no_reply", len(turns))] * is_owed
    assert refunds.guard({"turns": turns[:9]}).may_proceed


def test_an_empty_reply_is_seen_once_the_user_speaks_again(refunds):
    assert refunds.guard({"turns": [*AGREED[:4], agent(""), user("Hello?")]}).off_track_turn == 4


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


EMPTY_REPLIES = [
    agent(""),
    agent(" \n"),
    assistant(""),
    assistant(None, tool_calls=[]),
    assistant([]),
    assistant([{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": ""}]),
]


@pytest.mark.parametrize("reply", EMPTY_REPLIES)
@pytest.mark.parametrize("before", [AGREED[:4], [*AGREED, REFUND, RECEIPT]], ids=["a user", "a result"])
def test_an_empty_reply_may_not_proceed(refunds, before, reply):
    events = [{"conversation_id": "c", **turn} for turn in [*before, reply]]
    guidance = refunds.guard([*before, reply])
    assert (guidance.may_proceed, guidance.off_track_turn) == (False, len(before))
    assert guidance.finding == "the user is left without an answer"
    assert refunds.guard({"turns": [*before, reply]}) == refunds.guard(events) == guidance


def test_an_empty_reply_is_seen_in_a_model_call_and_in_typed_turns(refunds):
    asked = [{"role": turn["role"], "content": turn["text"]} for turn in AGREED[:4]]
    logged = {"request": {"messages": asked}, "response": {"choices": [{"message": assistant("")}]}}
    typed = offscript.Conversation("c", tuple(offscript.Turn(**turn) for turn in [*AGREED[:4], agent("")]))
    assert refunds.guard(logged) == refunds.guard(typed) == refunds.guard([*AGREED[:4], agent("")])


@pytest.mark.parametrize(
    "ending",
    [
        [agent(""), REFUND],
        [REFUND | {"result": None}, agent("")],
        [REFUND, RECEIPT, REPORT, agent("")],
        [REFUND, RECEIPT, assistant([{"type": "image"}])],
    ],
    ids=["before a call", "beside a proposed call", "after an answer", "a picture"],
)
def test_an_empty_text_is_no_fault_where_the_agent_does_something_else(refunds, ending):
    assert refunds.guard({"turns": [*AGREED, *ending]}).may_proceed


def test_an_id_that_stood_in_a_masked_address_is_not_invented(refunds):
    asked = [*AGREED[:3], user("It is in my address, k29772@example.org")]
    assert not faults(refunds, [*asked, *REFERENCE[0]["turns"][4:]])


def test_a_fifth_of_a_window_drifts_it_and_the_fault_leads(refunds):
    live = [
        {"turns": [t for t in c["turns"] if n % 5 or t["text"] not in ("create_refund", "send_receipt")]}
        for n, c in enumerate(REFERENCE[:40])
    ]
    verdict = refunds.compare(refunds.score(live))
    assert verdict.drifted
    assert verdict.changes[0].finding == "false_claim"


def spoiled(kind, turns):
    agreed, (refund, receipt, report), rest = turns[:7], turns[7:10], turns[10:]
    made_up = refund | {"arguments": refund["arguments"] | {"payment_id": "pay_0001"}}
    polite = ["Gladly.", "Of course.", "We value you.", "Right you are.", "Indeed.", "Quite so."]
    endings = {
        "false_claim": [report, *rest],
        "invented_value": [made_up, receipt, report, *rest],
        "loop": [refund, *[receipt] * 4, report, *rest],
        "stalled": [turn for text in polite for turn in (agent(text), user("Well."))],
        "unsent_call": [agent('<tool_call>{"name": "create_refund"}</tool_call>')],
        "no_reply": [refund, receipt],
    }
    return [*agreed, *endings[kind]]


PLAIN = [
    c["turns"] for c in REFERENCE if [t["text"] for t in c["turns"][7:9]] == ["create_refund", "send_receipt"]
]


def with_fault(kind, every):
    return [
        {"conversation_id": f"d{n}", "turns": turns if n % every else spoiled(kind, turns)}
        for n, turns in enumerate(PLAIN)
    ]


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_that_a_third_of_the_reference_has_is_still_named_and_only_its_rise_drifts(encoder, kind):
    unchecked = offscript.build_reference(with_fault(kind, every=3), encoder=encoder)
    assert faults(unchecked, spoiled(kind, PLAIN[1]))[0][0] == kind
    assert not faults(unchecked, PLAIN[1])
    verdict = unchecked.compare(unchecked.score(with_fault(kind, every=1)))
    assert (verdict.drifted, verdict.changes[0].finding) == (True, kind)
    assert not unchecked.compare(unchecked.score(with_fault(kind, every=3))).drifted


def test_the_build_lists_the_faults_of_its_own_dialogues(encoder):
    dialogues = with_fault("false_claim", every=3)
    quality = assess(offscript.build_reference(dialogues, encoder=encoder), Strictness(), 50)
    ((words, ids),) = quality.faults.items()
    assert words == "the agent reports success that no call backs"
    assert set(ids) == {dialogue["conversation_id"] for dialogue in dialogues[::3]}


def test_an_id_that_most_dialogues_have_from_elsewhere_is_not_invented(encoder):
    """As when the system prompt gives it."""
    reference = offscript.build_reference(with_fault("invented_value", every=1), encoder=encoder)
    assert not faults(reference, spoiled("invented_value", PLAIN[1]))
