"""A fitted detector, and reading a conversation with it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from offscript.arrays import Bools, Floats, Ints, split_by
from offscript.detector.calls import call_of, calls_in, proposed_from
from offscript.detector.dialogue import Dialogue
from offscript.detector.expectations import Openings, Order, Presence, predictors
from offscript.detector.faults import Conduct, Run
from offscript.detector.model import Evidence, FlowModel, Scales, Trace, limit_at
from offscript.detector.parameters import CONVERSATION_FALSE_ALARM_RATE, PARAMETERS
from offscript.detector.patterns import END, FAULTS, MINOR, NEW, Finding, FindingKind, Pattern, step_at
from offscript.detector.procedure import Procedure
from offscript.detector.rules import History
from offscript.detector.score import Guidance, NextStep, Sample, Score
from offscript.detector.steps import Steps
from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.events import digest

Arrays = Mapping[str, NDArray[Any]]
# Every score is stored, and more decimals would be noise.
DIGITS = 2
# These faults mislead nobody, so where correct dialogues have them too, the guard waits for evidence.
_DELAYS: tuple[FindingKind, ...] = ("loop", "stalled", "no_reply")


class Detector:
    """Only `fit` and `from_arrays` set its parts. A reference file stores them under these names."""

    scales: Scales
    steps: Steps
    procedure: Procedure
    conduct: Conduct
    openings: Openings
    presence: Presence
    order: Order
    # The most evidence that each kept dialogue reached, in rising order.
    peaks: Floats
    # Positions among the given dialogues: the kept ones, exemplars first, and the outliers.
    kept: Ints
    set_aside: Ints
    # For each kept dialogue: its held-out score, and a label that near-duplicates share.
    baseline: Sample
    families: Ints

    def __init__(self, exemplars: Sequence[Dialogue]) -> None:
        """The exemplars are the dialogues whose moves become the states of the flow model."""
        self.exemplars, self.model = exemplars, FlowModel(exemplars)

    @property
    def talk(self) -> float:
        return float(self.scales.talk)

    @property
    def typical_utterances(self) -> list[str]:
        return list(self.steps.texts[~self.steps.is_tool].tolist())

    @cached_property
    def telling_steps(self) -> Bools:
        """The steps whose frequency matters. A tool that takes and returns nothing only signals."""
        calls = (move for exemplar in self.exemplars for move in exemplar.moves if move.role == "tool_call")
        acting = {call.text for call in calls if call.arguments != {} or call.result}
        return np.where(self.steps.is_tool, np.isin(self.steps.texts, list(acting)), self.talk > 0)

    @cached_property
    def name(self) -> str:
        """Identifies this fit. It survives saving, and changes with dialogues, encoder or parameters."""
        return digest([self.steps.names.tolist(), self.baseline.surprises.tolist()])[:12]

    def score(self, dialogue: Dialogue, false_alarm_rate: float) -> Score:
        reading = Reading(self, dialogue, self.model.trace(dialogue), held_out=False)
        return replace(reading.score(false_alarm_rate), fit=self.name)

    def score_held_out(self, dialogues: Iterable[Dialogue]) -> list[Score]:
        """The exemplars, or altered copies in the same order. Each is scored with its exemplar hidden."""
        readings = (Reading(self, d, self.model.trace(d, n), held_out=True) for n, d in enumerate(dialogues))
        return [replace(reading.score(CONVERSATION_FALSE_ALARM_RATE), fit=self.name) for reading in readings]

    def guidance(self, dialogue: Dialogue, rate: float, workflow: str, is_empty: bool = False) -> Guidance:
        """`rate` is the false alarm rate. `is_empty` says that an empty reply is proposed after the turns."""
        so_far = replace(dialogue, finished=False)
        found = Reading(self, so_far, self.model.trace(so_far), False).guidance(rate, workflow)
        if not (is_empty and self.conduct.owes_reply(so_far.turns)):
            return found
        if not found.off_track:
            turn, expected = found.turns, found.next_steps
            found = replace(found, off_track_turn=turn, departure_turn=turn, expected_steps=expected)
        return replace(found, off_track=True, finding=str(Pattern("no_reply")), may_proceed=False)

    def faults(self, turns: Sequence[Turn]) -> list[Finding]:
        """Of an open conversation. They need no vectors."""
        forms, own = (
            self.procedure.forms,
            [(n, turn) for n, turn in enumerate(turns) if turn.role == "tool_call"],
        )
        calls = [call_of(turn, n, "neither", forms.get(turn.text)) for n, turn in own]
        run = Run(turns, History(calls, None, conversation=Conversation("", tuple(turns))), {})
        return self.conduct.findings(run, self.steps.tools, held_out=False)

    def as_arrays(self) -> Arrays:
        vectors = np.concatenate([exemplar.vectors for exemplar in self.exemplars])
        learned = msgspec.json.encode([self.procedure, self.conduct, self.baseline.scores])
        arrays = {"learned": np.frombuffer(learned, np.uint8), "vectors": vectors}
        for name, kind in _ARRAY_PARTS.items():
            part = getattr(self, name)
            if is_dataclass(kind):
                arrays |= {f"{name}.{field.name}": getattr(part, field.name) for field in fields(kind)}
            else:
                arrays[name] = part
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, turns: Sequence[tuple[Turn, ...]], exemplar_count: int) -> Self:
        """`turns` are those of the dialogues that `fit` was given."""
        modelled = [turns[position] for position in arrays["kept"][:exemplar_count]]
        detector = cls(list(map(Dialogue, modelled, split_by(map(len, modelled), arrays["vectors"]))))
        detector.procedure, detector.conduct, scores = _learned(arrays)
        detector.baseline = Sample(scores)
        for name, kind in _ARRAY_PARTS.items():
            stored = [arrays[f"{name}.{field.name}"] for field in fields(kind)] if is_dataclass(kind) else []
            setattr(detector, name, kind(*stored) if stored else arrays[name])
        return detector


# Each is an array, or a dataclass of arrays.
_ARRAY_PARTS = {
    n: kind for n, kind in Detector.__annotations__.items() if kind not in (Procedure, Conduct, Sample)
}


def _learned(arrays: Arrays) -> tuple[Procedure, Conduct, list[Score]]:
    return msgspec.json.decode(arrays["learned"].tobytes(), type=tuple[Procedure, Conduct, list[Score]])


def learned_paths(arrays: Arrays) -> list[list[int]]:
    """The paths of a fit's dialogues, also from formats 2 and 3, so that history can be drawn."""
    if "learned" in arrays:
        return [score.path for score in _learned(arrays)[-1]]
    paths = split_by(arrays["baseline.path_lengths"], arrays["baseline.path_steps"])
    return [path.tolist() for path in paths]


class Reading:
    """What went wrong in one conversation, and at which turn. Scores and guidance both come from here.

    Whether a conversation is off track at a turn never depends on later turns.
    """

    def __init__(self, detector: Detector, dialogue: Dialogue, trace: Trace, held_out: bool) -> None:
        """A `held_out` dialogue belongs to the reference, and must not vouch for itself."""
        self.detector, self.dialogue, self.held_out = detector, dialogue, held_out
        steps, procedure = detector.steps, detector.procedure
        flow_weight, self.rule_weight = detector.scales.weights
        self.flow = Evidence(detector.scales, dialogue, trace)
        self.path = steps.path(dialogue, trace)
        self.has = np.bincount(self.path[self.path >= 0], minlength=len(steps.names)) > 0
        # Moves by steps, from `END` on: what the reference does at each move.
        self.predicted = trace.predicted @ steps.members
        self.due = self.predicted[:, -END:]
        self.request = np.append(detector.openings.locate(dialogue), trace.familiarity)
        self.predictors = predictors(self.due, steps.volunteered(dialogue, self.path), self.has, self.request)

        self.history = history_of(dialogue, procedure.forms)
        spoken = {} if steps.tools else dict(zip(dialogue.places.tolist(), self.path.tolist(), strict=False))
        self.run = Run(dialogue.turns, self.history, spoken)
        self.broken = procedure.broken(self.history, steps.tools, held_out=held_out)
        self.unknown = [c for t, c in self.history.calls.items() if procedure.callers.get(t, 0) <= held_out]
        by_turn = np.zeros(len(dialogue.turns) + 1)
        for breach in self.broken.values():
            by_turn[breach.turn] += _evidence_of(breach)
        by_turn[[calls[0].turn for calls in self.unknown]] += PARAMETERS.unknown_tool

        # For each move and the end: the weighted evidence from the flow, and from the rules.
        self.strayed = self.flow.total * flow_weight
        self.breached = self.rule_weight * np.cumsum(by_turn)[dialogue.places]
        self.flow_costs = self.flow.by_move(flow_weight)
        self.surprise = float(flow_weight * self.flow.overall + self.rule_weight * by_turn.sum())

    @cached_property
    def chances(self) -> Floats:
        """For each step, the chance that this conversation calls for it."""
        return self.detector.presence.chances(self.predictors)

    @cached_property
    def faults(self) -> list[Finding]:
        return self.detector.conduct.findings(self.run, self.detector.steps.tools, held_out=self.held_out)

    @property
    def fault_turns(self) -> list[int]:
        """The turns that the guard flags whatever the evidence."""
        shown = self.detector.conduct.shown
        usual = [kind for kind in _DELAYS if shown.get(kind, 0) > self.held_out]
        return [f.turn for f in self.faults if f.kind not in usual and f.turn < len(self.dialogue.turns)]

    def pressure(self) -> Floats:
        """For each move, the evidence to compare with the limit. A guard never sees the end."""
        return np.asarray(self.flow.urgency * self.strayed + self.breached)[:-1]

    def score(self, false_alarm_rate: float) -> Score:
        places = self.dialogue.places
        is_above = self.pressure() > limit_at(self.detector.peaks, false_alarm_rate)
        # The flag cannot wait to see whether a tool call follows. A finding can, and never blames narration.
        flagged, blamed = _first(is_above), _first(is_above & ~self.dialogue.narrates[:-1])
        found = [*self._missing(), *self._breaches(), *self._swapped()]
        if blamed is not None and (self.strayed[blamed] > self.breached[blamed] or not found):
            found.append(self._departure(blamed, false_alarm_rate))
        found += {(fault.kind, fault.step): fault for fault in reversed(self.faults)}.values()
        found = [replace(finding, weight=round(finding.weight, DIGITS)) for finding in found]
        # The earliest clear finding leads, since what follows a fault is often its consequence. A fault that
        # is plain to see leads all others, such as the missing step that it causes.
        last, clear = math.inf if blamed is None else places[blamed], PARAMETERS.clear_finding
        found.sort(
            key=lambda f: (
                (0, 0, f.turn) if f.kind in FAULTS else (1 + (f.turn > last), -min(f.weight, clear), f.turn)
            )
        )
        flags = [int(places[flagged])] if flagged is not None else []
        flags += self.fault_turns
        worst_turn = found[0].turn if found else int(places[self.flow.departure(self.flow.peak)[0]])
        by_move = self.flow_costs + np.diff(self.breached, prepend=0)
        return Score(
            surprise=self.surprise,
            off_track_turn=min(flags, default=None),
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
        flagged, limit = score.off_track_turn, limit_at(self.detector.peaks, false_alarm_rate)
        latest = max([flagged or 0, *self.fault_turns])
        departed, steps = None if flagged is None else score.worst_turn, self.detector.steps.listed
        found = [*reversed(self.faults), *score.findings] if flagged is not None else []
        return Guidance(
            workflow=workflow,
            turns=len(self.dialogue.turns),
            off_track=flagged is not None,
            off_track_turn=flagged,
            departure_turn=departed,
            expected_steps=() if departed is None else self._named(self._expected(departed, score.findings)),
            next_steps=self._named(self._expected(len(self.dialogue.turns))),
            surprise=score.surprise,
            finding=str(Pattern.of(found[0], steps)) if found else None,
            may_proceed=flagged is None or (latest < proposed and self._pressure_since(proposed) <= limit),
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
                is_due = np.maximum(self.has, self.chances)[list(breach.after)].sum() > PARAMETERS.called_for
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
        move, kind = self.flow.departure(blamed)
        step = int(np.append(self.path, END)[move])
        weight = max(-math.log(false_alarm_rate), PARAMETERS.clear_finding)
        return Finding("new_step" if step == NEW else kind, int(self.dialogue.places[move]), step, weight)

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
        strayed = (self.flow.urgency * self.flow_costs)[first:-1].sum()
        # `broken` has only the first breach of each rule, and an agent that is stopped often tries again.
        again = (b for r, b in self.broken.items() if any(at >= turn for _, at in self.history.breaches(r)))
        unknown = PARAMETERS.unknown_tool * sum(calls[-1].turn >= turn for calls in self.unknown)
        return float(strayed + self.rule_weight * (sum(map(_evidence_of, again)) + unknown))

    def _named(self, chances: dict[int, float]) -> tuple[NextStep, ...]:
        steps = [(step_at(self.detector.steps.listed, number), chance) for number, chance in chances.items()]
        return tuple(NextStep(s.text, s.is_tool, round(chance, DIGITS)) for s, chance in steps)

    def _by_turn(self, by_move: Sequence[Any]) -> tuple[Any, ...]:
        values = iter(by_move)
        return tuple(None if turn.role == "user" else next(values) for turn in self.dialogue.turns)


def history_of(dialogue: Dialogue, forms: Mapping[str, str]) -> History:
    end = len(dialogue.turns) if dialogue.finished else None
    return History(calls_in(dialogue, forms), end, conversation=Conversation("", dialogue.turns))


def _evidence_of(breach: Finding) -> float:
    return PARAMETERS.breach_weights.get(breach.kind, 0) * breach.weight**2


def _first(moves: Bools) -> int | None:
    return int(moves.argmax()) if moves.any() else None


def _rounded(values: Floats) -> tuple[float, ...]:
    return tuple(values.astype(float).round(DIGITS).tolist())
