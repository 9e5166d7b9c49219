"""The soft flow model: what the reference does after a similar past, and how a move departs from that.

Every move of the exemplars is a state. A row of a trace depends only on the turns up to its move, so the
monitor and the guard share it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offscript.arrays import Bools, Floats, Ints
from offscript.detector.dialogue import Dialogue
from offscript.detector.near_duplicates import NearDuplicates
from offscript.detector.parameters import PARAMETERS
from offscript.detector.score import END
from offscript.detector.wording import Lexicon

# A state's symbol is its tool's number, `END`, or one of these.
SPEECH, UNKNOWN_TOOL = -1, -2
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
    # The user's similarity to the closest user in the reference.
    familiarity: float


class FlowModel:
    def __init__(self, exemplars: Sequence[Dialogue]) -> None:
        self._lexicon, self._duplicates = Lexicon([d.wordings for d in exemplars]), NearDuplicates(exemplars)
        tools = sorted({move.text for d in exemplars for move in d.moves if move.role == "tool_call"})
        self._tools = {name: symbol for symbol, name in enumerate(tools)}
        self.symbols = np.concatenate([self._symbols_of(d) for d in exemplars])
        self.owners = np.repeat(np.arange(len(exemplars)), [len(d.places) for d in exemplars])
        previous = np.concatenate([d.previous for d in exemplars])
        self._previous = np.where(previous < 0, -1, previous + np.searchsorted(self.owners, self.owners))
        self.narrates = np.concatenate([d.narrates for d in exemplars])
        # By columns, which more than halves the time of a product with one dialogue's few rows.
        self.said = np.asfortranarray(np.concatenate([d.said for d in exemplars]))
        self._heard = np.asfortranarray(np.concatenate([d.heard for d in exemplars]))
        self.replies = np.asfortranarray(np.concatenate([d.replies for d in exemplars]))
        self._unprompted = ~self._heard.any(axis=1)
        # Some encoders put unrelated sentences at a cosine of 0.7, others at 0.
        sample = np.concatenate([d.vectors for d in exemplars[:20]])[:300]
        self._unrelated = float(np.clip(np.quantile(sample @ sample.T, 0.05), 0, 0.8))
        self._echoes = np.concatenate([self._echo(d) for d in exemplars])

    def trace(self, dialogue: Dialogue, without: int | None = None) -> Trace:
        """`without` hides one exemplar, so that it can be traced as a new dialogue."""
        exemplars, familiarity = self._duplicates.unlike(dialogue, without)
        visible = exemplars[:, self.owners]

        match, meaning = self.match_moves(dialogue)
        # Relative to its best match, a move in other words is as sure of its place as the original.
        match *= visible
        match /= match.max(axis=1, keepdims=True).clip(PARAMETERS.full_match)
        resembles = _softmax(PARAMETERS.sharpness * match, visible)
        anywhere = visible / visible.sum(axis=1, keepdims=True, dtype=np.float32)
        prompts, is_prompted = self.cosines(dialogue.heard, self._heard), dialogue.heard.any(axis=1)
        prompts[np.ix_(~is_prompted, self._unprompted)] = PARAMETERS.both_unprompted
        in_context = _softmax(self._context(dialogue, match, prompts), visible)
        predicted = (1 - PARAMETERS.jump) * in_context + PARAMETERS.jump * anywhere

        measures = np.empty((len(match), STRANGE_USER + 1), np.float32)
        measures[:, [WORDING, NEW_PAIRS]] = self._lexicon.novelty(dialogue.wordings, exemplars)
        measures[self._symbols_of(dialogue) == UNKNOWN_TOOL, WORDING] = 1
        measures[:, MEANING] = 1 - (meaning * visible).max(axis=1)
        nearness = (predicted * np.exp(PARAMETERS.sharpness / 2 * match)).sum(axis=1)
        measures[:, UNDUE] = 1 - np.log(nearness) / (PARAMETERS.sharpness / 2)
        # -log P(move | context) / P(move): how rare the move is cancels, and where it stands remains.
        measures[:, ORDER] = -np.log((resembles * predicted).sum(axis=1) * visible.sum(axis=1))
        usual_echo = np.maximum(resembles @ self._echoes, PARAMETERS.repeat_cosine)
        measures[:, REPETITION] = np.maximum(self._echo(dialogue) - usual_echo, 0)
        measures[:, WORDS] = np.log1p([wording.length for wording in dialogue.wordings])
        measures[:, STRANGE_USER] = (1 - (prompts * visible).max(axis=1)) * is_prompted
        return Trace(measures, meaning, resembles, predicted, familiarity)

    def cosines(self, a: Floats, b: Floats) -> Floats:
        """Rescaled so that unrelated texts are near 0 with any encoder."""
        return np.asarray(((a @ b.T - self._unrelated) / (1 - self._unrelated)).clip(0, 1))

    def match_moves(self, dialogue: Dialogue) -> tuple[Floats, Floats]:
        """Moves by states, from 0 to 1: in all, and by meaning alone. Calls and the end match exactly."""
        words = self._lexicon.match(dialogue.wordings)
        meaning = self.cosines(dialogue.said, self.said)
        # The same text is a full match, even where it has no common term.
        match = np.where(
            meaning > 0.999, 1, (1 - PARAMETERS.wording_weight) * meaning + PARAMETERS.wording_weight * words
        )
        silent = ~dialogue.speaks
        match[silent] = meaning[silent] = self._symbols_of(dialogue)[silent, None] == self.symbols
        return np.asarray(match, np.float32), meaning

    def _symbols_of(self, dialogue: Dialogue) -> Ints:
        own = (SPEECH if m.role == "agent" else self._tools.get(m.text, UNKNOWN_TOOL) for m in dialogue.moves)
        return np.array([*own, END])

    def _context(self, dialogue: Dialogue, match: Floats, prompts: Floats) -> Floats:
        """Moves by states: how alike their pasts are."""
        logits = PARAMETERS.prompt_weight * prompts
        # The last row and column stand for the start, which matches itself alone.
        earlier = np.zeros((len(match) + 1, match.shape[1] + 1), np.float32)
        earlier[:-1, :-1], earlier[-1, -1] = match, 1
        rows, columns = np.append(dialogue.previous, -1), np.append(self._previous, -1)
        for weight in PARAMETERS.history_weights:
            earlier = earlier[rows].take(columns, axis=1)
            logits += weight * earlier[:-1, :-1]
        return logits

    def _echo(self, dialogue: Dialogue) -> Floats:
        """Each move's greatest cosine with an earlier move of the same dialogue."""
        said, echoes = dialogue.said, []
        counted = said * ~dialogue.narrates[:, None]
        for start in range(0, len(said), PARAMETERS.repeat_moves):
            first, end = max(0, start - PARAMETERS.repeat_moves), start + PARAMETERS.repeat_moves
            cosines = self.cosines(said[start:end], counted[first:end])
            echoes.append(np.tril(cosines, start - first - 1).max(axis=1))
        return np.concatenate(echoes)


def _softmax(logits: Floats, visible: Bools) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True)) * visible
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
