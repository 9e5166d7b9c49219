"""Test one window against the held-out scores of its reference, and explain the result."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from offscript.arrays import Floats
from offscript.detector import (
    CONVERSATION_FALSE_ALARM_RATE,
    FAULTS,
    NEW,
    PARAMETERS,
    Detector,
    Pattern,
    Sample,
    Score,
)
from offscript.monitor import statistics
from offscript.monitor.changes import of_findings, of_shift, shares_of
from offscript.monitor.excuses import excused
from offscript.monitor.verdict import FEWEST_CONVERSATIONS, Change, Status, Verdict
from offscript_consumers.errors import OffscriptError

MOST_CHANGES, WORST_KEPT = 8, 5
OFF_PROCEDURE, REWORDED = Pattern("off_procedure"), Pattern("reworded")
# At one turn, a lost step is the cause of the disorder and the broken rules that come with it.
_LOSS_WEIGHT = 1.5
# A conversation is unusual if it is more surprising, or more newly worded, than all but this share.
_UNUSUAL = CONVERSATION_FALSE_ALARM_RATE
_OF_THE_FLOW = ("new_step", "out_of_order", "repeated")


@dataclass(frozen=True, slots=True)
class Strictness:
    """The defaults are those of the service and of `check`."""

    false_alarm_rate: float = 0.01
    # An alert asks for a minimum effect as well as significance.
    minimum_effect: bool = True
    # Replaces the calibrated threshold, and makes FlowKL the only test of the procedure.
    fixed_threshold: float | None = None
    alert_on_rewording: bool = False
    # The false-alarm rate of the test on steps, for a test that is made once. Small moves then count too.
    step_rate: float | None = None


class WindowTest:
    def __init__(self, detector: Detector, baseline: Sample | None = None) -> None:
        """`baseline` replaces the detector's held-out scores. Each further row is a family of its own."""
        self._baseline = baseline = baseline or detector.baseline
        further = np.arange(len(baseline) - len(detector.families))
        self._families = families = np.append(detector.families, detector.families.max() + 1 + further)
        self.steps = detector.steps.listed
        self._fit, self._talk = detector.name, detector.talk
        self._surprise = statistics.SurpriseTest(baseline.surprises, families, detector.talk)
        self._frequencies = statistics.StepFrequencyTest(baseline, families, detector.telling_steps)
        rules = detector.procedure.possible(detector.steps.tools)
        self._patterns = statistics.PatternTest(baseline, families, rules, detector.talk)
        self._prerequisites = {tool for habit in detector.procedure.habits for tool in habit.rule.after}
        self._usual = shares_of(baseline.scores, self.steps)
        measures = [baseline.surprises, baseline.new_wording]
        surprise, wording = np.quantile(measures, 1 - _UNUSUAL, axis=1, method="weibull")
        # The margins keep rounding from making a uniform reference's own twin unusual.
        self._unusual_above = 1.01 * surprise + 1e-6
        self._reworded_above = wording + PARAMETERS.least_new_wording
        self._fine: Sequence[Pattern] = ()

    def excusing(self, fine: Sequence[Pattern]) -> Self:
        """The same test, for which these patterns are no drift."""
        test = copy(self)
        test._fine = fine
        return test

    def compare(self, scores: Sequence[Score], strictness: Strictness) -> Verdict:
        scores = self._prepared(scores)
        live = Sample(scores)
        size, is_enough = len(scores), len(scores) >= FEWEST_CONVERSATIONS
        new_traffic, doubt, reworded = False, 1.0, 0.0
        if is_enough:
            new_traffic, doubt = statistics.compare_traffic(self._baseline, self._families, live)
            reworded = float((live.new_wording > self._reworded_above).mean())
        # Rules hold whatever users ask for, so other traffic, like other words, casts doubt only on the flow.
        flow_doubt = 1 + self._talk * (doubt - 1)
        times = 1 + self._talk * PARAMETERS.reworded_rarity * (reworded >= PARAMETERS.wholly_reworded_share)
        flow_rate = PARAMETERS.flowkl_budget * strictness.false_alarm_rate
        threshold = self._surprise.threshold(size, flow_rate, flow_doubt, times, strictness.minimum_effect)
        is_reworded = reworded >= PARAMETERS.reworded_share
        is_alert = strictness.minimum_effect and not strictness.step_rate
        verdict = Verdict(
            status="too_little_data",
            conversations=size,
            flowkl=self._surprise.flowkl(live.surprises),
            threshold=threshold if strictness.fixed_threshold is None else strictness.fixed_threshold,
            step_shift_threshold=PARAMETERS.alerting_step_shift if is_alert else 1.0,
            wording_changed=is_reworded,
        )
        if not is_enough:
            return verdict

        rate = (1 - PARAMETERS.flowkl_budget) * strictness.false_alarm_rate
        # A reworded step is now and then mistaken for another, so its small moves never count.
        keen = [s.number for s in self.steps if strictness.step_rate and (s.is_tool or not is_reworded)]
        shifts = self._frequencies.shifts(live, strictness.step_rate or rate, doubt, keen)
        shifts = [shift for shift in shifts if not self._is_fine(shift)]
        if strictness.step_rate:
            # A comparison finds a known step's rise in the opposite direction, as a loss.
            shifts = [s for s in shifts if s.step == NEW or s.live_share < s.reference_share]
        # The bound on the window's size is this test's margin for an alert, so it takes no second one.
        most = PARAMETERS.most_pattern_window if is_alert else size
        breaches = self._patterns.shift(live, rate, most) * verdict.step_shift_threshold
        largest = max([*(shift.adjusted for shift in shifts), breaches])
        verdict = replace(
            verdict,
            step_shift=largest if strictness.fixed_threshold is None else 0.0,
            traffic_changed=new_traffic or any(shift.is_explained for shift in shifts),
        )
        unusual = float((live.surprises > self._unusual_above).mean())
        status: Status = "traffic_change" if verdict.traffic_changed else "ok"
        changes: list[Change] = []
        # A reworded step is now and then mistaken for another, so only sure shifts explain a rewording.
        sure = [shift for shift in shifts if shift.adjusted > 1]
        listed = sure if is_reworded else [s for s in shifts if s.largest >= PARAMETERS.clear_share]
        if verdict.flowkl > verdict.threshold or verdict.step_shift > verdict.step_shift_threshold:
            status, changes = "drift", self._changes(scores, listed)
            changes = changes or [Change(OFF_PROCEDURE, _UNUSUAL, unusual)]
        elif is_reworded and self._minds_wording(strictness):
            status, changes = "drift", [Change(REWORDED, _UNUSUAL, reworded)]
        elif is_reworded:
            status = "reworded"
        elif verdict.traffic_changed:
            changes = self._changes(scores, listed)
        changes = [replace(c, interval=self._interval(c.expected, c.observed, size)) for c in changes]
        return self._with_examples(replace(verdict, status=status, changes=tuple(changes)), scores, unusual)

    def evidence(self, scores: Sequence[Score], strictness: Strictness) -> Floats:
        """Conversations by checks: what each adds to a sequential test whose limit is 1."""
        live = Sample(self._prepared(scores))
        shares = [self._frequencies.excess(live)]
        if self._minds_wording(strictness):
            shares.append((live.new_wording > self._reworded_above) - _UNUSUAL)
        rarity = self._surprise.excess(live.surprises) - PARAMETERS.rarity_allowance
        rate = PARAMETERS.sequential_budget * strictness.false_alarm_rate
        patterns = self._patterns.excess(live, rate, PARAMETERS.most_pattern_window)
        counted = np.hstack([np.column_stack(shares) - PARAMETERS.sequential_allowance, patterns])
        return np.column_stack([rarity / PARAMETERS.rarity_limit, counted / PARAMETERS.sequential_limit])

    def showing(self, pattern: Pattern, scores: Sequence[Score]) -> dict[int, int]:
        """The positions of the conversations that show a pattern, each with the turn at which it does."""
        turns = (self._turn_of(pattern, score) for score in self._prepared(scores))
        return {row: turn for row, turn in enumerate(turns) if turn is not None}

    def background(self, change: Change) -> float:
        """The share of correct conversations that `showing` gives for the change's pattern."""
        if change.pattern.kind == "missing":
            turns = (self._turn_of(change.pattern, score) for score in self._baseline.scores)
            return sum(turn is not None for turn in turns) / len(self._baseline)
        # The limit is set so that this many are flagged, and it is chance which of these kinds they get.
        return max(change.expected, CONVERSATION_FALSE_ALARM_RATE * (change.pattern.kind in _OF_THE_FLOW))

    def _turn_of(self, pattern: Pattern, score: Score) -> int | None:
        if pattern == OFF_PROCEDURE:
            return score.worst_turn if score.surprise > self._unusual_above else None
        if pattern == REWORDED:
            return score.worst_turn if score.new_wording > self._reworded_above else None
        if pattern.kind == "appeared":
            return score.steps.index(pattern.number) if pattern.number in score.steps else None
        own = next(filter(pattern.covers, score.findings), None)
        if own and own.kind == "missing" and pattern.step and pattern.step.text in self._prerequisites:
            # Some requests need no look-up, so it counts only if a call needed it or it was all but sure.
            is_needed = any(other.kind == "too_early" and own.step in other.after for other in score.findings)
            return own.turn if is_needed or own.weight > -np.log(CONVERSATION_FALSE_ALARM_RATE) else None
        return own.turn if own else None

    def _changes(self, scores: Sequence[Score], shifts: Sequence[statistics.Shift]) -> list[Change]:
        """Causes first."""
        changes = [of_shift(shift, scores, self.steps) for shift in shifts]
        has_new = any(change.step == NEW for change in changes)
        found = of_findings(scores, self.steps, self._usual)
        changes += [change for change in found if not (has_new and change.step == NEW)]
        return sorted(changes, key=lambda change: -self._importance(change, scores))[:MOST_CHANGES]

    def _importance(self, change: Change, scores: Sequence[Score]) -> float:
        """The change's rise, less the part that comes after another finding and may follow from that."""
        pattern, follows, caused = change.pattern, 0, 0
        for score in (score for score in scores if score.findings):
            turn = self._turn_of(pattern, score)
            if turn is None and pattern.kind == "missing" and pattern.number not in score.steps:
                turn = len(score.steps)
            follows += turn is not None and turn > score.findings[0].turn
            # A fault is plain to see, and explains its conversation's other findings at any turn.
            caused += turn is not None and score.findings[0].kind in FAULTS and pattern.kind not in FAULTS
        leading = 1 - follows / max(change.observed * len(scores), 1)
        weight = _LOSS_WEIGHT if pattern.kind == "missing" else 1
        return (change.observed - change.expected - caused / len(scores)) * leading * weight

    def _is_fine(self, shift: statistics.Shift) -> bool:
        kind = "missing" if shift.live_share < shift.reference_share else "appeared"
        return shift.step != NEW and any((p.kind, p.number) == (kind, shift.step) for p in self._fine)

    def _minds_wording(self, strictness: Strictness) -> bool:
        return strictness.alert_on_rewording and REWORDED not in self._fine

    def _prepared(self, scores: Sequence[Score]) -> Sequence[Score]:
        # A score that names no fit was stored, or made by hand.
        if any(s.fit not in (None, self._fit) or len(s.due) != len(self.steps) for s in scores):
            raise OffscriptError("Some of these scores are another reference's: score them with this one.")
        return [excused(score, self._fine) for score in scores] if self._fine else scores

    def _interval(self, expected: float, observed: float, size: int) -> tuple[float, float]:
        return statistics.rise_interval(expected, len(self._baseline), observed, size)

    def _with_examples(self, verdict: Verdict, scores: Sequence[Score], unusual: float) -> Verdict:
        # A faulty conversation counts only if it would not have been unusual anyway.
        usual, lead = _UNUSUAL, verdict.changes[0] if verdict.drifted else None
        estimate = np.array([unusual - usual, *self._interval(usual, unusual, len(scores))]) / (1 - usual)
        turns = self.showing(lead.pattern, scores) if lead else {}
        # One lost step or broken rule is not very surprising, and its own share counts it better.
        if lead and lead.interval and turns and lead.pattern != REWORDED:
            estimate = max(estimate, np.array([lead.observed - lead.expected, *lead.interval]), key=tuple)
        share, low, high = estimate.clip(0, 1).tolist()
        ranked = clearest(turns or self.showing(OFF_PROCEDURE, scores), scores)
        return replace(
            verdict,
            off_procedure_share=share,
            off_procedure_interval=(low, high),
            worst=tuple(ranked[:WORST_KEPT]),
            affected=tuple((row, scores[row].worst_turn or 0) for row in turns),
        )


def clearest(turns: dict[int, int], scores: Sequence[Score]) -> list[int]:
    """Ranks what `showing` gives. The clearest examples are those in which the pattern went wrong first."""
    return sorted(turns, key=lambda row: (scores[row].worst_turn != turns[row], -scores[row].surprise))
