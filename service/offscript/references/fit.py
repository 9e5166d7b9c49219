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
from offscript.flow import surprise
from offscript.flow.dialogue import Dialogue, Floats, Ints
from offscript.flow.kin import families
from offscript.flow.model import FlowModel, Trace
from offscript.flow.published import PublishedFlow
from offscript.flow.requests import Requests, learn_requests
from offscript.flow.score import Score
from offscript.flow.signature import Signatures
from offscript.flow.steps import Steps, learn_steps
from offscript.flow.surprise import Guard, Scales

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
        off_track = self.guard.first_off_track(by_move[:-1], false_alarm_rate)
        candidates = by_move if dialogue.finished or len(by_move) == 1 else by_move[:-1]
        worst = self.guard.departure(candidates)
        return replace(
            _outline(dialogue, trace, self.steps, self.requests),
            surprise=self.scales.surprise(signals, finished=dialogue.finished),
            off_track_turn=None if off_track is None else int(dialogue.places[off_track]),
            turn_surprise=_by_turn(dialogue, _rounded(by_move[:-1])),
            worst_turn=int(dialogue.places[worst]),
            expected_steps=tuple(step for step, _ in self.steps.expected(trace, worst)),
        )


def fit(dialogues: Sequence[Dialogue], exemplar_count: int) -> Fit:
    """The first dialogues become the model. All of them, each held out, calibrate it."""
    exemplars = dialogues[:exemplar_count]
    model, requests = FlowModel(exemplars), learn_requests(dialogues)
    steps = learn_steps(exemplars, model.states)
    own_traces = [model.trace(dialogue, without=number) for number, dialogue in enumerate(exemplars)]
    usual = surprise.usual_novelty(own_traces)

    signals, outlines = [], []
    traces = chain(own_traces, map(model.trace, dialogues[exemplar_count:]))
    for dialogue, trace in zip(dialogues, traces, strict=True):
        signals.append(surprise.adjusted_signals(dialogue, trace, usual))
        outlines.append(_outline(dialogue, trace, steps, requests))

    scales = surprise.learn_scales(usual, signals)
    guard = surprise.learn_guard([scales.move_surprise(own)[:-1] for own in signals])
    surprises = np.array([scales.surprise(own, finished=True) for own in signals])
    baseline = replace(Sample.of(outlines), surprises=surprises)
    return Fit(exemplars, model, steps, requests, scales, guard, baseline, families(dialogues))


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
