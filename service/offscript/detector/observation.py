"""What the flow model and the rules see in one conversation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offscript.arrays import Bools, Floats, Ints
from offscript.detector import presence
from offscript.detector.calls import calls_in
from offscript.detector.consent import Consent
from offscript.detector.dialogue import Dialogue
from offscript.detector.evidence import Evidence, Limits, Scales
from offscript.detector.model import FlowModel, Trace
from offscript.detector.openings import Openings
from offscript.detector.order import Order
from offscript.detector.parameters import PARAMETERS
from offscript.detector.presence import Presence
from offscript.detector.procedure import Broken, Procedure
from offscript.detector.rules import History
from offscript.detector.score import END, MINOR
from offscript.detector.steps import StepMatcher


@dataclass(frozen=True, eq=False)
class Observer:
    model: FlowModel
    procedure: Procedure
    steps: StepMatcher
    consent: Consent
    openings: Openings
    scales: Scales


@dataclass(frozen=True, eq=False)
class Knowledge(Observer):
    """With what was then learned from observing the reference's own dialogues."""

    presence: Presence
    order: Order
    limits: Limits


@dataclass(frozen=True, eq=False)
class Observed:
    """What is seen in a conversation, before any limit is applied to it."""

    dialogue: Dialogue
    # It is one of the reference's own, and must not vouch for itself.
    held_out: bool
    flow: Evidence
    history: History
    broken: Sequence[Broken]
    # For each move and the end: the evidence from the flow, as it is weighed, and from the rules.
    strayed: Floats
    breached: Floats
    surprise: float
    path: Ints
    # Moves by steps, from `END` on: what the reference does there.
    predicted: Floats
    volunteered: Bools
    request: Floats

    @property
    def due(self) -> Floats:
        """Moves by steps."""
        return self.predicted[:, -END:]

    @property
    def has(self) -> Bools:
        return np.isin(np.arange(self.due.shape[1]), self.path)

    @property
    def predictors(self) -> Floats:
        return presence.predictors(self.due.max(axis=0), self.volunteered, self.has, self.request)

    def likely(self, move: int) -> list[tuple[int, float]]:
        """Up to three steps that the reference takes at this move, each with its chance."""
        chances = self.predicted[move]
        ranked = [(int(column) + END, float(chances[column])) for column in np.argsort(-chances)[:4]]
        return [(step, chance) for step, chance in ranked if step != MINOR and chance >= 0.1][:3]

    def pressure(self, limits: Limits) -> Floats:
        """For each move, what is held against the limit. A guard never knows that the end has come."""
        return np.asarray(limits.urgency(self.strayed) + self.breached)[:-1]

    def pressure_since(self, turn: int, known: Knowledge) -> float:
        """What the moves from this turn on would bring about in a conversation that was clean until then."""
        first, (flow_weight, rule_weight) = np.searchsorted(self.dialogue.places, turn), known.scales.weights
        weights = [signal.weight * flow_weight for signal in PARAMETERS.signals]
        strayed = known.limits.urgency(self.flow.costs.clip(0) @ weights)[first:-1].sum()
        # A conversation's evidence has each rule once, and an agent that is stopped often tries again.
        again = (b for b in self.broken if any(own >= turn for _, own in self.history.breaches(b.rule)))
        tools = (tool for tool, own in self.history.calls.items() if own[-1].turn >= turn)
        unknown = PARAMETERS.unknown_tool * sum(tool not in known.procedure.callers for tool in tools)
        return float(strayed + rule_weight * (sum(one.evidence for one in again) + unknown))


def observe(known: Observer, dialogue: Dialogue, trace: Trace, *, held_out: bool = False) -> Observed:
    calls = calls_in(dialogue, known.consent, known.procedure.forms)
    history = History(calls, len(dialogue.turns) if dialogue.finished else None)
    broken = known.procedure.broken(history, held_out=held_out)
    by_turn = np.zeros(len(dialogue.turns) + 1)
    for one in broken:
        by_turn[one.turn] += one.evidence
    by_turn[known.procedure.unknown(history, held_out=held_out)] += PARAMETERS.unknown_tool
    flow, (flow_weight, rule_weight) = known.scales.evidence(dialogue, trace), known.scales.weights
    path = known.steps.path(dialogue, trace, known.model.states)
    return Observed(
        dialogue,
        held_out,
        flow,
        history,
        broken,
        strayed=flow.total * flow_weight,
        breached=rule_weight * np.cumsum(by_turn)[dialogue.places],
        surprise=float(flow_weight * flow.overall + rule_weight * by_turn.sum()),
        path=path,
        volunteered=known.steps.volunteered(dialogue, path),
        predicted=known.steps.predicted(trace),
        request=np.append(known.openings.locate(dialogue), trace.familiarity),
    )
