"""Read one conversation: what went wrong, and at which turn. Scores and guidance both come from here."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from offscript.arrays import Bools, Floats
from offscript.detector.calls import calls_in, proposed_from
from offscript.detector.dialogue import Dialogue
from offscript.detector.evidence import WEIGHTS, Evidence
from offscript.detector.expectations import predictors
from offscript.detector.model import MEANING, REPETITION, WORDING, Trace
from offscript.detector.parameters import PARAMETERS
from offscript.detector.rules import History
from offscript.detector.score import END, MINOR, NEW, Finding, FindingKind, Guidance, NextStep, Score

if TYPE_CHECKING:
    from offscript.detector.detector import Detector

T = TypeVar("T")

# Every score is stored, and more decimals would be noise.
DIGITS = 2
_SIGNS_OF: dict[int, FindingKind] = {WORDING: "new_step", MEANING: "new_step", REPETITION: "repeated"}


class Reading:
    """Whether a conversation is off track at a turn never depends on later turns."""

    def __init__(self, detector: "Detector", dialogue: Dialogue, trace: Trace, held_out: bool) -> None:
        """A `held_out` dialogue belongs to the reference, and must not vouch for itself."""
        self.detector, self.dialogue, self.held_out = detector, dialogue, held_out
        steps, procedure = detector.steps, detector.procedure
        flow_weight, self.rule_weight = detector.scales.weights
        self.flow = Evidence(detector.scales, dialogue, trace)
        self.path = steps.path(dialogue, trace, detector.model)
        self.has = np.isin(np.arange(len(steps.names)), self.path)
        # Moves by steps, from `END` on: what the reference does at each move.
        self.predicted = steps.predicted(trace)
        self.due = self.predicted[:, -END:]
        self.request = np.append(detector.openings.locate(dialogue), trace.familiarity)
        self.predictors = predictors(self.due, steps.volunteered(dialogue, self.path), self.has, self.request)

        calls = calls_in(dialogue, detector.consent, procedure.forms)
        self.history = History(calls, len(dialogue.turns) if dialogue.finished else None)
        self.broken = procedure.broken(self.history, steps.tools, held_out=held_out)
        self.unknown = [c for t, c in self.history.calls.items() if procedure.callers.get(t, 0) <= held_out]
        by_turn = np.zeros(len(dialogue.turns) + 1)
        for breach in self.broken.values():
            by_turn[breach.turn] += _evidence_of(breach)
        by_turn[[calls[0].turn for calls in self.unknown]] += PARAMETERS.unknown_tool

        # For each move and the end: the weighted evidence from the flow, and from the rules.
        self.strayed = self.flow.total * flow_weight
        self.breached = self.rule_weight * np.cumsum(by_turn)[dialogue.places]
        self.flow_costs = self.flow.costs.clip(0) @ (WEIGHTS * flow_weight)
        self.surprise = float(flow_weight * self.flow.overall + self.rule_weight * by_turn.sum())

    @cached_property
    def chances(self) -> Floats:
        """For each step, the chance that this conversation calls for it."""
        return self.detector.presence.chances(self.predictors)

    def pressure(self) -> Floats:
        """For each move, the evidence to compare with the limit. A guard never sees the end."""
        return np.asarray(self.detector.limits.urgency(self.strayed) + self.breached)[:-1]

    def score(self, false_alarm_rate: float) -> Score:
        places, is_above = self.dialogue.places, self.pressure() > self.detector.limits.at(false_alarm_rate)
        # The flag cannot wait to see whether a tool call follows. A finding can, and never blames narration.
        flagged, blamed = _first(is_above), _first(is_above & ~self.dialogue.narrates[:-1])
        found = [*self._missing(), *self._breaches(), *self._swapped()]
        if blamed is not None and (self.strayed[blamed] > self.breached[blamed] or not found):
            found.append(self._departure(blamed, false_alarm_rate))
        found = [replace(finding, weight=round(finding.weight, DIGITS)) for finding in found]
        # The earliest clear finding leads, since what follows a fault is often its consequence.
        last = math.inf if blamed is None else places[blamed]
        found.sort(key=lambda f: (f.turn > last, -min(f.weight, PARAMETERS.clear_finding), f.turn))
        worst_turn = found[0].turn if found else int(places[self.flow.departure(self.flow.peak)[0]])
        by_move = self.flow_costs + np.diff(self.breached, prepend=0)
        return Score(
            surprise=self.surprise,
            off_track_turn=None if flagged is None else int(places[flagged]),
            turn_surprise=self._by_turn(_rounded(by_move[:-1])),
            steps=self._by_turn(self.path.tolist()),
            worst_turn=worst_turn,
            expected_steps=tuple(self._expected(worst_turn, found)),
            request=_rounded(self.request),
            due=_rounded(self.chances),
            findings=tuple(found),
            new_wording=round(self.flow.new_wording, DIGITS),
        )

    def guidance(self, false_alarm_rate: float, workflow: str) -> Guidance:
        score, proposed = self.score(false_alarm_rate), proposed_from(self.dialogue.turns)
        flagged, limit = score.off_track_turn, self.detector.limits.at(false_alarm_rate)
        departed = None if flagged is None else score.worst_turn
        return Guidance(
            workflow=workflow,
            turns=len(self.dialogue.turns),
            off_track=flagged is not None,
            off_track_turn=flagged,
            departure_turn=departed,
            expected_steps=() if departed is None else self._named(self._expected(departed, score.findings)),
            next_steps=self._named(self._expected(len(self.dialogue.turns))),
            surprise=score.surprise,
            may_proceed=flagged is None or (flagged < proposed and self._pressure_since(proposed) <= limit),
        )

    def _missing(self) -> Iterator[Finding]:
        if not self.dialogue.finished:
            return
        # A broken rule that needs a step also shows that the step was called for.
        needed: dict[int, float] = defaultdict(float)
        for breach in self.broken.values():
            if breach.kind == "missing" or len(breach.after) == 1:
                (step,) = breach.after or (breach.step,)
                needed[step] = max(needed[step], breach.weight)
        for step in np.flatnonzero(~self.has).tolist():
            weight = -math.log(max(1 - self.chances[step], PARAMETERS.least_chance))
            if needed[step] > PARAMETERS.clear_finding:
                weight = max(weight, needed[step])
            if weight > PARAMETERS.least_finding:
                move = (self.due[:, step] >= PARAMETERS.due_share * self.due[:, step].max()).argmax()
                yield Finding("missing", int(self.dialogue.places[move]), step, weight)

    def _breaches(self) -> Iterator[Finding]:
        for breach in self.broken.values():
            # In talk, a step often comes first only because the same requests call for both steps.
            if breach.after and self.detector.talk > 0.5:
                is_due = any(self.has[s] or self.chances[s] > PARAMETERS.called_for for s in breach.after)
                if not is_due or breach.weight <= PARAMETERS.least_precedence:
                    continue
            if breach.kind != "missing" and breach.weight > PARAMETERS.least_finding:
                yield breach

    def _swapped(self) -> Iterator[Finding]:
        move, awaited, weight = self.detector.order.worst_inversion(self.path, held_out=self.held_out)
        if weight > PARAMETERS.least_inversion:
            turn = int(self.dialogue.places[move])
            yield Finding("swapped", turn, int(self.path[move]), weight, (awaited,))

    def _departure(self, blamed: int, false_alarm_rate: float) -> Finding:
        move, signal = self.flow.departure(blamed)
        step = int(np.append(self.path, END)[move])
        kind = "new_step" if step == NEW else _SIGNS_OF.get(signal, "out_of_order")
        weight = max(-math.log(false_alarm_rate), PARAMETERS.clear_finding)
        return Finding(kind, int(self.dialogue.places[move]), step, weight)

    def _expected(self, turn: int, findings: Sequence[Finding] = ()) -> dict[int, float]:
        """Up to three steps that should come at this turn, likeliest first, with their chances."""
        if findings and (lead := findings[0]).kind in ("missing", "too_early", "swapped"):
            return dict.fromkeys(lead.after or (lead.step,), 1 - math.exp(-lead.weight))
        chances = self.predicted[np.searchsorted(self.dialogue.places, turn)]
        ranked = [(int(column) + END, float(chances[column])) for column in np.argsort(-chances)[:4]]
        return dict([(step, chance) for step, chance in ranked if step != MINOR and chance >= 0.1][:3])

    def _pressure_since(self, turn: int) -> float:
        """The evidence of the moves from this turn on, as if the conversation had been clean until then."""
        first = np.searchsorted(self.dialogue.places, turn)
        strayed = self.detector.limits.urgency(self.flow_costs)[first:-1].sum()
        # `broken` has only the first breach of each rule, and an agent that is stopped often tries again.
        again = (b for r, b in self.broken.items() if any(at >= turn for _, at in self.history.breaches(r)))
        unknown = PARAMETERS.unknown_tool * sum(calls[-1].turn >= turn for calls in self.unknown)
        return float(strayed + self.rule_weight * (sum(map(_evidence_of, again)) + unknown))

    def _named(self, chances: dict[int, float]) -> tuple[NextStep, ...]:
        steps = self.detector.steps
        return tuple(
            NextStep(steps.name(step), step >= 0 and bool(steps.is_tool[step]), round(chance, DIGITS))
            for step, chance in chances.items()
        )

    def _by_turn(self, by_move: Sequence[T]) -> tuple[T | None, ...]:
        values = iter(by_move)
        return tuple(None if turn.role == "user" else next(values) for turn in self.dialogue.turns)


def _evidence_of(breach: Finding) -> float:
    return PARAMETERS.breach_weights.get(breach.kind, 0) * breach.weight**2


def _first(moves: Bools) -> int | None:
    return int(moves.argmax()) if moves.any() else None


def _rounded(values: Floats) -> tuple[float, ...]:
    return tuple(values.astype(float).round(DIGITS).tolist())
