"""The soft flow model: every move of the reference is a state, and a belief follows the dialogue."""

from collections.abc import Sequence

import numpy as np

from offscript.flow.dialogue import Dialogue, Floats

SHARPNESS = 12.0
USER_WEIGHT = 3.0
MATCH_WEIGHT = 6.0
MEMORY = 0.3
JUMP = 0.02
RULED_OUT = -20.0


class FlowModel:
    def __init__(self, exemplars: Sequence[Dialogue]) -> None:
        self._said = np.concatenate([d.said for d in exemplars])
        self._heard = np.concatenate([d.heard for d in exemplars])
        self._owner = np.repeat(np.arange(len(exemplars)), [len(d.move_turns) for d in exemplars])
        self._opens = np.r_[True, np.diff(self._owner) != 0]

    def surprises(self, dialogue: Dialogue, *, without: int = -1) -> Floats:
        """The surprise of each move, given only the turns before it. `without` hides one exemplar."""
        usable = self._owner != without
        belief, surprises = np.where(self._opens, 0.0, RULED_OUT), []
        for said, heard in zip(dialogue.said @ self._said.T - 1, dialogue.heard @ self._heard.T, strict=True):
            logits = belief + USER_WEIGHT * heard
            weights = np.exp(logits - logits.max()) * usable
            weights = (1 - JUMP) * weights / weights.sum() + JUMP * usable / usable.sum()
            surprises.append(-np.log(weights @ np.exp(SHARPNESS * said)))
            matched = MATCH_WEIGHT * said + MEMORY * (belief - belief.max()).clip(-8)
            belief = np.where(self._opens, RULED_OUT, np.roll(matched, 1))
        return np.array(surprises)
