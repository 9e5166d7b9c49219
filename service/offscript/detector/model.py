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

# The columns of `Trace.measures`: five signals, and three that tell whether the agent has a new voice.
WORDING, MEANING, UNDUE, ORDER, REPETITION, NEW_PAIRS, WORDS, STRANGE_USER = range(8)


@dataclass(frozen=True, eq=False)
class Trace:
    """One row for each move, and one for the end."""

    measures: Floats
    # Moves by states: their cosines.
    meaning: Floats
    # Weights over states: which ones the move resembles, and which ones its context predicted.
    resembles: Floats
    predicted: Floats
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

        match, meaning = self.states.match_moves(dialogue)
        # Relative to its best match, a move in other words is as sure of its place as the original.
        match *= visible
        match /= match.max(axis=1, keepdims=True).clip(PARAMETERS.full_match)
        resembles = _softmax(PARAMETERS.sharpness * match, visible)
        anywhere = visible / visible.sum(axis=1, keepdims=True, dtype=np.float32)
        prompts = self.states.match_prompts(dialogue)
        in_context = _softmax(self._context(dialogue, match, prompts), visible)
        predicted = (1 - PARAMETERS.jump) * in_context + PARAMETERS.jump * anywhere

        measures = np.empty((len(match), STRANGE_USER + 1), np.float32)
        measures[:, [WORDING, NEW_PAIRS]] = self.states.lexicon.novelty(dialogue.wordings, exemplars)
        measures[self.states.symbols_of(dialogue) == UNKNOWN_TOOL, WORDING] = 1
        measures[:, MEANING] = 1 - (meaning * visible).max(axis=1)
        nearness = (predicted * np.exp(PARAMETERS.sharpness / 2 * match)).sum(axis=1)
        measures[:, UNDUE] = 1 - np.log(nearness) / (PARAMETERS.sharpness / 2)
        # -log P(move | context) / P(move): how rare the move is cancels, and where it stands remains.
        measures[:, ORDER] = -np.log((resembles * predicted).sum(axis=1) * visible.sum(axis=1))
        usual_echo = np.maximum(resembles @ self._echoes, PARAMETERS.repeat_cosine)
        measures[:, REPETITION] = np.maximum(self._echo(dialogue) - usual_echo, 0)
        measures[:, WORDS] = np.log1p([sum(length for length, _ in w.sentences) for w in dialogue.wordings])
        measures[:, STRANGE_USER] = (1 - (prompts * visible).max(axis=1)) * dialogue.heard.any(axis=1)
        return Trace(measures, meaning, resembles, predicted, float(closeness[-1].max()))

    def _context(self, dialogue: Dialogue, match: Floats, prompts: Floats) -> Floats:
        """Moves by states: how alike their pasts are."""
        logits = PARAMETERS.prompt_weight * prompts
        # The last row and column stand for the start, which matches itself alone.
        earlier = np.zeros((len(match) + 1, match.shape[1] + 1), np.float32)
        earlier[:-1, :-1], earlier[-1, -1] = match, 1
        for weight in PARAMETERS.history_weights:
            earlier = earlier[_to_start(dialogue.previous)].take(_to_start(self.states.previous), axis=1)
            logits += weight * earlier[:-1, :-1]
        return logits

    def _echo(self, dialogue: Dialogue) -> Floats:
        """Each move's greatest cosine with an earlier move of the same dialogue."""
        said, echoes = dialogue.said, []
        counted = said * ~dialogue.narrates[:, None]
        for start in range(0, len(said), PARAMETERS.repeat_moves):
            first, end = max(0, start - PARAMETERS.repeat_moves), start + PARAMETERS.repeat_moves
            cosines = self.states.cosines(said[start:end], counted[first:end])
            echoes.append(np.tril(cosines, start - first - 1).max(axis=1))
        return np.concatenate(echoes)


def _to_start(previous: Ints) -> Ints:
    return np.append(previous, -1)


def _softmax(logits: Floats, visible: Bools) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True)) * visible
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
