"""Test one window against the held-out scores of its reference, and explain the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from offscript.arrays import Bools
from offscript.detector import PARAMETERS, Detector, Sample, Score
from offscript.drift.explanation import describe_shifts
from offscript.drift.flowkl import SurpriseTest
from offscript.drift.path_features import Feature, FeatureKind, PathFeatures
from offscript.drift.statistics import excess_share
from offscript.drift.step_frequency import StepFrequencyTest
from offscript.drift.traffic import Traffic, compare_traffic
from offscript.drift.verdict import FEWEST_CONVERSATIONS, Change, ChangeKind, Status, Verdict
from offscript_consumers.errors import OffscriptError

WORST_KEPT = 5


@dataclass(frozen=True, slots=True)
class Strictness:
    """The defaults are those of the service and of `check`."""

    false_alarm_rate: float = 0.01
    # An alert asks for a minimum effect as well as significance.
    minimum_effect: bool = True
    # Replaces the calibrated threshold, and makes FlowKL the only test that can find drift.
    fixed_threshold: float | None = None


class WindowTest:
    def __init__(self, detector: Detector) -> None:
        baseline, families = detector.baseline, detector.families
        self._baseline, self._families, self._steps = baseline, families, detector.steps
        self._fit = detector.name
        self._surprise = SurpriseTest(baseline.surprises, families)
        self._frequencies = StepFrequencyTest(baseline, families)
        # The margin keeps rounding from making a uniform reference's own twin unusual.
        self._unusual_above = 1.01 * float(
            np.quantile(baseline.surprises, 1 - PARAMETERS.unusual_share, method="weibull")
        )

    def threshold(self, size: int, strictness: Strictness, doubt: float = 1.0) -> float:
        if strictness.fixed_threshold is not None:
            return strictness.fixed_threshold
        significant = self._surprise.threshold(
            size, PARAMETERS.flowkl_budget * strictness.false_alarm_rate, doubt
        )
        return (
            max(significant, self._surprise.minimum_effect(doubt))
            if strictness.minimum_effect
            else significant
        )

    def compare(self, scores: Sequence[Score], strictness: Strictness) -> Verdict:
        # A score that names no fit was stored by the first release, or made by hand.
        if any(s.fit not in (None, self._fit) or len(s.due) != len(self._steps.names) for s in scores):
            raise OffscriptError("Some of these scores are another reference's: score them with this one.")
        live, is_fixed = Sample.of(scores), strictness.fixed_threshold is not None
        is_enough, traffic = len(scores) >= FEWEST_CONVERSATIONS, Traffic(changed=False, doubt=1.0)
        if is_enough:
            traffic = compare_traffic(self._baseline.requests, self._families, live.requests)
        threshold = self.threshold(len(scores), strictness, traffic.doubt)
        verdict = Verdict(
            status="too_little_data",
            conversations=len(scores),
            flowkl=self._surprise.flowkl(live.surprises),
            threshold=threshold,
            step_shift_threshold=PARAMETERS.alerting_step_shift if strictness.minimum_effect else 1.0,
        )
        if not is_enough:
            return verdict

        features = PathFeatures(live.paths)
        shifts = self._frequencies.shifts(
            live, features, (1 - PARAMETERS.flowkl_budget) * strictness.false_alarm_rate, traffic.doubt
        )
        step_shift = 0.0 if is_fixed else max((shift.adjusted for shift in shifts), default=0.0)
        other_traffic = traffic.changed or any(shift.is_explained for shift in shifts)
        status: Status = "traffic_change" if other_traffic else "ok"
        if verdict.flowkl > threshold or step_shift > verdict.step_shift_threshold:
            status = "drift"

        unusual = live.surprises > self._unusual_above
        changes = [] if status == "ok" else describe_shifts(shifts, self._steps)
        if status == "drift" and not changes:
            words = "conversations stray in wording or order, at no step in particular"
            changes = [
                Change("off_procedure", words, None, None, PARAMETERS.unusual_share, float(unusual.mean()))
            ]
        examples = _shows(changes[0], features) if changes else unusual
        estimates = [excess_share(unusual, PARAMETERS.unusual_share, len(self._baseline))]
        # One lost or added step is not very surprising, and its own share counts it better.
        if status == "drift" and (lead := changes[0]).step is not None:
            usual = (
                lead.reference_share if lead.live_share > lead.reference_share else 1 - lead.reference_share
            )
            estimates.append(excess_share(examples, usual, len(self._baseline)))
        share, interval = max(estimates)
        return replace(
            verdict,
            status=status,
            step_shift=step_shift,
            changes=tuple(changes),
            off_procedure_share=share,
            off_procedure_interval=interval,
            traffic_changed=other_traffic,
            worst=_worst(live, examples),
        )


def _shows(change: Change, live: PathFeatures) -> Bools:
    """The conversations that are examples of a change."""
    if change.step is None:
        return np.ones(live.size, bool)
    kinds: dict[ChangeKind, FeatureKind] = {"repeats": "repeat", "repeats_less": "repeat", "new_step": "step"}
    kind = kinds.get(change.kind, "step" if change.after is None else "transition")
    has = live.has(Feature(kind, change.step, change.after if kind == "transition" else None))
    return np.asarray(has == (change.live_share > change.reference_share))


def _worst(live: Sample, eligible: Bools) -> tuple[int, ...]:
    ranked = np.argsort(-live.surprises, kind="stable")
    return tuple(ranked[eligible[ranked]][:WORST_KEPT].tolist())
