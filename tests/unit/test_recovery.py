"""An alert's end, where the reference's error leaves correct traffic only barely healthy."""

import random

import numpy as np
import pytest

from offscript.detector import Pattern, Score
from offscript.monitor.drift import DriftMonitor, DriftState
from offscript.monitor.verdict import Change, Verdict
from offscript.settings import Settings
from tests.support.monitor import listed, observed

BACKGROUND, DRIFTED = 0.1, 0.3


class NeverClear:
    """A window test for which a surprising conversation shows the fault, and no window is clearly healthy."""

    def compare(self, scores, strictness):
        share = sum(score.surprise for score in scores) / len(scores)
        if share < DRIFTED:
            return Verdict("ok", len(scores), 0.7, 1)
        return Verdict("drift", len(scores), 2, 1, changes=(Change(Pattern("new_step"), BACKGROUND, share),))

    def evidence(self, scores, strictness):
        return np.zeros((len(scores), 1))

    def showing(self, pattern, scores):
        return {row: 0 for row, score in enumerate(scores) if score.surprise}

    def background(self, change):
        return change.expected


def replayed(seed, *stretches, window=100):
    rng = random.Random(seed)
    scores = [Score(float(rng.random() < share), 0) for size, share in stretches for _ in range(size)]
    monitor = DriftMonitor(NeverClear(), Settings(window=window).alert_rule, {})
    return monitor.update(DriftState(), None, observed(scores), list, now=0), scores


@pytest.mark.parametrize("seed", range(5))
def test_an_alert_resolves_once_its_fault_is_back_at_the_background_and_lists_the_fault_alone(seed):
    update, scores = replayed(seed, (200, BACKGROUND), (200, 0.8), (400, BACKGROUND))
    incident, rows = listed(update)
    faulty = {row for row in range(200, 400) if scores[row].surprise}
    assert incident.ending == "recovered"
    assert rows >= faulty
    assert len(faulty) >= 0.95 * len(rows)


@pytest.mark.parametrize("window", [25, 100])
@pytest.mark.parametrize("seed", range(5))
def test_the_lulls_of_a_steady_mild_fault_resolve_nothing(seed, window):
    update, _ = replayed(seed, (200, BACKGROUND), (1_500, DRIFTED), window=window)
    assert [incident.ending for incident in update.members] == [None]


@pytest.mark.parametrize("seed", range(5))
def test_a_fault_that_has_only_become_rarer_is_not_over(seed):
    update, _ = replayed(seed, (200, BACKGROUND), (200, 0.8), (600, 0.22))
    assert [incident.ending for incident in update.members] == [None]
