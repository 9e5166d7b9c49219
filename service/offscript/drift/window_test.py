"""Test one window against the held-out scores of its reference, and explain the result."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from offscript.arrays import Bools, Floats
from offscript.detector import CONVERSATION_FALSE_ALARM_RATE, PARAMETERS, Detector, Sample, Score
from offscript.drift.broken_rules import BrokenRulesTest
from offscript.drift.changes import Explained, explain, turns_showing
from offscript.drift.excuses import Excuse, excused
from offscript.drift.flowkl import SurpriseTest
from offscript.drift.statistics import excess_share
from offscript.drift.step_frequency import StepFrequencyTest
from offscript.drift.traffic import Traffic, compare_traffic
from offscript.drift.verdict import FEWEST_CONVERSATIONS, Change, ChangeKind, Status, Verdict
from offscript_consumers.errors import OffscriptError

WORST_KEPT = 5
_OF_THE_FLOW = ("new_step", "out_of_order", "repeated")
_WORDS: dict[ChangeKind, str] = {
    "off_procedure": "conversations stray from the procedure, at no step in particular",
    "reworded": "the agent takes the same steps in other words",
}


@dataclass(frozen=True, slots=True)
class Strictness:
    """The defaults are those of the service and of `check`."""

    false_alarm_rate: float = 0.01
    # An alert asks for a minimum effect as well as significance.
    minimum_effect: bool = True
    # Replaces the calibrated threshold, and makes FlowKL the only test of the procedure.
    fixed_threshold: float | None = None
    alert_on_rewording: bool = False


class WindowTest:
    def __init__(self, detector: Detector) -> None:
        baseline, families = detector.baseline, detector.families
        self._baseline, self._families, self._steps = baseline, families, detector.steps
        self._fit, self._talk = detector.name, detector.talk
        self._surprise = SurpriseTest(baseline.surprises, families, detector.talk)
        self._frequencies = StepFrequencyTest(baseline, families, detector.telling_steps)
        self._rules = BrokenRulesTest(baseline)
        # The margins keep rounding from making a uniform reference's own twin unusual.
        self._unusual_above = 1.01 * _high(baseline.surprises) + 1e-6
        self._reworded_above = _high(baseline.new_wording) + PARAMETERS.least_new_wording
        self._excuses: Sequence[Excuse] = ()

    def excusing(self, excuses: Sequence[Excuse]) -> Self:
        """The same test, for which these changes are no drift."""
        test = copy(self)
        test._excuses = excuses
        return test

    def threshold(self, size: int, strictness: Strictness, doubt: float = 1.0, times: float = 1.0) -> float:
        if strictness.fixed_threshold is not None:
            return strictness.fixed_threshold
        rate = PARAMETERS.flowkl_budget * strictness.false_alarm_rate
        return self._surprise.threshold(
            size, rate, doubt, minimum_effect=strictness.minimum_effect, times=times
        )

    def compare(self, scores: Sequence[Score], strictness: Strictness) -> Verdict:
        scores = self._prepared(scores)
        live = Sample.of(scores)
        is_enough, traffic = len(scores) >= FEWEST_CONVERSATIONS, Traffic(changed=False, doubt=1.0)
        if is_enough:
            traffic = compare_traffic(self._baseline.requests, self._families, live.requests)
        reworded = live.new_wording > self._reworded_above
        is_reworded = is_enough and bool(reworded.mean() >= PARAMETERS.reworded_share)
        # Rules hold whatever users ask for, so other traffic, like other words, casts doubt only on the flow.
        doubt = 1 + self._talk * (traffic.doubt - 1)
        is_wholly = is_enough and bool(reworded.mean() >= PARAMETERS.wholly_reworded_share)
        times = 1 + self._talk * PARAMETERS.reworded_rarity * is_wholly
        verdict = Verdict(
            status="too_little_data",
            conversations=len(scores),
            flowkl=self._surprise.flowkl(live.surprises),
            threshold=self.threshold(len(scores), strictness, doubt, times),
            step_shift_threshold=PARAMETERS.alerting_step_shift if strictness.minimum_effect else 1.0,
            wording_changed=is_reworded,
        )
        if not is_enough:
            return verdict

        rate = (1 - PARAMETERS.flowkl_budget) * strictness.false_alarm_rate
        shifts = self._frequencies.shifts(live, rate, traffic.doubt)
        shifts = [shift for shift in shifts if not any(e.covers_shift(shift) for e in self._excuses)]
        most = PARAMETERS.most_rule_window if strictness.minimum_effect else len(live)
        breaches = self._rules.shifts(live, rate * PARAMETERS.rule_budget, most, self._talk)
        largest = max([*(shift.adjusted for shift in shifts), *breaches.values()])
        verdict = replace(
            verdict,
            step_shift=largest if strictness.fixed_threshold is None else 0.0,
            traffic_changed=traffic.changed or any(shift.is_explained for shift in shifts),
        )
        unusual, explained = live.surprises > self._unusual_above, []
        status: Status = "reworded" if is_reworded else "traffic_change" if verdict.traffic_changed else "ok"
        if verdict.flowkl > verdict.threshold or verdict.step_shift > verdict.step_shift_threshold:
            status = "drift"
            explained = explain(scores, self._baseline, shifts, self._steps, is_reworded=is_reworded)
            explained = explained or [_in_general("off_procedure", scores, unusual)]
        elif is_reworded and self._minds_wording(strictness):
            status, explained = "drift", [_in_general("reworded", scores, reworded)]
        elif status == "traffic_change":
            explained = explain(scores, self._baseline, shifts, self._steps, is_reworded=False)
        verdict = replace(verdict, status=status, changes=tuple(one.change for one in explained))
        return self._with_examples(verdict, scores, unusual, explained[0] if verdict.drifted else None)

    def evidence(self, scores: Sequence[Score], strictness: Strictness) -> Floats:
        """Conversations by checks: what each adds to a sequential test whose limit is 1."""
        live = Sample.of(self._prepared(scores))
        shares = [self._frequencies.excess(live), self._rules.excess(live)]
        if self._minds_wording(strictness):
            shares.append((live.new_wording > self._reworded_above) - PARAMETERS.unusual_share)
        rarity = self._surprise.excess(live.surprises) - PARAMETERS.rarity_allowance
        counted = (np.column_stack(shares) - PARAMETERS.sequential_allowance) / PARAMETERS.sequential_limit
        return np.column_stack([rarity / PARAMETERS.rarity_limit, counted])

    def showing(self, change: Change, scores: Sequence[Score]) -> Mapping[int, int]:
        """The conversations that show a change of one of this reference's windows, each with its turn."""
        scores = self._prepared(scores)
        if change.step is not None or change.finding is not None or not scores:
            return turns_showing(change, scores)
        live = Sample.of(scores)
        if change.kind == "reworded":
            return _in_general("reworded", scores, live.new_wording > self._reworded_above).turns
        return _in_general("off_procedure", scores, live.surprises > self._unusual_above).turns

    def usual_share(self, change: Change) -> float:
        """The share of correct conversations that show it."""
        if change.finding in _OF_THE_FLOW:
            # The limit is set so that this many are flagged, and it is chance which of these names they get.
            return max(change.reference_share, CONVERSATION_FALSE_ALARM_RATE)
        if change.kind != "vanished":
            return change.reference_share
        covers = Excuse("missing", change.step).covers
        return len({row for row, found in self._baseline.findings if covers(found)}) / len(self._baseline)

    def _minds_wording(self, strictness: Strictness) -> bool:
        return strictness.alert_on_rewording and all(e.cause != "reworded" for e in self._excuses)

    def _prepared(self, scores: Sequence[Score]) -> Sequence[Score]:
        # A score that names no fit was stored, or made by hand.
        if any(s.fit not in (None, self._fit) or len(s.due) != len(self._steps.names) for s in scores):
            raise OffscriptError("Some of these scores are another reference's: score them with this one.")
        return [excused(score, self._excuses) for score in scores] if self._excuses else scores

    def _with_examples(
        self, verdict: Verdict, scores: Sequence[Score], unusual: Bools, lead: Explained | None
    ) -> Verdict:
        size, usual = len(self._baseline), PARAMETERS.unusual_share
        estimates = [excess_share(unusual, usual, size, room=1 - usual)]
        ranked = sorted(np.flatnonzero(unusual).tolist(), key=lambda row: -scores[row].surprise)
        if lead is not None and lead.turns:
            # One lost step or broken rule is not very surprising, and its own share counts it better.
            if lead.change.kind != "reworded":
                estimates.append(excess_share(lead.seen, lead.usual, size, room=1))
            # The clearest examples are those in which this is what went wrong first.
            turns = lead.turns
            ranked = sorted(
                turns, key=lambda row: (scores[row].worst_turn != turns[row], -scores[row].surprise)
            )
        share, interval = max(estimates)
        return replace(
            verdict,
            off_procedure_share=share,
            off_procedure_interval=interval,
            worst=tuple(ranked[:WORST_KEPT]),
            affected=tuple(sorted(lead.turns.items())) if lead else (),
        )


def _high(values: Floats) -> float:
    return float(np.quantile(values, 1 - PARAMETERS.unusual_share, method="weibull"))


def _in_general(kind: ChangeKind, scores: Sequence[Score], seen: Bools) -> Explained:
    change = Change(kind, _WORDS[kind], None, None, PARAMETERS.unusual_share, float(seen.mean()))
    turns = {row: scores[row].worst_turn or 0 for row in np.flatnonzero(seen).tolist()}
    return Explained(change, turns, seen, PARAMETERS.unusual_share)
