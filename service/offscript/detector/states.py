"""Every move of the exemplars is a state. This compares a dialogue's moves with them."""

from collections.abc import Sequence

import numpy as np

from offscript.arrays import Floats, Ints
from offscript.detector.dialogue import Dialogue
from offscript.detector.lexicon import Lexicon
from offscript.detector.parameters import PARAMETERS
from offscript.detector.score import END

# A state's symbol is its tool's number, `END`, or one of these.
SPEECH, UNKNOWN_TOOL = -1, -2


class States:
    def __init__(self, exemplars: Sequence[Dialogue]) -> None:
        self.lexicon = Lexicon(exemplars)
        tools = sorted({move.text for d in exemplars for move in d.moves if move.role == "tool_call"})
        self._tools = {name: symbol for symbol, name in enumerate(tools)}
        self.symbols = np.concatenate([self.symbols_of(d) for d in exemplars])
        self.owners = np.repeat(np.arange(len(exemplars)), [len(d.places) for d in exemplars])
        previous = np.concatenate([d.previous for d in exemplars])
        self.previous = np.where(previous < 0, -1, previous + np.searchsorted(self.owners, self.owners))
        self.narrates = np.concatenate([d.narrates for d in exemplars])
        self.progress = np.concatenate(
            [np.linspace(0, 1, len(d.places), dtype=np.float32) for d in exemplars]
        )
        # By columns, which more than halves the time of a product with one dialogue's few rows.
        self.said = np.asfortranarray(np.concatenate([d.said for d in exemplars]))
        self._heard = np.asfortranarray(np.concatenate([d.heard for d in exemplars]))
        self.replies = np.asfortranarray(np.concatenate([d.replies for d in exemplars]))
        self._unprompted = ~self._heard.any(axis=1)
        # Some encoders put unrelated sentences at a cosine of 0.7, others at 0.
        sample = np.concatenate([d.vectors for d in exemplars[:20]])[:300]
        self._unrelated = float(np.clip(np.quantile(sample @ sample.T, 0.05), 0, 0.8))

    def symbols_of(self, dialogue: Dialogue) -> Ints:
        own = (SPEECH if m.role == "agent" else self._tools.get(m.text, UNKNOWN_TOOL) for m in dialogue.moves)
        return np.array([*own, END])

    def cosines(self, a: Floats, b: Floats) -> Floats:
        """Rescaled so that unrelated texts are near 0 with any encoder."""
        return np.asarray(((a @ b.T - self._unrelated) / (1 - self._unrelated)).clip(0, 1))

    def match_moves(self, dialogue: Dialogue) -> tuple[Floats, Floats]:
        """Moves by states, from 0 to 1: in all, and by meaning alone. Calls and the end match exactly."""
        words = self.lexicon.match(dialogue.wordings)
        meaning = self.cosines(dialogue.said, self.said)
        # The same text is a full match, even where it has no common term.
        match = np.where(
            meaning > 0.999, 1, (1 - PARAMETERS.wording_weight) * meaning + PARAMETERS.wording_weight * words
        )
        silent = ~dialogue.speaks
        match[silent] = meaning[silent] = self.symbols_of(dialogue)[silent, None] == self.symbols
        return np.asarray(match, np.float32), meaning

    def match_prompts(self, dialogue: Dialogue) -> Floats:
        """Moves by states: how alike the user turns are that they answer."""
        heard = dialogue.heard
        match = self.cosines(heard, self._heard)
        match[np.ix_(~heard.any(axis=1), self._unprompted)] = PARAMETERS.both_unprompted
        return match
