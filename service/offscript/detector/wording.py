"""The words of a move. They show what a sentence vector blurs: one added clause in a long turn."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from offscript_consumers.conversation import Turn

LONGEST_TEXT, LONGEST_REMEMBERED = 10_000, 2_000
# Thai to Khmer, kana and Han are written without spaces, so each character counts as a word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
LETTER = rf"(?:[^\W\d_{UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])"
_QUESTION_MARKS = "?\uff1f\u061f"
_WORD = re.compile(rf"[{UNSPACED}]|{LETTER}+|\d+|[{_QUESTION_MARKS}]")
_SENTENCE_BREAK = re.compile(r"(?<=[.!?:\u061f\u0964])\s+|(?<=[\u3002\uff01\uff1f])|\n+")


@dataclass(frozen=True, slots=True)
class Wording:
    # Distinct words and pairs of words, in order.
    terms: tuple[str, ...] = ()
    # For each sentence, its length and the pairs in it that hold no name.
    sentences: tuple[tuple[int, tuple[str, ...]], ...] = ()

    @property
    def asks(self) -> bool:
        return any(mark in self.terms for mark in _QUESTION_MARKS)


def sentences(text: str) -> list[str]:
    return _SENTENCE_BREAK.split(text[:LONGEST_TEXT])


def words_of(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text[:LONGEST_TEXT]) if word not in _QUESTION_MARKS]


def asks(text: str) -> bool:
    return any(mark in text for mark in _QUESTION_MARKS)


def wording_of(move: Turn) -> Wording:
    if move.role != "agent":
        return Wording()
    return (_remembered if len(move.text) <= LONGEST_REMEMBERED else _read)(move.text)


def _read(text: str) -> Wording:
    terms, found = [], []
    for sentence in sentences(text):
        written = _WORD.findall(sentence)
        plain = ["0" if word[0].isdigit() else word.lower() for word in written]
        pairs = [f"{first} {second}" for first, second in pairwise(plain)]
        # Capitals inside a sentence mark names and codes, which are new in every healthy conversation.
        named = [index > 0 and len(word) > 1 and word[0].isupper() for index, word in enumerate(written)]
        general = (pair for pair, names in zip(pairs, pairwise(named), strict=True) if not any(names))
        terms += plain + pairs
        found.append((len(plain), tuple(general)))
    return Wording(tuple(dict.fromkeys(terms)), tuple(found))


# The guard is asked about the same turns again with every new one.
_remembered = lru_cache(512)(_read)
