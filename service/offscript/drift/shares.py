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

from offscript.drift.kinship import design_effect
from offscript.drift.sample import Sample
from offscript.drift.step_models import StepModels
from offscript.drift.traits import Trait, TraitTable
from offscript.flow.dialogue import Floats, Ints
from offscript.flow.steps import NEW

# Smaller differences never count, however large the window.
LEAST_DIFFERENCE, LEAST_RELATIVE_DIFFERENCE = 0.15, 0.3
# The part of a share that the traffic explains is itself uncertain by this much.
MODEL_ERROR = 0.2
# A step in fewer dialogues than this is a branch, whose share is the noisiest of all.
USUAL_SHARE = 0.55
FEWEST_OCCURRENCES = 8
# The parts of the false-alarm budget. FlowKL sees disorder well, and one lost or added step hardly.
BUDGETS = {"loss": 0.977, "new": 0.02, "step": 0.001, "repeat": 0.001, "transition": 0.001}


@dataclass(frozen=True, slots=True)
class Shift:
    trait: Trait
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
        if self.trait.kind != "step" or not self.plain > 1 > self.adjusted:
            return False
        return (self.expected_share - self.reference_share) / (self.live_share - self.reference_share) > 0.5


class _Estimate(NamedTuple):
    """The change in a share that the traffic does not explain."""

    unexplained: float
    variance: float


class ShareTest:
    def __init__(self, reference: Sample, families: Ints) -> None:
        self.traits, self._families = reference.traits, families
        self._models = StepModels(reference, self.traits, families)

    def shifts(self, live: Sample, false_alarm_rate: float, doubt: float) -> list[Shift]:
        """Traits that have hardly moved are left out."""
        own, seen = self.traits, live.traits
        both, sampling = own.size + seen.size, 1 / own.size + 1 / seen.size
        # Chosen on the pooled share alone, which says nothing of the difference.
        pooled = {
            trait: count / both
            for trait, count in sorted((own.counts + seen.counts).items())
            if count >= min(FEWEST_OCCURRENCES, seen.size / 4)
        }
        usual = {t for t in pooled if t.kind == "step" and t.step >= 0 and own.share(t) >= USUAL_SHARE}
        # The tests for a loss and for a new step have one side, and the others two.
        tests = Counter(2 * [str(trait.kind) for trait in pooled]) + Counter(loss=len(usual), new=1)
        predictors, found = self._models.predictors(live, seen), []
        for trait, share in pooled.items():
            before, now = own.share(trait), seen.share(trait)
            part: str = "loss" if trait in usual and now < before else trait.kind
            if trait == Trait("step", NEW) and now > before:
                part = "new"
            limit = -float(ndtri(false_alarm_rate * BUDGETS[part] / tests[part]))
            smallest = max(LEAST_DIFFERENCE, LEAST_RELATIVE_DIFFERENCE * before)
            if abs(now - before) < smallest / 2:
                continue
            is_modelled = trait.kind == "step" and trait.step >= 0
            estimate = self._by_model(trait, seen, predictors) if is_modelled else self._by_count(trait, seen)
            # A share that stood still is no change, even if the steps around it moved.
            moved = max(0.0, math.copysign(1, now - before) * estimate.unexplained)
            allowed = max(limit * math.sqrt(estimate.variance * doubt), smallest)
            adjusted = min(moved / allowed, abs(now - before) / smallest)
            plain = abs(now - before) / max(limit * math.sqrt(share * (1 - share) * sampling), smallest)
            found.append(Shift(trait, before, now, now - estimate.unexplained, plain, adjusted))
        return found

    def _by_model(self, trait: Trait, seen: TraitTable, predictors: Floats) -> _Estimate:
        model = self._models[trait.step]
        expected, leverage = model.predict(predictors)
        own, live = self.traits.has(trait) - model.held_out, seen.has(trait) - expected
        spread = np.average([own.var(), live.var()], weights=[len(own), len(live)])
        sampling = 1 / len(live) + design_effect(own, self._families) / len(own) + leverage
        explained = expected.mean() - model.held_out.mean()
        return _Estimate(
            float(live.mean() - own.mean()), float(spread * sampling + (MODEL_ERROR * explained) ** 2)
        )

    def _by_count(self, trait: Trait, seen: TraitTable) -> _Estimate:
        could, could_live = self.traits.could_have(trait), seen.could_have(trait)
        own, live = self.traits.has(trait)[could], seen.has(trait)[could_live]
        if not len(own) or not len(live):
            return _Estimate(0.0, 1.0)
        pooled, reach = (own.sum() + live.sum()) / (len(own) + len(live)), len(live) / seen.size
        # Where the reference never has the trait its kinship cannot be measured, so count families.
        sampling = 1 / len(live) + 1 / len(set(self._families[could].tolist()))
        return _Estimate(
            float(live.mean() - own.mean()) * reach, float(pooled * (1 - pooled)) * sampling * reach**2
        )
