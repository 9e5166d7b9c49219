"""A declared rule's alert, on seeded streams of conversations."""

import random

import pytest

from offscript.detector import Pattern
from offscript.monitor.monitor import Observation
from offscript.monitor.tolerance import Bucket, RuleMonitor, RuleState

HOUR, DAY = 3_600, 86_400


def monitor(tolerate):
    return RuleMonitor(Pattern("broken_rule", rule="ask-first"), tolerate, HOUR, 100)


def stream(per_hour, *parts, seed=0):
    rng = random.Random(seed)
    broken = [rng.random() < share for count, share in parts for _ in range(count)]
    return [
        Observation(n, n * HOUR / per_hour, n, broken_turn=0 if is_so else None)
        for n, is_so in enumerate(broken)
    ]


def incidents(tolerate, observed):
    return monitor(tolerate).update(RuleState(), None, observed, list, observed[-1].finished_at).fired_by


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("per_hour", [50, 400])
@pytest.mark.parametrize(("share", "pages"), [(0.012, 0), (0.02, 0), (0.06, 1), (0.5, 1)])
def test_two_steady_days_page_once_above_the_tolerance_and_never_within_it(share, pages, per_hour, seed):
    found = incidents(0.02, stream(per_hour, (48 * per_hour, share), seed=seed))
    assert [incident.ending for incident in found] == [None] * pages


def test_an_agent_that_always_breaks_it_pages_at_once_and_recovers_within_the_period():
    ((incident, cause),) = incidents(0.02, stream(400, (1_000, 0), (200, 1), (1_000, 0))).items()
    # The recent share must pass the tolerance too, which takes nine of an hour's 400.
    assert 1_005 <= cause.id + 1 <= 1_010
    assert (incident.ending, incident.resolved_at / HOUR) == ("recovered", pytest.approx(4, abs=0.2))


def test_without_a_tolerance_the_first_violation_pages_until_it_is_no_longer_recent():
    ((incident, cause),) = incidents(0, stream(400, (10, 0), (1, 1), (800, 0))).items()
    assert (cause.id, incident.resolved_at / HOUR) == (10, pytest.approx(1, abs=0.2))


def test_a_day_without_traffic_ends_it():
    rule = monitor(0.02)
    done = rule.update(RuleState(), None, stream(400, (20, 1)), list, 200)
    assert [
        rule.update(done.state, done.incident, [], list, days * DAY).state.firing for days in (0.9, 1.1)
    ] == [True, False]


@pytest.mark.parametrize(("before", "after", "ending"), [(0.02, 0.5, "rule_changed"), (0.5, 0.02, None)])
def test_another_tolerance_judges_the_recent_conversations_again(before, after, ending):
    done = monitor(before).update(RuleState(), None, stream(400, (200, 0.2)), list, HOUR / 2)
    (incident,) = monitor(after).update(done.state, done.incident, [], lambda _: (), HOUR / 2).members
    assert incident.ending == ending


def test_recent_is_the_period_and_reaches_back_only_for_enough_conversations():
    state = RuleState(
        recent=[Bucket(HOUR * hour, *own) for hour, *own in [(0, 500, 9), (5, 60, 1), (8, 60, 2)]]
    )
    assert [monitor(0).recent(state, HOUR * hour) for hour in (8.5, 30, 40)] == [(120, 3), (60, 2), (0, 0)]
