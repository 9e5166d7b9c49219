"""The soft flow model: what the reference does after a similar past, and how a move departs from that.

Every row of a trace depends only on the turns up to its move, so the monitor and the guard share it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offscript.arrays import Bools, Floats, Ints
from offscript.detector.dialogue import Dialogue
from offscript.detector.near_duplicates import NearDuplicates
from offscript.detector.parameters import PARAMETERS
from offscript.detector.states import UNKNOWN_TOOL, States

# The columns of `Trace.signals`.
NOVELTY, ORDER, REPETITION = range(3)


@dataclass(frozen=True, eq=False)
class Trace:
    """One row for each move, and one for the end."""

    signals: Floats
    # Weights over states: which ones the move resembles, and which ones its context predicted.
    resembles: Floats
    predicted: Floats
    # Its match with the nearest state, and with the predicted ones.
    best_match: Floats
    predicted_match: Floats
    # How far through their dialogues the states lie that it resembles, from 0 to 1.
    progress: Floats
    # How close the user comes to one in the reference.
    familiarity: float


class FlowModel:
    def __init__(self, exemplars: Sequence[Dialogue]) -> None:
        self.states = States(exemplars)
        self._duplicates = NearDuplicates(exemplars)
        self._echoes = np.concatenate([self._echo(exemplar) for exemplar in exemplars])

    def trace(self, dialogue: Dialogue, *, without: int | None = None) -> Trace:
        """`without` hides one exemplar, so that it can be scored as a stranger."""
        closeness = self._duplicates.similarity(dialogue)
        if without is not None:
            closeness[:, without] = 0
        exemplars = self._duplicates.visible(closeness)
        if without is not None:
            exemplars[:, without] = False
        visible = exemplars[:, self.states.owners]

        match = self.states.match_moves(dialogue)
        resembles = _softmax(PARAMETERS.sharpness * match, visible)
        anywhere = visible / visible.sum(axis=1, keepdims=True, dtype=np.float32)
        predicted = (1 - PARAMETERS.jump) * _softmax(
            self._context(dialogue, match), visible
        ) + PARAMETERS.jump * anywhere

        signals = np.empty((len(match), 3))
        signals[:, NOVELTY] = self.states.lexicon.novelty(dialogue.wordings, exemplars)
        signals[self.states.symbols_of(dialogue) == UNKNOWN_TOOL, NOVELTY] = 1
        # -log P(move | context) / P(move): how rare the move is cancels, and where it stands remains.
        signals[:, ORDER] = -np.log((resembles * predicted).sum(axis=1) * visible.sum(axis=1))
        usual_echo = np.maximum(resembles @ self._echoes, PARAMETERS.repeat_cosine)
        signals[:, REPETITION] = np.maximum(self._echo(dialogue) - usual_echo, 0)
        nearness = (predicted * np.exp(PARAMETERS.sharpness / 2 * match)).sum(axis=1)
        return Trace(
            signals,
            resembles,
            predicted,
            best_match=(match * visible).max(axis=1),
            predicted_match=np.log(nearness) / (PARAMETERS.sharpness / 2),
            progress=resembles @ self.states.progress,
            familiarity=float(closeness[-1].max()),
        )

    def _context(self, dialogue: Dialogue, match: Floats) -> Floats:
        """Moves by states: how alike their pasts are."""
        logits = PARAMETERS.prompt_weight * self.states.match_prompts(dialogue)
        for back, weight in enumerate(PARAMETERS.history_weights, 1):
            logits += weight * _earlier(match, self.states.depths, back)
        return logits

    def _echo(self, dialogue: Dialogue) -> Floats:
        """Each move's greatest cosine with an earlier move of the same dialogue."""
        said = dialogue.said
        echoes = []
        for start in range(0, len(said), PARAMETERS.repeat_moves):
            first = max(0, start - PARAMETERS.repeat_moves)
            cosines = self.states.cosines(
                said[start : start + PARAMETERS.repeat_moves], said[first : start + PARAMETERS.repeat_moves]
            )
            echoes.append(np.tril(cosines, start - first - 1).max(axis=1))
        return np.concatenate(echoes)


def _earlier(match: Floats, depths: Ints, back: int) -> Floats:
    """The match between the moves `back` before each move and each state. Starts match each other."""
    earlier = np.zeros_like(match)
    earlier[back:, back:] = match[:-back, :-back]
    earlier[:, depths < back] = 0
    for depth in range(min(back, len(match))):
        earlier[depth] = depths == depth
    return earlier


def _softmax(logits: Floats, visible: Bools) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True)) * visible
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
