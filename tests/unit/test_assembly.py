"""Call logs repeat, trim and retry. Each test gives the calls, and what was really said."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offscript_consumers.assembly import alignment
from offscript_consumers.events import Position, Record
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.sources.reading import Account, read_conversations
from tests.support.samples import SAMPLES, UNTIMED, expected, script, turns_by_id, values_of


def message(turn):
    role, _, text = turn.partition(":")
    if role == "t":
        return {"role": "assistant", "tool_calls": [{"function": {"name": text}}]}
    return {"role": {"u": "user", "a": "assistant", "s": "system"}[role], "content": text}


def logged(*calls, name="c"):
    """Each call is written "history > reply", with turns apart by " | "."""
    records = []
    for number, call in enumerate(calls):
        history, _, reply = call.partition(" > ")
        request = {"model": "m", "messages": [message(turn) for turn in history.split(" | ") if turn]}
        response = {"object": "chat.completion", "choices": [{"message": message(reply)}]} if reply else None
        records.append(
            {"conversation_id": name, "timestamp": 10 * number, "request": request, "response": response}
        )
    return records


OPENING = (
    "s:Book rooms | u:I need a room > a:Which night?",
    "s:Book rooms | u:I need a room | a:Which night? | u:Monday > a:Booked",
)
TOLD = "u:I need a room | a:Which night? | u:Monday | a:Booked"
CASES = {
    "yes twice, with only the latest message": (
        ["u:Yes > a:Sure?", "u:Yes > a:Sure?", "u:Yes > a:Done"],
        "u:Yes | a:Sure? | u:Yes | a:Sure? | u:Yes | a:Done",
    ),
    "a sliding window": (
        ["u:1 > a:A", "u:1 | a:A | u:2 > a:B", "u:2 | a:B | u:3 > a:C", "a:C | u:4 > a:D"],
        "u:1 | a:A | u:2 | a:B | u:3 | a:C | u:4 | a:D",
    ),
    "a summary before the recent turns": (
        [*OPENING, "u:They want Monday | a:Booked | u:Thanks > a:Bye"],
        TOLD + " | u:Thanks | a:Bye",
    ),
    "a summary in place of all": (
        [*OPENING, "s:Book rooms | u:They booked Monday | u:Thanks > a:Bye"],
        TOLD + " | u:Thanks | a:Bye",
    ),
    "a failed call and its retry": ([OPENING[0], OPENING[1].partition(" > ")[0], OPENING[1]], TOLD),
    "a reply that was generated again": (["s:Book rooms | u:I need a room > a:Oops", *OPENING], TOLD),
    "a lost call": (["u:1 > a:A", "u:1 | a:A | u:2 | a:B | u:3 > a:C"], "u:1 | a:A | u:2 | a:B | u:3 | a:C"),
    "tool calls left out of later histories": (
        ["u:1 > t:f", "u:1 | t:f > a:A", "u:1 | a:A | u:2 > a:B"],
        "u:1 | t:f | a:A | u:2 | a:B",
    ),
    "one tool called twice": (
        ["u:1 > t:f", "u:1 | t:f > t:f", "u:1 | t:f | t:f > a:A"],
        "u:1 | t:f | t:f | a:A",
    ),
    "a reply that returns with other spacing": (
        ["u:1 > a:A\nB", "u:1 | a:A B | u:2 > a:C"],
        "u:1 | a:A\nB | u:2 | a:C",
    ),
    "a title at the end": ([*OPENING, f"{TOLD} | u:Write a title for this conversation > a:A room"], TOLD),
    "a title from a quotation": ([*OPENING, "s:Be brief | u:Name it: I need a room > a:A room"], TOLD),
    "a router before each call": (
        ["s:Pick one | u:I need a room > a:rooms", OPENING[0], "s:Pick one | u:Monday > a:dates", OPENING[1]],
        TOLD,
    ),
    "a guardrail with only the latest message": (
        ["s:Is it safe? | u:Hi there > a:safe", "s:Help | u:Hi there > a:How can I help?"],
        "u:Hi there | a:How can I help?",
    ),
    "a handoff at the end": (
        [*OPENING, f"s:You take payments | {TOLD} | u:Can I pay? > a:Of course"],
        TOLD + " | u:Can I pay? | a:Of course",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_calls(case):
    calls, right = CASES[case]
    assert script(logged(*calls)) == [right]


def test_calls_without_an_id_follow_their_histories_and_equal_openings_do_not_merge():
    calls = logged(
        "u:Hi > a:Hello",
        "u:Hi > a:Hello",
        "u:Hi | a:Hello | u:A > a:1",
        "u:Hi | a:Hello | u:B > a:2",
        name=None,
    )
    assert script(calls) == ["u:Hi | a:Hello | u:A | a:1", "u:Hi | a:Hello | u:B | a:2"]


@given(st.sampled_from(sorted(set(SAMPLES) - UNTIMED)), st.randoms())
def test_redelivery_and_order_of_arrival_change_no_sample(sample, rng):
    values = values_of(sample)
    values += rng.choices(values, k=rng.randrange(6))
    rng.shuffle(values)
    records = [Record(value, Position("t", n, 0), str(n), n) for n, value in enumerate(values)]
    assert turns_by_id(read_conversations(records, LogMapping(), Account())) == expected(sample)


@given(
    exchanges=st.lists(
        st.tuples(st.sampled_from(["Yes", "No"]), st.integers(0, 2), st.sampled_from("AB")),
        min_size=1,
        max_size=12,
    ),
    kept=st.sampled_from([1, 2, 3, 99]),
    rng=st.randoms(),
)
def test_any_dialogue_survives_any_window_of_history_in_any_order(exchanges, kept, rng):
    told, starts, calls = [], [], []
    for answer, tools, reply in exchanges:
        starts.append(len(told))
        told.append(f"u:{answer}")
        # A sliding window cannot tell a loop from a retry, so only there do the agent's turns differ.
        for move in [*["t:f"] * tools, f"a:{reply}{len(told) if kept in (2, 3) else ''}"]:
            calls.append(" | ".join(told[starts[-kept:][0] :]) + f" > {move}")
            told.append(move)
    records = logged(*calls)
    records += rng.choices(records, k=2)
    rng.shuffle(records)
    assert script(records) == [" | ".join(told)]


@pytest.mark.parametrize("kept", [1, 3, 10_000])
def test_the_work_grows_no_faster_than_the_input(kept, monkeypatch):
    def comparisons_per_turn(exchanges):
        told = [turn for n in range(exchanges) for turn in ("u:Yes", f"a:{n}")]
        histories = [told[max(0, n - 2 * kept + 2) : n + 1] for n in range(0, len(told), 2)]
        calls = [" | ".join(history) + f" > a:{n}" for n, history in enumerate(histories)]
        counted, same = [], alignment._same
        with monkeypatch.context() as patch:
            patch.setattr(alignment, "_same", lambda a, b: counted.append(1) or same(a, b))
            assert script(logged(*calls)) == [" | ".join(told)]
        return len(counted) / sum(map(len, histories))

    assert comparisons_per_turn(300) <= 1.25 * comparisons_per_turn(30)


def test_an_id_that_an_emitter_repeats_drops_nothing():
    turns = [{"conversation_id": "c", "event_id": "1", "role": "user", "text": text} for text in "ABA"]
    assert script(turns) == ["u:A | u:B"]
