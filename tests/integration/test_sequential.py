"""Evidence gathers over conversations, whatever the traffic."""

import random
from itertools import pairwise

import pytest

from offscript.settings import Settings
from tests.support.traffic import renamed


def replay(reference, scores, per_day, **settings):
    times = [number * 86_400 / per_day for number in range(len(scores))]
    return list(Settings(**settings).watch.replay(reference.window_test, scores, times))


def changes_of_state(windows):
    """How many conversations had come when the alert fired, resolved, and so on."""
    states = [(0, False), *((start + closed.count, closed.alert.firing) for start, closed in windows)]
    return [count for (_, was), (count, firing) in pairwise(states) if was != firing]


@pytest.fixture(scope="module")
def drawn(reference, clinic, changed):
    pools = {"healthy": clinic.healthy, "forked": clinic.forked, "lacking": changed}
    scores = {name: reference.score(pool) for name, pool in pools.items()}
    return lambda name, count: random.Random(count).choices(scores[name], k=count)


@pytest.mark.parametrize("per_day", [5, 30, 5_000])
@pytest.mark.parametrize("fault", ["forked", "lacking"])
def test_a_wholly_broken_agent_alerts_within_25_and_resolves_once_mended(reference, drawn, fault, per_day):
    scores = drawn("healthy", 285) + drawn(fault, 115) + drawn("healthy", 400)
    fired, resolved = changes_of_state(replay(reference, scores, per_day))
    assert 285 < fired <= 285 + 25
    assert 400 < resolved <= 600


@pytest.mark.parametrize("per_day", [5, 5_000])
def test_a_healthy_agent_stays_quiet(reference, drawn, per_day):
    assert changes_of_state(replay(reference, drawn("healthy", 2_000), per_day)) == []


def test_a_third_of_forks_add_up_over_small_windows(reference, drawn):
    scores = random.Random(0).sample(drawn("healthy", 140) + drawn("forked", 60), 200)
    assert len(changes_of_state(replay(reference, scores, 30))) == 1


@pytest.mark.parametrize(
    "settings", [{"sequential_alert": False}, {"threshold": 0.5}, {"fire_after_windows": 3}]
)
def test_whoever_set_the_rule_gets_windows_alone(reference, drawn, settings):
    windows = replay(reference, drawn("forked", 300), 5_000, **settings)
    assert changes_of_state(windows) == [100 * settings.get("fire_after_windows", 2)]


def test_the_service_fires_inside_a_window_and_later_windows_end_where_they_would_have(new_rig, changed):
    rig, broken = new_rig(window=50), renamed(changed[:100], "c")
    for talk in broken[:25]:
        rig.run([talk])
    (first,) = rig.windows()
    assert (first["alerting"], first["sequence"]) == (True, first["conversations"])
    assert rig.metric("drift_alerting") == 1
    assert "date of birth" in first["worst"][0]["finding"]
    assert f"the evidence of the last {first['sequence']} conversations" in rig.http.get("/").text
    rig.run(broken[25:])
    assert [window["conversations"] for window in rig.windows()[1:]] == [50 - first["conversations"], 50]


def test_the_service_remembers_conversations_of_windows_that_were_too_small(new_rig, changed):
    for number, talk in enumerate(renamed(changed[:25], "c")):
        if number % 10 == 0:
            rig = new_rig(window=100, window_max_age_seconds=0)
        rig.run([talk])
    assert {window["conversations"] for window in rig.windows()} == {1}
    assert rig.metric("drift_alerting") == 1
    assert "date of birth" in rig.http.get("/").text
