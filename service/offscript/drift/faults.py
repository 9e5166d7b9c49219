"""Which of a window's changes are faults of their own, whom each touched, and since when."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import bdtrc, betaln, softmax

from offscript.detector import Score
from offscript.drift.verdict import Change
from offscript.drift.window_test import WindowTest

# Below this chance, a further change is not put down to what correct traffic shows anyway.
_SIGNIFICANCE = 0.001
# A reference of a hundred dialogues cannot show that something is rarer than this.
_LEAST_USUAL = 0.02
# How many conversations the usual share is worth against those before the onset.
_USUAL_WEIGHT = 50
# The onset errs early, since a customer left off the list costs more than one too many on it.
_ONSET_QUANTILE = 0.05


def further_faults(
    test: WindowTest, known: Sequence[Change], changes: Sequence[Change], scores: Sequence[Score]
) -> list[Change]:
    """A lost step drags order and rules along. A change counts only if it touches other conversations too."""
    faults = list(known)
    for change in changes:
        rest = len(scores) - len(covered := affected(test, dict(enumerate(faults)), scores))
        fresh = len(test.showing(change, scores).keys() - covered.keys())
        if not faults or (fresh and bdtrc(fresh - 1, rest, _usual(test, change)) < _SIGNIFICANCE):
            faults.append(change)
    return faults[len(known) :]


def affected(
    test: WindowTest, faults: Mapping[int, Change], scores: Sequence[Score]
) -> dict[int, tuple[int, int]]:
    """For each position that shows one of the numbered faults: the first such fault, and its turn."""
    found: dict[int, tuple[int, int]] = {}
    for number, fault in faults.items():
        found = {row: (number, turn) for row, turn in test.showing(fault, scores).items()} | found
    return found


def onset(test: WindowTest, fault: Change, scores: Sequence[Score]) -> int | None:
    """The position of the first conversation that the fault touched, if any shows it."""
    shows = np.isin(range(len(scores)), list(test.showing(fault, scores)))
    return change_point(shows.tolist(), _usual(test, fault))


def change_point(shows: Sequence[bool], usual: float) -> int | None:
    """Where a share near `usual` gives way to an unknown one, by the posterior of a Beta-Bernoulli model."""
    starts = np.flatnonzero(shows)
    if not len(starts):
        return None
    before = np.arange(len(starts))
    after = len(starts) - before
    earlier = betaln(usual * _USUAL_WEIGHT + before, (1 - usual) * _USUAL_WEIGHT + starts - before)
    later = betaln(1 + after, 1 + len(shows) - starts - after)
    return int(starts[np.searchsorted(softmax(earlier + later).cumsum(), _ONSET_QUANTILE)])


def _usual(test: WindowTest, change: Change) -> float:
    return float(np.clip(test.usual_share(change), _LEAST_USUAL, 1 - _LEAST_USUAL))
