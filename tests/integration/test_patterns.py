"""Each pattern is tested against its own record, on an agent whose good conversations are untidy."""

import random
from dataclasses import replace

import pytest

import offscript
from offscript import Turn
from offscript.monitor.drift import DriftMonitor, DriftState
from offscript.monitor.monitor import Observation
from offscript.monitor.window_test import Strictness
from offscript.settings import Settings
from tests.support import retail

WRITES = {tool for _, tool, _ in retail.REQUESTS}
LIVE = retail.conversations(5_200, 100)
CHECK = "the tool find_user_by_email or the tool find_user_by_name"


@pytest.fixture(scope="module")
def shop(encoder):
    return offscript.build_reference(retail.conversations(200, 100), encoder=encoder)


@pytest.fixture(scope="module")
def healthy(shop):
    return shop.score(LIVE)


def windows(healthy, faulty, count):
    for rng in map(random.Random, range(30)):
        yield rng.sample(healthy, 40 - count) + rng.sample(faulty, count)


def with_write(edit):
    """The conversations in which a change worked, with `edit` giving the turns from that call on."""
    for talk in LIVE:
        for number, turn in enumerate(talk.turns):
            if turn.text in WRITES and not turn.result.startswith("Error"):
                yield replace(talk, turns=(*talk.turns[:number], *edit(*talk.turns[number:])))


FAULTS = {
    "false_claim": lambda call, *rest: rest,
    "invented_value": lambda call, *rest: (replace(call, arguments={"order_id": "W0000417"}), *rest),
    "loop": lambda call, *rest: (call, call, call, call, *rest),
    "unsent_call": lambda call, *rest: [Turn("agent", f'{call.text}(order_id="W0000417")')],
    "no_reply": lambda call, *rest: [call],
}


def test_untouched_windows_are_quiet_though_most_conversations_have_a_finding(shop, healthy):
    assert sum(bool(score.findings) for score in healthy) > len(healthy) / 2
    assert not any(shop.compare(window).drifted for window in windows(healthy, [], 0))


@pytest.mark.parametrize("fault", [retail.unidentified, retail.despite_failure])
def test_a_skipped_or_failed_identity_check_is_caught_by_its_own_record(shop, healthy, fault):
    faulty = shop.score(map(fault, LIVE[:30]))
    for verdict in map(shop.compare, windows(healthy, faulty, 12)):
        assert "step_shift" in verdict.reasons
        early = [change.description for change in verdict.changes if CHECK in change.description]
        assert early == [f"a tool is called before {CHECK} has succeeded"]


def test_a_rule_that_the_reference_never_broke_may_be_broken_in_a_tenth_of_a_window(shop, healthy):
    faulty = shop.score(map(retail.unidentified, LIVE[:30]))
    assert not any("step_shift" in shop.compare(window).reasons for window in windows(healthy, faulty, 4))


def test_the_sequential_test_pages_for_a_minority_before_the_first_window_is_full(shop, healthy):
    faulty = shop.score(map(retail.despite_failure, LIVE[:80]))
    # Without their surprise, only the patterns are left to tell.
    scores = [replace(faulty[n], surprise=0) if n % 5 < 2 else healthy[n] for n in range(80)]
    rule, test = Settings.model_construct().alert_rule, shop.window_test
    monitor = DriftMonitor(test, rule, {step.text: step for step in test.steps})
    observed = [Observation(number, 0, score=score) for number, score in enumerate(scores)]
    assert len(observed) < rule.window
    assert monitor.update(DriftState(), None, observed, lambda _: (), now=0).state.firing


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_at_several_tools_is_one_leading_change_and_can_be_marked_fine(shop, healthy, kind):
    faulty = shop.score(with_write(FAULTS[kind]))
    verdicts = list(map(shop.compare, windows(healthy, faulty, 8)))
    assert all(verdict.drifted for verdict in verdicts)
    assert {verdict.changes[0].kind for verdict in verdicts} == {kind}
    assert all(sum(change.kind == kind for change in verdict.changes) == 1 for verdict in verdicts)

    window = healthy[:10] + faulty[:30]
    excusing = shop.window_test.excusing([shop.compare(window).changes[0].pattern])
    assert not excusing.compare(window, Strictness()).drifted
    skipping = shop.score(map(retail.unidentified, list(with_write(FAULTS[kind]))[:12]))
    assert excusing.compare(window[:28] + skipping, Strictness()).drifted


@pytest.mark.parametrize("by_email", [0.5, 0.85])
def test_every_tool_waits_for_either_look_up_however_unevenly_they_are_used(encoder, by_email):
    reference = offscript.build_reference(retail.conversations(200, 80, by_email), encoder=encoder)
    habits = reference.detector.procedure.habits
    waiting = {h.rule.step[0] for h in habits if h.rule.after == retail.IDENTIFYING and not h.exceptions}
    assert waiting == WRITES | {"get_order", "get_user", "get_product", "list_stock"}
    assert {habit.rule.after for habit in habits if len(habit.rule.after) > 1} == {retail.IDENTIFYING}
