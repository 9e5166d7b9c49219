"""Everything learned from a set of correct dialogues, and reading a conversation with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from offscript.arrays import Floats, Ints
from offscript.detector import guard, surprise
from offscript.detector.dialogue import Dialogue
from offscript.detector.guard import Guard
from offscript.detector.model import FlowModel, Trace
from offscript.detector.near_duplicates import families
from offscript.detector.openings import Openings, learn_openings
from offscript.detector.parameters import PARAMETERS
from offscript.detector.sample import Sample, split_paths
from offscript.detector.score import Guidance, NextStep, Score, Steps
from offscript.detector.steps import StepMatcher, learn_steps
from offscript.detector.surprise import Scales
from offscript_consumers.conversation import Turn
from offscript_consumers.events import digest

T = TypeVar("T")
Arrays = Mapping[str, NDArray[Any]]

# Stored with every score, and more would be noise.
DIGITS = 2
# Dataclasses of arrays, by their name in a reference file.
_PARTS: dict[str, Any] = {
    "steps": StepMatcher,
    "baseline": Sample,
    "requests": Openings,
    "scales": Scales,
    "guard": Guard,
}


@dataclass(frozen=True, eq=False)
class Detector:
    # The dialogues whose moves are the model's states.
    exemplars: Sequence[Dialogue]
    # A label for each dialogue of the baseline, the same for near-duplicates.
    families: Ints
    _model: FlowModel
    steps: StepMatcher
    # Each reference dialogue, scored as a stranger.
    baseline: Sample
    _openings: Openings
    _scales: Scales
    _guard: Guard

    @cached_property
    def name(self) -> str:
        """Of this fit. It survives saving, and differs for other dialogues, encoders or parameters."""
        return digest([self.steps.names.tolist(), self.baseline.surprises.tolist()])[:12]

    def begin(self, *, without: int | None = None) -> "Reading":
        """`without` hides one exemplar, so that it can be read as a stranger."""
        return Reading(self, Dialogue((), self.exemplars[0].vectors[:0], finished=False), without)

    def score(self, dialogue: Dialogue, false_alarm_rate: float, *, without: int | None = None) -> Score:
        return self.begin(without=without).advance(dialogue).score(false_alarm_rate)

    def as_arrays(self) -> Arrays:
        parts = (self.steps, self.baseline, self._openings, self._scales, self._guard)
        return {
            "families": self.families,
            "vectors": np.concatenate([exemplar.vectors for exemplar in self.exemplars]),
            **{
                f"{name}.{field.name}": getattr(part, field.name)
                for (name, kind), part in zip(_PARTS.items(), parts, strict=True)
                for field in fields(kind)
            },
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, exemplar_turns: Sequence[tuple[Turn, ...]]) -> Self:
        vectors = np.split(arrays["vectors"], np.cumsum([len(own) for own in exemplar_turns])[:-1])
        exemplars = list(map(Dialogue, exemplar_turns, vectors))
        parts = (kind(*(arrays[f"{name}.{f.name}"] for f in fields(kind))) for name, kind in _PARTS.items())
        return cls(exemplars, arrays["families"], FlowModel(exemplars), *parts)


def learned_paths(arrays: Arrays) -> tuple[Steps, list[list[int]]]:
    """A fit's steps and its dialogues' paths. Every version writes these alike, so history can be drawn."""
    steps = Steps(arrays["steps.names"], arrays["steps.is_tool"])
    return steps, split_paths(arrays["baseline.path_steps"], arrays["baseline.path_lengths"])


@dataclass(frozen=True, eq=False)
class Reading:
    """One conversation so far. What it says of a turn never depends on later turns."""

    _detector: Detector
    _dialogue: Dialogue
    _without: int | None

    def advance(self, more: Dialogue) -> Self:
        """By one turn or several. The work is done when an answer is asked for, over all turns at once."""
        known = self._dialogue
        if known.turns:
            more = Dialogue(known.turns + more.turns, np.vstack([known.vectors, more.vectors]), more.finished)
        return replace(self, _dialogue=more)

    def score(self, false_alarm_rate: float) -> Score:
        dialogue, detector = self._dialogue, self._detector
        by_move, off_track = detector._scales.move_surprise(self._signals), self._off_track(false_alarm_rate)
        worst = detector._scales.departure(
            by_move if dialogue.finished or len(by_move) == 1 else by_move[:-1]
        )
        return replace(
            _outline(dialogue, self._trace, detector.steps, detector._openings),
            surprise=detector._scales.surprise(self._signals, finished=dialogue.finished),
            off_track_turn=self._turn_of(off_track),
            turn_surprise=_by_turn(dialogue, _rounded(by_move[:-1])),
            worst_turn=self._turn_of(worst),
            expected_steps=tuple(step for step, _ in detector.steps.expected(self._trace, worst)),
            fit=detector.name,
        )

    def guidance(self, false_alarm_rate: float, workflow: str) -> Guidance:
        scales = self._detector._scales
        off_track = left = self._off_track(false_alarm_rate)
        if off_track is not None:
            left = scales.departure(scales.move_surprise(self._signals)[: off_track + 1])
        return Guidance(
            workflow=workflow,
            turns=len(self._dialogue.turns),
            off_track=off_track is not None,
            off_track_turn=self._turn_of(off_track),
            departure_turn=self._turn_of(left),
            expected_steps=() if left is None else self._steps_at(left),
            next_steps=self._steps_at(len(self._dialogue.moves)),
            surprise=scales.surprise(self._signals, finished=False),
        )

    @cached_property
    def _trace(self) -> Trace:
        return self._detector._model.trace(self._dialogue, without=self._without)

    @cached_property
    def _signals(self) -> Floats:
        return surprise.adjusted_signals(self._dialogue, self._trace, self._detector._scales.usual_novelty)

    def _off_track(self, false_alarm_rate: float) -> int | None:
        measured = guard.measure(self._dialogue, self._trace, self._detector.steps)
        return self._detector._guard.first_off_track(measured, self._trace, false_alarm_rate)

    def _turn_of(self, move: int | None) -> int | None:
        return None if move is None else int(self._dialogue.places[move])

    def _steps_at(self, move: int) -> tuple[NextStep, ...]:
        steps = self._detector.steps
        return tuple(
            NextStep(steps.name(step), step >= 0 and bool(steps.is_tool[step]), round(chance, DIGITS))
            for step, chance in steps.expected(self._trace, move)
        )


def fit(dialogues: Sequence[Dialogue]) -> Detector:
    """The first dialogues become the model. All of them, each held out, calibrate it."""
    states = np.cumsum([len(dialogue.places) for dialogue in dialogues])
    exemplar_count = max(PARAMETERS.fewest_exemplars, int((states <= PARAMETERS.most_states).sum()))
    exemplars = dialogues[:exemplar_count]
    model, openings = FlowModel(exemplars), learn_openings(dialogues)
    steps = learn_steps(exemplars, model.states)
    own_traces = [model.trace(dialogue, without=number) for number, dialogue in enumerate(exemplars)]
    usual_novelty = surprise.usual_novelty(own_traces)
    measured = (
        guard.measure(dialogue, trace, steps) for dialogue, trace in zip(exemplars, own_traces, strict=True)
    )
    usual_signs = np.concatenate(list(measured), dtype=np.float32)

    signals, signs, outlines = [], [], []
    traces = chain(own_traces, map(model.trace, dialogues[exemplar_count:]))
    for dialogue, trace in zip(dialogues, traces, strict=True):
        signals.append(surprise.adjusted_signals(dialogue, trace, usual_novelty))
        signs.append(guard.unusual(guard.measure(dialogue, trace, steps), trace, usual_signs))
        outlines.append(_outline(dialogue, trace, steps, openings))

    scales = surprise.learn_scales(usual_novelty, signals)
    surprises = np.array([scales.surprise(own, finished=True) for own in signals])
    baseline = replace(Sample.of(outlines), surprises=surprises)
    learned = guard.learn_guard(usual_signs, signs)
    return Detector(exemplars, families(dialogues), model, steps, baseline, openings, scales, learned)


def _outline(dialogue: Dialogue, trace: Trace, steps: StepMatcher, openings: Openings) -> Score:
    """The parts of a score that need no calibration."""
    return Score(
        surprise=0.0,
        off_track_turn=None,
        steps=_by_turn(dialogue, steps.path(trace).tolist()),
        request=_rounded(np.append(openings.locate(dialogue), trace.familiarity)),
        due=_rounded(steps.due(trace)),
    )


def _rounded(values: Floats) -> tuple[float, ...]:
    return tuple(values.astype(float).round(DIGITS).tolist())


def _by_turn(dialogue: Dialogue, by_move: Sequence[T]) -> tuple[T | None, ...]:
    values = dict(zip(dialogue.places[:-1].tolist(), by_move, strict=True))
    return tuple(values.get(turn) for turn in range(len(dialogue.turns)))
