"""A test on the share of conversations that have each step, repeat and transition.

A share moves when customers change as well as when the agent does, so each is compared with what the
reference leads us to expect of these very conversations. A step is predicted from the request, the other
steps and whether it came due. A repeat or a transition is counted only where its steps occur.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from offscript.arrays import Floats, Ints
from offscript.detector import NEW, PARAMETERS, Sample
from offscript.drift.path_features import Feature, PathFeatures
from offscript.drift.statistics import design_effect
from offscript.drift.step_models import StepModels


@dataclass(frozen=True, slots=True)
class Shift:
    feature: Feature
    reference_share: float
    live_share: float
    # What the reference would give on this traffic.
    expected_share: float
    # As multiples of what chance allows: without, and with, allowing for the traffic.
    plain: float
    adjusted: float

    @property
    def is_explained(self) -> bool:
        """A step has clearly moved, and mostly because the conversations call for it."""
        if self.feature.kind != "step" or not self.plain > 1 > self.adjusted:
            return False
        return (self.expected_share - self.reference_share) / (self.live_share - self.reference_share) > 0.5


class _Estimate(NamedTuple):
    """The change in a share that the traffic does not explain."""

    unexplained: float
    variance: float


class StepFrequencyTest:
    def __init__(self, reference: Sample, families: Ints) -> None:
        self.features, self._families = PathFeatures(reference.paths), families
        self._models = StepModels(reference, self.features, families)

    def shifts(self, live: Sample, seen: PathFeatures, false_alarm_rate: float, doubt: float) -> list[Shift]:
        """Features that have hardly moved are left out."""
        own = self.features
        both, sampling = own.size + seen.size, 1 / own.size + 1 / seen.size
        # Chosen on the pooled share alone, which says nothing of the difference.
        pooled = {
            feature: count / both
            for feature, count in sorted((own.counts + seen.counts).items())
            if count >= min(PARAMETERS.fewest_occurrences, seen.size / 4)
        }
        usual = {
            t for t in pooled if t.kind == "step" and t.step >= 0 and own.share(t) >= PARAMETERS.usual_share
        }
        # The tests for a loss and for a new step have one side, and the others two.
        tests = Counter(2 * [str(feature.kind) for feature in pooled]) + Counter(loss=len(usual), new=1)
        predictors, found = self._models.predictors(live, seen), []
        for feature, share in pooled.items():
            before, now = own.share(feature), seen.share(feature)
            part: str = "loss" if feature in usual and now < before else feature.kind
            if feature == Feature("step", NEW) and now > before:
                part = "new"
            limit = -float(ndtri(false_alarm_rate * PARAMETERS.shift_budgets[part] / tests[part]))
            smallest = max(PARAMETERS.least_difference, PARAMETERS.least_relative_difference * before)
            if abs(now - before) < smallest / 2:
                continue
            is_modelled = feature.kind == "step" and feature.step >= 0
            estimate = (
                self._by_model(feature, seen, predictors) if is_modelled else self._by_count(feature, seen)
            )
            # A share that stood still is no change, even if the steps around it moved.
            moved = max(0.0, math.copysign(1, now - before) * estimate.unexplained)
            allowed = max(limit * math.sqrt(estimate.variance * doubt), smallest)
            adjusted = min(moved / allowed, abs(now - before) / smallest)
            plain = abs(now - before) / max(limit * math.sqrt(share * (1 - share) * sampling), smallest)
            found.append(Shift(feature, before, now, now - estimate.unexplained, plain, adjusted))
        return found

    def _by_model(self, feature: Feature, seen: PathFeatures, predictors: Floats) -> _Estimate:
        model = self._models[feature.step]
        expected, leverage = model.predict(predictors)
        own, live = self.features.has(feature) - model.held_out, seen.has(feature) - expected
        spread = np.average([own.var(), live.var()], weights=[len(own), len(live)])
        sampling = 1 / len(live) + design_effect(own, self._families) / len(own) + leverage
        explained = expected.mean() - model.held_out.mean()
        return _Estimate(
            float(live.mean() - own.mean()),
            float(spread * sampling + (PARAMETERS.model_error * explained) ** 2),
        )

    def _by_count(self, feature: Feature, seen: PathFeatures) -> _Estimate:
        could, could_live = self.features.could_have(feature), seen.could_have(feature)
        own, live = self.features.has(feature)[could], seen.has(feature)[could_live]
        if not len(own) or not len(live):
            return _Estimate(0.0, 1.0)
        pooled, reach = (own.sum() + live.sum()) / (len(own) + len(live)), len(live) / seen.size
        # A feature that the reference never has shows no design effect, so count families.
        sampling = 1 / len(live) + 1 / len(set(self._families[could].tolist()))
        return _Estimate(
            float(live.mean() - own.mean()) * reach, float(pooled * (1 - pooled)) * sampling * reach**2
        )
