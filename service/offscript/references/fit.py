"""Everything learned from a set of correct dialogues, and scoring with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TypeVar

import numpy as np

from offscript.drift.sample import Sample
from offscript.drift.traits import Trait
from offscript.drift.window import WindowTest
from offscript.flow import guard, surprise
from offscript.flow.dialogue import Dialogue, Floats, Ints
from offscript.flow.guard import Guard
from offscript.flow.guidance import Guidance, NextStep
from offscript.flow.kin import families
from offscript.flow.model import FlowModel, Trace
from offscript.flow.published import PublishedFlow
from offscript.flow.requests import Requests, learn_requests
from offscript.flow.score import Score
from offscript.flow.signature import Signatures
from offscript.flow.steps import Steps, learn_steps
from offscript.flow.surprise import Scales

T = TypeVar("T")

PUBLISHED_DIALOGUES = 200
# Stored with every score, and more would be noise.
DIGITS = 2


@dataclass(frozen=True, eq=False)
class Fit:
    # The dialogues whose moves are the model's states.
    exemplars: Sequence[Dialogue]
    model: FlowModel
    steps: Steps
    requests: Requests
    scales: Scales
    guard: Guard
    baseline: Sample
    families: Ints

    @cached_property
    def window_test(self) -> WindowTest:
        return WindowTest(self.baseline, self.families, self.steps)

    @cached_property
    def published(self) -> PublishedFlow:
        return PublishedFlow(self.exemplars[:PUBLISHED_DIALOGUES])

    @cached_property
    def signatures(self) -> Signatures:
        return Signatures.unpacked(b"".join(Signatures.of(exemplar).packed() for exemplar in self.exemplars))

    @property
    def step_shares(self) -> list[float]:
        """The share of dialogues that have each step."""
        return [self.baseline.traits.share(Trait("step", step)) for step in range(len(self.steps.names))]

    def score(self, dialogue: Dialogue, false_alarm_rate: float, *, without: int | None = None) -> Score:
        trace = self.model.trace(dialogue, without=without)
        signals = surprise.adjusted_signals(dialogue, trace, self.scales.usual_novelty)
        by_move = self.scales.move_surprise(signals)
        off_track = self._first_off_track(dialogue, trace, false_alarm_rate)
        worst = self.scales.departure(by_move if dialogue.finished or len(by_move) == 1 else by_move[:-1])
        return replace(
            _outline(dialogue, trace, self.steps, self.requests),
            surprise=self.scales.surprise(signals, finished=dialogue.finished),
            off_track_turn=None if off_track is None else int(dialogue.places[off_track]),
            turn_surprise=_by_turn(dialogue, _rounded(by_move[:-1])),
            worst_turn=int(dialogue.places[worst]),
            expected_steps=tuple(step for step, _ in self.steps.expected(trace, worst)),
        )

    def guide(self, dialogue: Dialogue, false_alarm_rate: float, workflow: str) -> Guidance:
        trace = self.model.trace(dialogue)
        signals = surprise.adjusted_signals(dialogue, trace, self.scales.usual_novelty)
        off_track = left = self._first_off_track(dialogue, trace, false_alarm_rate)
        if off_track is not None:
            left = self.scales.departure(self.scales.move_surprise(signals)[: off_track + 1])
        return Guidance(
            workflow=workflow,
            turns=len(dialogue.turns),
            off_track=off_track is not None,
            off_track_turn=None if off_track is None else int(dialogue.places[off_track]),
            departure_turn=None if left is None else int(dialogue.places[left]),
            expected_steps=() if left is None else self._steps_at(trace, left),
            next_steps=self._steps_at(trace, len(dialogue.moves)),
            surprise=self.scales.surprise(signals, finished=False),
        )

    def _first_off_track(self, dialogue: Dialogue, trace: Trace, false_alarm_rate: float) -> int | None:
        return self.guard.first_off_track(guard.measure(dialogue, trace, self.steps), trace, false_alarm_rate)

    def _steps_at(self, trace: Trace, move: int) -> tuple[NextStep, ...]:
        return tuple(
            NextStep(
                self.steps.name(step), step >= 0 and bool(self.steps.is_tool[step]), round(chance, DIGITS)
            )
            for step, chance in self.steps.expected(trace, move)
        )


def fit(dialogues: Sequence[Dialogue], exemplar_count: int) -> Fit:
    """The first dialogues become the model. All of them, each held out, calibrate it."""
    exemplars = dialogues[:exemplar_count]
    model, requests = FlowModel(exemplars), learn_requests(dialogues)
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
        outlines.append(_outline(dialogue, trace, steps, requests))

    scales = surprise.learn_scales(usual_novelty, signals)
    surprises = np.array([scales.surprise(own, finished=True) for own in signals])
    baseline = replace(Sample.of(outlines), surprises=surprises)
    learned = guard.learn_guard(usual_signs, signs)
    return Fit(exemplars, model, steps, requests, scales, learned, baseline, families(dialogues))


def _outline(dialogue: Dialogue, trace: Trace, steps: Steps, requests: Requests) -> Score:
    """The parts of a score that need no calibration."""
    return Score(
        surprise=0.0,
        off_track_turn=None,
        steps=_by_turn(dialogue, steps.path(trace).tolist()),
        request=_rounded(np.append(requests.locate(dialogue), trace.familiarity)),
        due=_rounded(steps.due(trace)),
    )


def _rounded(values: Floats) -> tuple[float, ...]:
    return tuple(values.astype(float).round(DIGITS).tolist())


def _by_turn(dialogue: Dialogue, by_move: Sequence[T]) -> tuple[T | None, ...]:
    values = dict(zip(dialogue.places[:-1].tolist(), by_move, strict=True))
    return tuple(values.get(turn) for turn in range(len(dialogue.turns)))
