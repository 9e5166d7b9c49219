"""Everything learned from a set of correct dialogues."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offscript.drift import flowkl
from offscript.drift.verdict import FEWEST_CONVERSATIONS, Status, Verdict
from offscript.flow.dialogue import Dialogue, Floats
from offscript.flow.model import FlowModel
from offscript.flow.published import PublishedFlow
from offscript.flow.score import Score
from offscript.flow.steps import Steps, learn_steps

PUBLISHED_DIALOGUES = 200
SILENT_SURPRISE = 12.0


@dataclass(frozen=True, eq=False)
class Calibration:
    surprises: Floats
    peaks: Floats
    allowance: Floats


@dataclass(frozen=True, eq=False)
class Fit:
    exemplars: Sequence[Dialogue]
    steps: Steps
    calibration: Calibration

    @cached_property
    def model(self) -> FlowModel:
        return FlowModel(self.exemplars)

    @cached_property
    def published(self) -> PublishedFlow:
        return PublishedFlow(self.exemplars[:PUBLISHED_DIALOGUES])

    def score(self, dialogue: Dialogue, false_alarm_rate: float) -> Score:
        peaks, surprises = self.calibration.peaks, self.model.surprises(dialogue)
        rank = min(int(np.ceil((len(peaks) + 1) * (1 - false_alarm_rate))), len(peaks))
        above = np.flatnonzero(_cusum(surprises - self.calibration.allowance) > peaks[rank - 1])
        turns, every = dialogue.move_turns.tolist(), range(len(dialogue.turns))
        return Score(
            surprise=float(surprises.mean()) if turns else SILENT_SURPRISE,
            off_track_turn=turns[above[0]] if len(above) else None,
            turn_surprise=tuple(map(dict(zip(turns, surprises.tolist(), strict=True)).get, every)),
            steps=tuple(map(dict(zip(turns, self.steps.path(dialogue).tolist(), strict=True)).get, every)),
        )

    def compare(self, scores: Sequence[Score], false_alarm_rate: float, threshold: float | None) -> Verdict:
        own = self.calibration.surprises
        value = flowkl.flowkl(own, np.array([s.surprise for s in scores])) if scores else 0.0
        if threshold is None:
            threshold = flowkl.threshold(own, max(len(scores), 1), false_alarm_rate, np.random.default_rng(0))
        status: Status = "drift" if value > threshold else "ok"
        if len(scores) < FEWEST_CONVERSATIONS:
            status = "too_little_data"
        return Verdict(status, len(scores), value, threshold)


def fit(exemplars: Sequence[Dialogue], others: Sequence[Dialogue]) -> Fit:
    model = FlowModel(exemplars)
    held_out = [model.surprises(d, without=i) for i, d in enumerate([*exemplars, *others])]
    pooled = np.concatenate(held_out)
    allowance = pooled.mean() + pooled.std() / 2
    calibration = Calibration(
        np.array([s.mean() for s in held_out]),
        np.sort([_cusum(s - allowance).max() for s in held_out]),
        np.array(allowance),
    )
    return Fit(exemplars, learn_steps(exemplars), calibration)


def _cusum(excess: Floats) -> Floats:
    total = np.cumsum(excess)
    return np.asarray(total - np.minimum(np.minimum.accumulate(total), 0))
