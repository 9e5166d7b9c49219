"""FlowKL: how far a window's surprises lie above the reference's.

Each surprise is placed in the reference's distribution as a *rarity*, -ln P(a correct dialogue is more
surprising), which on healthy traffic is close to exponential whatever the workflow. FlowKL is the least
KL(live || reference) that explains a rise in mean rarity. It is therefore zero for traffic that is more
typical than the reference, and its threshold has a closed form.
"""

import numpy as np
from scipy.special import betaincinv, expit

from offscript.arrays import Floats, Ints
from offscript.detector import PARAMETERS
from offscript.monitor.statistics import design_effect


class SurpriseTest:
    def __init__(self, surprises: Floats, families: Ints, talk: float) -> None:
        self._surprises, self._least_rise = surprises, float(np.interp(talk, (0, 1), PARAMETERS.least_ratio))
        self._width = max(PARAMETERS.surprise_smoothing * float(surprises.std()), PARAMETERS.least_smoothing)
        own = self._rarity(surprises)
        self._mean = float(own.mean())
        self._effective_size = len(own) / design_effect(own, families)

    def flowkl(self, surprises: Floats) -> float:
        if len(surprises) < 2:
            return 0.0
        rarity = np.sort(self._rarity(surprises))
        # The worst counts as the second worst, so that one oddity never drifts a window.
        rarity[-1] = rarity[-2]
        return _divergence(float(rarity.mean()) / self._mean)

    def threshold(
        self, size: int, false_alarm_rate: float, doubt: float, *, minimum_effect: bool, times: float
    ) -> float:
        """Both the window and the reference are samples, so their mean rarities have an F ratio."""
        live, own = max(size, 1) / doubt, self._effective_size / doubt
        quantile = max(float(betaincinv(own, live, false_alarm_rate)), 1e-9)
        significant = (1 - quantile) / quantile * own / live
        return _divergence(times * max(significant, self._least_ratio(doubt) if minimum_effect else 0))

    def excess(self, surprises: Floats) -> Floats:
        """Each conversation's rarity beyond the least ratio that is worth a page."""
        ratios = (self._rarity(surprises) / self._mean).clip(max=PARAMETERS.most_rarity)
        return np.asarray(ratios - self._least_ratio(1.0))

    def _least_ratio(self, doubt: float) -> float:
        error = float(np.sqrt(doubt / self._effective_size))
        return self._least_rise + PARAMETERS.reference_errors * error

    def _rarity(self, surprises: Floats) -> Floats:
        # Large windows go in parts, to bound the matrix of gaps.
        parts = np.array_split(surprises, len(surprises) // 1_000 + 1)
        above = [expit((self._surprises - part[:, None]) / self._width).mean(axis=1) for part in parts]
        rarity = -np.log(np.concatenate(above).clip(1e-300))
        return np.asarray(
            np.minimum(rarity, PARAMETERS.rarity_knee)
            + np.log1p(np.maximum(rarity - PARAMETERS.rarity_knee, 0))
        )


def _divergence(ratio: float) -> float:
    """KL between two exponential distributions whose means have this ratio."""
    return ratio - 1 - float(np.log(ratio)) if ratio > 1 else 0.0
