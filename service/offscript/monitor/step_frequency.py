"""A test on the share of conversations that have each step.

A share moves when customers change as well as when the agent does, so each is compared with what the
reference leads us to expect of these very conversations.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from offscript.arrays import Bools, Floats, Ints
from offscript.detector import NEW, PARAMETERS, Sample
from offscript.monitor.statistics import design_effect


@dataclass(frozen=True, slots=True)
class Shift:
    step: int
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
        if not self.plain > 1 > self.adjusted:
            return False
        return (self.expected_share - self.reference_share) / (self.live_share - self.reference_share) > 0.5


class StepFrequencyTest:
    """Its arrays have a column for each step, and a last one for `NEW`."""

    def __init__(self, reference: Sample, families: Ints, telling: Bools) -> None:
        has, expected = reference.has, _expected(reference)
        self._size, self._shares, self._expected = len(reference), has.mean(axis=0), expected.mean(axis=0)
        self._errors = has - expected
        self._design = np.array([design_effect(own, families) for own in self._errors.T])
        # A step that the reference never has shows no design effect, so count families.
        self._design[NEW] = len(reference) / len(set(families.tolist()))
        self._telling = np.append(telling, True)
        self._is_usual = np.append(telling & (self._shares[:NEW] >= PARAMETERS.usual_share), False)

    def shifts(self, live: Sample, false_alarm_rate: float, doubt: float) -> list[Shift]:
        """Steps that have hardly moved are left out."""
        has, expected, found = live.has, _expected(live), []
        counts = self._shares * self._size + has.sum(axis=0)
        # Chosen on the pooled share alone, which says nothing of the difference.
        tested = np.flatnonzero(self._telling & (counts >= min(PARAMETERS.fewest_occurrences, len(live) / 4)))
        # Predictions are less sure the more often other steps come than they do in the reference.
        leverage = (has.mean(axis=0) - self._shares).clip(0) ** 2 / (
            self._size * self._shares * (1 - self._shares) + PARAMETERS.ridge
        )
        others = leverage[:NEW].sum() - leverage
        # The tests for a loss and for a new step have one side, and the others two.
        tests = {"loss": int(self._is_usual.sum()), "new": 1, "step": 2 * len(tested)}
        for column in tested.tolist():
            step = NEW if column == len(counts) - 1 else column
            before, now = float(self._shares[step]), float(has[:, step].mean())
            smallest = max(PARAMETERS.least_difference, PARAMETERS.least_relative_difference * before)
            if abs(now - before) < smallest / 2 or (step == NEW and now < before):
                continue
            part = "new" if step == NEW else "loss" if self._is_usual[step] and now < before else "step"
            limit = -float(ndtri(false_alarm_rate * PARAMETERS.shift_budgets[part] / tests[part]))
            pooled = counts[step] / (self._size + len(live))
            own, errors = self._errors[:, step], has[:, step] - expected[:, step]
            spread = np.average([own.var(), errors.var()], weights=[len(own), len(errors)])
            variance = (pooled * (1 - pooled) if step == NEW else spread) * (
                1 / len(live) + self._design[step] / self._size + others[step] * (step != NEW)
            ) + (PARAMETERS.model_error * (expected[:, step].mean() - self._expected[step])) ** 2
            unexplained = float(errors.mean() - own.mean())
            # A share that stood still is no change, even if the steps around it moved.
            moved = max(0.0, math.copysign(1, now - before) * unexplained)
            allowed = max(limit * math.sqrt(variance * doubt), smallest)
            chance = limit * math.sqrt(pooled * (1 - pooled) * (1 / self._size + 1 / len(live)))
            plain = abs(now - before) / max(chance, smallest)
            adjusted = min(moved / allowed, abs(now - before) / smallest)
            found.append(Shift(step, before, now, now - unexplained, plain, adjusted))
        return found

    def excess(self, live: Sample) -> Floats:
        """Conversations by checks: the loss of each usual step, and a new step, beyond what is usual."""
        errors = live.has - _expected(live) - self._errors.mean(axis=0)
        return np.column_stack([-errors[:, self._is_usual], errors[:, NEW]])


def _expected(sample: Sample) -> Floats:
    return np.column_stack([sample.due, np.zeros(len(sample))])
