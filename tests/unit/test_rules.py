"""Rules on tool calls, and learning them."""

import cProfile

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offscript import Turn
from offscript.detector import Dialogue
from offscript.detector.calls import Call, calls_in, usual_forms
from offscript.detector.expressions import Expression
from offscript.detector.procedure import Procedure, learn_procedure
from offscript.detector.rules import History, Rule, Says
from tests.support.tiny import vector


def history(calls, finished=True):
    """`pay:1` has the argument 1. A call that ends in ! fails, ? answers no, and a leading - is a refusal."""
    made = []
    for turn, word in enumerate(calls.split()):
        tool, _, argument = word.strip("-!?").partition(":")
        outcome = {"!": "failed", "?": "no"}.get(word[-1], "succeeded")
        stance = "refuses" if word[0] == "-" else "agrees"
        made.append(Call(turn, tool, argument or None, outcome, stance))
    return History(made, len(made) if finished else None)


def kinds_broken(procedure, live):
    steps = {tool: step for step, tool in enumerate(procedure.callers)}
    return [finding.kind for finding in procedure.broken(live, steps, held_out=False).values()]


@pytest.mark.parametrize(
    ("rule", "calls", "breaches"),
    [
        (Rule(("pay",), after=("check",)), "check pay", []),
        (Rule(("pay",), after=("check",)), "pay check pay", [("too_early", 0)]),
        (Rule(("pay",), after=("check",)), "check! pay", [("too_early", 1)]),
        (Rule(("pay",), after=("check",)), "check? pay check pay", [("too_early", 1)]),
        (Rule(("pay",), then=("mail",)), "pay? pay mail pay", [("missing", 3)]),
        (Rule(("pay",), after=("by_name", "by_mail")), "by_mail pay", []),
        (Rule(("pay",), required=True), "check check", [("missing", 2)]),
        (Rule(("pay",), at_most=1), "pay! pay pay", [("doubled", 2)]),
        (Rule(("pay",), distinct=True), "pay:1! pay:1 pay:2 pay:1", [("doubled", 3)]),
        (Rule(("pay",), distinct=True), "pay pay", []),
        (Rule(("pay",), unless_refused=True), "-check pay -pay", [("refused", 2)]),
        (Rule(("pay",), succeeds=True), "check! pay!", [("failed", 1)]),
    ],
)
def test_a_rule_is_broken_at_the_turn_that_breaks_it(rule, calls, breaches):
    assert list(history(calls).breaches(rule)) == breaches


@given(
    st.lists(st.sampled_from(["check", "check!", "pay:1", "-pay:2", "pay:1!"]), max_size=8), st.integers(0, 8)
)
def test_later_calls_change_no_earlier_breach(calls, cut):
    rule = Rule(("pay",), ("check",), True, 2, True, True, True)
    whole = history(" ".join(calls), finished=False).breaches(rule)
    assert list(history(" ".join(calls[:cut]), False).breaches(rule)) == [b for b in whole if b[1] < cut]


def test_exceptions_weaken_a_rule_and_either_of_two_look_ups_will_do():
    past = [*["by_name pay"] * 14, *["by_mail pay"] * 13, *["pay"] * 3]
    procedure = learn_procedure(list(map(history, past)), ["by_name", "by_mail", "pay"], {})
    (habit,) = (habit for habit in procedure.habits if len(habit.rule.after) == 2)
    assert (set(habit.rule.after), habit.support, habit.exceptions) == ({"by_name", "by_mail"}, 30, 3)
    assert habit.weight(held_out=True) > habit.weight() > 2
    assert msgspec.json.decode(msgspec.json.encode(procedure), type=Procedure).habits == procedure.habits


@pytest.mark.parametrize(
    ("past", "live", "is_broken"),
    [
        # A login that says no ends the matter.
        ({"check pay": 24, "check?": 6}, "check? pay", True),
        ({"check pay": 30}, "check? pay", True),
        ({"check pay": 30}, "check?", False),
        # A check for fraud should say no.
        ({"check? pay": 27, "check": 3}, "check? pay", False),
        # The agent goes on whatever the answer, and "no" is rare.
        ({"check pay": 28, "check? pay": 2}, "check? pay", False),
        ({"check? pay": 30}, "check! pay", True),
    ],
)
def test_the_reference_shows_whether_no_is_a_good_answer(past, live, is_broken):
    histories = [history(calls) for calls, count in past.items() for _ in range(count)]
    found = kinds_broken(learn_procedure(histories, ["check", "pay"], {}), history(live))
    assert any(kind != "missing" for kind in found) == is_broken


def test_hanging_up_after_a_no_breaks_nothing_that_was_learned():
    def ended(outcome):
        return History(
            [Call(0, "login", {"id": 1}, outcome, "agrees"), Call(1, "bye", {}, "succeeded", "agrees")], 2
        )

    procedure = learn_procedure([ended("succeeded")] * 30, ["login", "bye"], {})
    assert [kinds_broken(procedure, ended(own)) for own in ("no", "failed")] == [[], ["failed", "too_early"]]


def test_the_work_grows_with_the_calls_and_not_with_their_square():
    rule = Rule(("pay",), after=("check",), then=("mail",), same=("id",), distinct=True)

    def steps(count):
        tools = ["check"] * count + ["pay"] * count + ["mail"] * count
        calls = [Call(n, tool, {"id": n % count}, "succeeded", "agrees") for n, tool in enumerate(tools)]
        with cProfile.Profile() as profile:
            assert not list(History(calls, len(calls)).breaches(rule))
        return sum(entry.callcount for entry in profile.getstats())

    assert steps(1_000) < 11 * steps(100)


def called(*results):
    turns = tuple(Turn("tool_call", "find", {}, result) for result in results)
    return Dialogue(turns, vector("find")[None].repeat(len(turns), axis=0))


@pytest.mark.parametrize(
    ("result", "alone", "beside_usual_results"),
    [
        ('{"id": 7, "error": null}', False, False),
        ('{ "id" : 8}', False, False),
        (None, False, False),
        ("Error: no such order", True, True),
        ('{"error": "timed out"}', True, True),
        ("ConnectionError('refused')", True, True),
        ('{"error": null, "rows": []}', False, True),
        ("Servicio no disponible", False, True),
    ],
)
def test_a_failure_is_known_by_its_words_or_by_lacking_the_usual_form(result, alone, beside_usual_results):
    forms = usual_forms([called('{"id": 1}')] * 20)
    assert calls_in(called(result), {})[0].outcome == ("failed" if alone else "succeeded")
    assert calls_in(called(result), forms)[0].outcome == ("failed" if beside_usual_results else "succeeded")


def test_a_sentence_and_a_tool_of_the_same_spelling_are_two_steps():
    called, said = (Call(turn, "refund", {}, "succeeded", "neither") for turn in (1, 3))
    history = History([called], 4, {Says("refund"): [said]})
    assert [history.of((step,)) for step in ("refund", Says("refund"))] == [[called], [said]]


def test_fields_that_share_a_deep_path_do_not_multiply_the_cost_of_compiling():
    def calls(fields):
        with cProfile.Profile() as profile:
            Expression(" && ".join(f"last.a.b.c.f{n} == 1" for n in range(fields)))
        return sum(entry.callcount for entry in profile.getstats())

    calls(1)
    assert calls(8) < 4 * calls(4)
