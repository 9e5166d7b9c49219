"""Whether a turn takes a spoken step that is given by one typical sentence, with no reference to help.

Sentence vectors put the steps of one topic close together, so the sentence's key words count too, and
whether both ask a question.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from offscript.arrays import Floats
from offscript.detector.parameters import PARAMETERS
from offscript.detector.wording import asks, sentences, words_of

Encode = Callable[[Sequence[str]], Floats]


@dataclass(frozen=True, eq=False)
class Utterance:
    """A turn of the agent, whole and sentence by sentence."""

    asks: bool
    vectors: Floats
    stems: Sequence[frozenset[str]]

    @classmethod
    def of_each(cls, texts: Sequence[str], encode: Encode) -> list[Self]:
        parts = [list(dict.fromkeys([text, *sentences(text)[: PARAMETERS.most_sentences]])) for text in texts]
        vectors = encode([part for own in parts for part in own])
        return [
            cls(asks(own[0]), rows, [frozenset(map(_stem, words_of(part))) for part in own])
            for own, rows in zip(parts, np.split(vectors, np.cumsum(list(map(len, parts)))), strict=False)
        ]


class SpokenStep:
    def __init__(self, sentence: str, encode: Encode) -> None:
        words = list(dict.fromkeys(words_of(sentence)))
        vectors = encode([sentence, *words])
        self._asks, self._vector, self._stems = asks(sentence), vectors[0], list(map(_stem, words))
        # A key word is one that by itself means much of what the sentence does, in any language.
        weights = (vectors[1:] @ self._vector).clip(0.01) ** 2
        self._weights = weights / max(weights.sum(), 1e-9)

    def is_in(self, said: Utterance) -> bool:
        held = np.array([[stem in stems for stem in self._stems] for stems in said.stems])
        match = said.vectors @ self._vector + PARAMETERS.key_words * (held @ self._weights)
        return bool(match.max() - PARAMETERS.other_mood * (said.asks != self._asks) > PARAMETERS.says_match)


def _stem(word: str) -> str:
    return word[: PARAMETERS.stem_letters]
