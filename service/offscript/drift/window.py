"""Test one window against the held-out scores of its reference, and explain the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from offscript.drift.changes import describe_shifts
from offscript.drift.flowkl import SurpriseTest
from offscript.drift.sample import Sample
from offscript.drift.shares import ShareTest
from offscript.drift.traffic import Traffic, compare_traffic
from offscript.drift.traits import Trait, TraitKind
from offscript.drift.verdict import FEWEST_CONVERSATIONS, Change, ChangeKind, Status, Verdict
from offscript.flow.dialogue import Bools, Ints
from offscript.flow.score import Score
from offscript.flow.steps import Steps

# FlowKL's part of the false-alarm budget; the shares get the rest.
FLOWKL_BUDGET = 0.5
# A conversation is *unusual* if it is more surprising than all but this share of correct ones.
UNUSUAL_SHARE = 0.1
# The minimum effect for shares: an alert asks for this multiple of a significant shift.
ALERTING_STEP_SHIFT = 1.1
WORST_KEPT = 5
Z_95 = 1.96


@dataclass(frozen=True, slots=True)
class Strictness:
    """The defaults are those of the service and of `check`."""

    false_alarm_rate: float = 0.01
    # An alert asks for a minimum effect as well as significance.
    minimum_effect: bool = True
    # Replaces the calibrated threshold, and makes FlowKL the only test that can find drift.
    fixed_threshold: float | None = None


class WindowTest:
    """`baseline` holds each reference dialogue, scored as a stranger; `families` marks near-duplicates."""

    def __init__(self, baseline: Sample, families: Ints, steps: Steps) -> None:
        self._baseline, self._families, self._steps = baseline, families, steps
        self.surprise = SurpriseTest(baseline.surprises, families)
        self.shares = ShareTest(baseline, families)
        # The margin keeps rounding from making a uniform reference's own twin unusual.
        self.unusual_above = 1.01 * float(
            np.quantile(baseline.surprises, 1 - UNUSUAL_SHARE, method="weibull")
        )

    def threshold(self, size: int, strictness: Strictness, doubt: float = 1.0) -> float:
        if strictness.fixed_threshold is not None:
            return strictness.fixed_threshold
        significant = self.surprise.threshold(size, FLOWKL_BUDGET * strictness.false_alarm_rate, doubt)
        return (
            max(significant, self.surprise.minimum_effect(doubt))
            if strictness.minimum_effect
            else significant
        )

    def compare(self, scores: Sequence[Score], strictness: Strictness) -> Verdict:
        live, is_fixed = Sample.of(scores), strictness.fixed_threshold is not None
        is_enough, traffic = len(scores) >= FEWEST_CONVERSATIONS, Traffic(changed=False, doubt=1.0)
        if is_enough:
            traffic = compare_traffic(self._baseline.requests, self._families, live.requests)
        threshold = self.threshold(len(scores), strictness, traffic.doubt)
        verdict = Verdict(
            status="too_little_data",
            conversations=len(scores),
            flowkl=self.surprise.flowkl(live.surprises),
            threshold=threshold,
            step_shift_threshold=ALERTING_STEP_SHIFT if strictness.minimum_effect else 1.0,
        )
        if not is_enough:
            return verdict

        shifts = self.shares.shifts(live, (1 - FLOWKL_BUDGET) * strictness.false_alarm_rate, traffic.doubt)
        step_shift = 0.0 if is_fixed else max((shift.adjusted for shift in shifts), default=0.0)
        other_traffic = traffic.changed or any(shift.is_explained for shift in shifts)
        status: Status = "traffic_change" if other_traffic else "ok"
        if verdict.flowkl > threshold or step_shift > verdict.step_shift_threshold:
            status = "drift"

        unusual = live.surprises > self.unusual_above
        changes = [] if status == "ok" else describe_shifts(shifts, self._steps)
        if status == "drift" and not changes:
            words = "conversations stray in wording or order, at no step in particular"
            changes = [Change("off_procedure", words, None, None, UNUSUAL_SHARE, float(unusual.mean()))]
        examples = _shows(changes[0], live) if changes else unusual
        estimates = [_excess_share(unusual, UNUSUAL_SHARE, len(self._baseline))]
        # One lost or added step is not very surprising, and its own share counts it better.
        if status == "drift" and (lead := changes[0]).step is not None:
            usual = (
                lead.reference_share if lead.live_share > lead.reference_share else 1 - lead.reference_share
            )
            estimates.append(_excess_share(examples, usual, len(self._baseline)))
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


def _shows(change: Change, live: Sample) -> Bools:
    """The conversations that are examples of a change."""
    if change.step is None:
        return np.ones(len(live), bool)
    kinds: dict[ChangeKind, TraitKind] = {"repeats": "repeat", "repeats_less": "repeat", "new_step": "step"}
    kind = kinds.get(change.kind, "step" if change.after is None else "transition")
    has = live.traits.has(Trait(kind, change.step, change.after if kind == "transition" else None))
    return np.asarray(has == (change.live_share > change.reference_share))


def _worst(live: Sample, eligible: Bools) -> tuple[int, ...]:
    ranked = np.argsort(-live.surprises, kind="stable")
    return tuple(ranked[eligible[ranked]][:WORST_KEPT].tolist())


def _excess_share(seen: Bools, usual: float, reference_size: int) -> tuple[float, tuple[float, float]]:
    """The share beyond what correct traffic gives, with Newcombe's (1998) interval for a difference."""
    live, room = float(seen.mean()), max(1 - usual, 1e-9)
    live_low, live_high = wilson_interval(live, len(seen))
    own_low, own_high = wilson_interval(usual, reference_size)
    below = np.hypot(live - live_low, (own_high - usual) * (1 - live) / room)
    above = np.hypot(live_high - live, (usual - own_low) * (1 - live) / room)
    share, low, high = ((live - usual + np.array([0, -below, above])) / room).clip(0, 1).tolist()
    return share, (low, high)


def wilson_interval(share: float, size: int) -> tuple[float, float]:
    centre = (share + Z_95**2 / (2 * size)) / (1 + Z_95**2 / size)
    half = Z_95 * np.sqrt(share * (1 - share) / size + Z_95**2 / (4 * size**2)) / (1 + Z_95**2 / size)
    return max(0.0, centre - half), min(1.0, centre + half)
