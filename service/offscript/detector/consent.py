"""Whether a user's turn agrees, refuses or does neither.

Sentence vectors hardly tell "cancel it" from "don't cancel it", and words alone miss what is put in
other words, so a ridge classifier reads both. Nearly all of its examples are English.
"""

import re
import zlib
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from offscript.arrays import Floats, unit
from offscript.detector.answers import AGREEING, NEITHER, REFUSING
from offscript.detector.parameters import PARAMETERS

Stance = Literal["agrees", "refuses", "neither"]

_WRITTEN: dict[Stance, str] = {"agrees": AGREEING, "refuses": REFUSING, "neither": NEITHER}
_LABELLED = {
    text.strip(): stance for stance, texts in _WRITTEN.items() for text in re.split(r"[|\n]", texts.strip())
}
EXAMPLES = tuple(_LABELLED)
_BUCKETS = 4_096
_WORD = re.compile(r"[^\W\d]+|\?")
# A turn that only asks for a fact agrees to nothing.
_QUESTION = re.compile(r"\s*(how|what|when|where|which|who)\b[^.!?]*\?\s*", re.IGNORECASE)
_NOT = re.compile(r"n['\u2019]t\b")


@dataclass(frozen=True, eq=False)
class Consent:
    # Features by stances.
    weights: Floats

    def stance(self, text: str, vector: Floats) -> Stance:
        agrees, refuses, neither = _features(text, vector) @ self.weights
        if refuses > max(agrees, neither) + PARAMETERS.refusal_margin:
            return "refuses"
        return "agrees" if agrees > max(refuses, neither) and not _QUESTION.fullmatch(text) else "neither"


def learn_consent(vectors: Floats) -> Consent:
    """`vectors` are those of `EXAMPLES`."""
    rows = np.array(list(map(_features, EXAMPLES, vectors)))
    wanted = np.array([[own == stance for stance in _WRITTEN] for own in _LABELLED.values()], np.float32)
    kernel = rows @ rows.T + PARAMETERS.consent_ridge * np.eye(len(rows), dtype=np.float32)
    return Consent(rows.T @ np.linalg.solve(kernel, wanted))


def _features(text: str, vector: Floats) -> Floats:
    # An answer comes first, and the rest of a turn is mostly about other things.
    words = _WORD.findall(_NOT.sub(" not", text[:300].lower()))
    terms = [*enumerate(words), *enumerate(map(" ".join, pairwise(["^", *words])))]
    counts = np.zeros(_BUCKETS, np.float32)
    for place, term in terms:
        counts[zlib.crc32(term.encode()) % _BUCKETS] += 1 / (1 + place / PARAMETERS.answer_words)
    return np.concatenate([vector, unit(counts), [1]], dtype=np.float32)
