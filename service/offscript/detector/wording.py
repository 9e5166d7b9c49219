"""The words of moves. They show what a sentence vector blurs, such as one added clause in a long turn."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from operator import truediv
from typing import Any

import numpy as np

from offscript.arrays import Bools, Floats
from offscript.detector.parameters import PARAMETERS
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
    length: int = 0
    asks: bool = False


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
    length = sum(words for words, _ in found)
    return Wording(tuple(dict.fromkeys(terms)), tuple(found), length, asks(text[:LONGEST_TEXT]))


# The guard is asked about the same turns again with every new turn.
_remembered = lru_cache(512)(_read)


class Lexicon:
    """The reference's terms, and the exemplars that use each."""

    def __init__(self, exemplars: Sequence[Sequence[Wording]]) -> None:
        # One bit for each exemplar.
        self._users: dict[str, int] = defaultdict(int)
        uses: Counter[str] = Counter()
        for number, exemplar in enumerate(exemplars):
            terms = [term for wording in exemplar for term in wording.terms]
            uses.update(terms)
            for term in dict.fromkeys(terms):
                self._users[term] |= 1 << number
        common = [term for term, bits in self._users.items() if bits.bit_count() >= PARAMETERS.fewest_sharing]
        self._columns = {term: column for column, term in enumerate(common)}
        moves = sum(len(exemplar) - 1 for exemplar in exemplars)
        self._weights = np.log1p(moves / np.array([uses[term] for term in common], np.float32))
        self._uses = self._vectors([wording for exemplar in exemplars for wording in exemplar]).T.tocsr()

    def match(self, wordings: Sequence[Wording]) -> Floats:
        """The cosine of each wording with each of the exemplars' moves."""
        return np.asarray((self._vectors(wordings) @ self._uses).toarray())

    def _vectors(self, wordings: Sequence[Wording]) -> Any:
        """Sparse unit TF-IDF rows over the common terms. SciPy loads here, since rules run without it."""
        from scipy.sparse import csr_array

        rows = [[c for c in map(self._columns.get, w.terms) if c is not None] for w in wordings]
        columns = np.array([column for row in rows for column in row], np.int32)
        lengths = np.array([len(row) for row in rows])
        owner, weights = np.repeat(np.arange(len(rows)), lengths), self._weights[columns]
        weights /= np.sqrt(np.bincount(owner, weights**2, len(rows)))[owner]
        starts = np.append(0, np.cumsum(lengths)).astype(np.int32)
        return csr_array((weights, columns, starts), shape=(len(rows), len(self._weights)))

    def novelty(self, wordings: Sequence[Wording], visible: Bools) -> Floats:
        """For each move, the share of word pairs that are new: in its newest sentence, and in all."""
        novelty = np.zeros((len(wordings), 2))
        for move, bits in enumerate(np.packbits(visible, axis=1, bitorder="little")):
            seen, sentences = int.from_bytes(bits.tobytes(), "little"), wordings[move].sentences
            new = [sum(not self._users.get(pair, 0) & seen for pair in pairs) for _, pairs in sentences]
            lengths = (length + PARAMETERS.short_sentence_words for length, _ in sentences)
            total = sum(len(pairs) for _, pairs in sentences) + PARAMETERS.short_sentence_words - 1
            novelty[move] = max(map(truediv, new, lengths), default=0), sum(new) / total
        return novelty
