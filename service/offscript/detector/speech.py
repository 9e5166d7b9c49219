"""Whether a turn takes a spoken step that is given by one typical sentence, with no reference to help.

Sentence vectors put the steps of one topic close together, so the sentence's key words count too, and
whether both ask a question.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from offscript.arrays import Floats
from offscript.detector.parameters import PARAMETERS
from offscript.detector.wording import asks, sentences, words_of


def steps_said(
    steps: Collection[str], texts: Sequence[str], encode: Callable[[Sequence[str]], Floats]
) -> list[list[str]]:
    """For each of the agent's texts, the steps that the text or one of its sentences says."""
    words = {step: list(dict.fromkeys(words_of(step))) for step in steps}
    parts = [[text, *sentences(text)[: PARAMETERS.most_sentences]] for text in texts]
    needed = list({text for group in (steps, *words.values(), *parts) for text in group})
    vectors = dict(zip(needed, encode(needed), strict=True))
    stems = {text: set(map(_stem, words_of(text))) for text in needed}
    rows = [np.array([vectors[piece] for piece in pieces]) for pieces in parts]
    said: list[list[str]] = [[] for _ in texts]
    for step in steps:
        # A key word is one that by itself means much of what the sentence does, in any language.
        weights = np.array([vectors[word] @ vectors[step] for word in words[step]]).clip(0.01) ** 2
        keys = list(zip(map(_stem, words[step]), (weights / max(weights.sum(), 1e-9)).tolist(), strict=True))
        for text, pieces, stacked, found in zip(texts, parts, rows, said, strict=True):
            held = np.array([sum(share for stem, share in keys if stem in stems[piece]) for piece in pieces])
            match = stacked @ vectors[step] + PARAMETERS.key_words * held
            if match.max() - PARAMETERS.other_mood * (asks(text) != asks(step)) > PARAMETERS.says_match:
                found.append(step)
    return said


def _stem(word: str) -> str:
    return word[: PARAMETERS.stem_letters]
