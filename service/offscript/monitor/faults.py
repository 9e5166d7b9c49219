"""Whether a change is a fault of its own, and since when."""

from collections.abc import Set, Sized

import numpy as np
from scipy.special import bdtrc, betaln, softmax

# Below this chance, a further change is not put down to what correct traffic shows anyway.
_SIGNIFICANCE = 0.001
# A reference of a hundred dialogues cannot show that something is rarer than this.
_LEAST_USUAL = 0.02
# How many conversations the usual share is worth against those before the onset.
_USUAL_WEIGHT = 50
# The onset errs early, since a customer left off the list costs more than one too many on it.
_ONSET_QUANTILE = 0.05


def is_further(shown: Set[int], covered: Set[int], among: Sized, usual: float) -> bool:
    """A lost step drags order and rules along. A change counts only if it touches other conversations too."""
    fresh = len(shown - covered)
    return bool(fresh and bdtrc(fresh - 1, len(among) - len(covered), _bounded(usual)) < _SIGNIFICANCE)


def change_point(shown: Set[int], size: int, usual: float) -> int:
    """Where a share near `usual` gives way to an unknown one, by the posterior of a Beta-Bernoulli model.

    `shown` are positions below `size`, which is the answer if there are none.
    """
    if not shown:
        return size
    starts, usual = np.array(sorted(shown)), _bounded(usual)
    before = np.arange(len(starts))
    after = len(starts) - before
    earlier = betaln(usual * _USUAL_WEIGHT + before, (1 - usual) * _USUAL_WEIGHT + starts - before)
    later = betaln(1 + after, 1 + size - starts - after)
    return int(starts[np.searchsorted(softmax(earlier + later).cumsum(), _ONSET_QUANTILE)])


def _bounded(usual: float) -> float:
    return min(max(usual, _LEAST_USUAL), 1 - _LEAST_USUAL)
