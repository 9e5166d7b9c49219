"""Evidence gathers over conversations, whatever the traffic."""

import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from offscript.monitor.drift import DriftState
from offscript.monitor.monitor import Observation
from offscript.store import monitoring
from tests.support.monitor import monitor_of, observed, replayed
from tests.support.traffic import renamed


def replay(reference, scores, per_day, **settings):
    return replayed(reference, scores, per_day, **settings).windows


def changes_of_state(windows):
    """How many conversations had come when the alert fired, resolved, and so on."""
    states = [(0, False), *((window.members[-1].id + 1, window.alerting) for window in windows)]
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


@pytest.mark.parametrize("seed", range(3))
def test_any_split_into_updates_gives_the_same_windows_and_state(reference, drawn, seed):
    stream = observed(drawn("healthy", 130) + drawn("forked", 60) + drawn("healthy", 300), per_day=400)
    monitor, rng = monitor_of(reference), random.Random(seed)
    whole, windows, state = monitor.update(DriftState(), None, stream, list, 0), [], DriftState()
    incident = None
    while (seen := state.count) < len(stream):
        part = stream[seen : seen + rng.choice([1, 1, 7, 90])]
        done = monitor.update(state, incident, part, lambda since, seen=seen: stream[max(since, 0) : seen], 0)
        state, incident, windows = done.state, done.incident, windows + done.windows
    assert len(changes_of_state(windows)) == 2
    assert [(w.members, w.verdict, w.alerting) for w in windows] == [
        (w.members, w.verdict, w.alerting) for w in whole.windows
    ]
    assert state == whole.state


@hypothesis_settings(max_examples=40)
@given(st.lists(st.integers(0, 100), max_size=60).map(sorted), st.integers(10, 15), st.integers(1, 30))
def test_windows_are_full_or_old_and_leave_out_only_the_last_few(reference, drawn, times, size, age):
    scores = drawn("healthy", len(times))
    stream = [Observation(n, time, time, score=scores[n]) for n, time in enumerate(times)]
    monitor = monitor_of(reference, window=size, window_max_age_seconds=age, sequential_alert=False)
    windows = [
        [one.id for one in w.members] for w in monitor.update(DriftState(), None, stream, list, 0).windows
    ]
    used = [number for window in windows for number in window]
    assert used == list(range(len(used)))
    assert len(times) - len(used) < size
    for window in windows:
        assert times[window[-1]] - times[window[0]] <= age
        assert len(window) == size or times[window[-1] + 1] - times[window[0]] > age


def test_a_trickle_reads_no_earlier_score_until_its_window_closes(new_rig, clinic, monkeypatch):
    rig, reads, read = new_rig(), [], monitoring.seen_since
    monkeypatch.setattr(monitoring, "seen_since", lambda *given: reads.append(given) or read(*given))
    for count, talk in enumerate(renamed(clinic.healthy[:20], "c"), 1):
        rig.run([talk])
        assert len(reads) == count // 20
