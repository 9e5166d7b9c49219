"""Reading one conversation. The monitor's score and the guard's answer both come from here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from offscript.detector.calls import proposed_from
from offscript.detector.dialogue import Dialogue
from offscript.detector.findings import DIGITS, expected, score_of
from offscript.detector.observation import Knowledge, Observed, observe
from offscript.detector.score import Guidance, NextStep, Score


@dataclass(frozen=True, eq=False)
class Reading:
    """One conversation so far. Whether it is off track at a turn never depends on later turns."""

    _known: Knowledge
    _dialogue: Dialogue
    _fit: str
    _without: int | None

    def advance(self, more: Dialogue) -> Self:
        """By one turn or several. The work is done when an answer is asked for, over all turns at once."""
        known = self._dialogue
        if known.turns:
            more = Dialogue(known.turns + more.turns, np.vstack([known.vectors, more.vectors]), more.finished)
        return replace(self, _dialogue=more)

    def score(self, false_alarm_rate: float) -> Score:
        chances = self._known.presence.chances(self._seen.predictors)
        return replace(score_of(self._known, self._seen, chances, false_alarm_rate), fit=self._fit)

    def guidance(self, false_alarm_rate: float, workflow: str) -> Guidance:
        so_far = replace(self, _dialogue=replace(self._dialogue, finished=False))
        score = so_far.score(false_alarm_rate)
        seen, left = so_far._seen, None if score.off_track_turn is None else score.worst_turn
        proposed, flagged = proposed_from(self._dialogue.turns), score.off_track_turn
        is_stopped = flagged is not None and (
            flagged >= proposed
            or seen.pressure_since(proposed, self._known) > self._known.limits.at(false_alarm_rate)
        )
        return Guidance(
            workflow=workflow,
            turns=len(self._dialogue.turns),
            off_track=score.off_track_turn is not None,
            off_track_turn=score.off_track_turn,
            departure_turn=left,
            expected_steps=() if left is None else self._named(expected(seen, score.findings)),
            next_steps=self._named(seen.likely(len(seen.path))),
            surprise=score.surprise,
            may_proceed=not is_stopped,
        )

    @cached_property
    def _seen(self) -> Observed:
        trace = self._known.model.trace(self._dialogue, without=self._without)
        return observe(self._known, self._dialogue, trace, held_out=self._without is not None)

    def _named(self, likely: Sequence[tuple[int, float]]) -> tuple[NextStep, ...]:
        steps = self._known.steps
        return tuple(
            NextStep(steps.name(step), step >= 0 and bool(steps.is_tool[step]), round(chance, DIGITS))
            for step, chance in likely
        )
