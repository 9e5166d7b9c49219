"""The reference's vocabulary, and who uses each term."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import truediv

import numpy as np
from scipy.sparse import csr_array

from offscript.arrays import Bools, Floats
from offscript.detector.dialogue import Dialogue
from offscript.detector.parameters import PARAMETERS
from offscript.detector.wording import Wording


class Lexicon:
    def __init__(self, exemplars: Sequence[Dialogue]) -> None:
        # One bit for each exemplar.
        users: dict[str, int] = defaultdict(int)
        uses: Counter[str] = Counter()
        for number, exemplar in enumerate(exemplars):
            terms = [term for wording in exemplar.wordings for term in wording.terms]
            uses.update(terms)
            for term in dict.fromkeys(terms):
                users[term] |= 1 << number
        self._users = dict(users)
        common = [term for term, bits in users.items() if bits.bit_count() >= PARAMETERS.term_dialogues]
        self._columns = {term: column for column, term in enumerate(common)}
        moves = sum(len(exemplar.moves) for exemplar in exemplars)
        self._weights = np.log1p(moves / np.array([uses[term] for term in common], np.float32))
        own = self._vectors([wording for exemplar in exemplars for wording in exemplar.wordings])
        self._uses = own.T.tocsr()

    def match(self, wordings: Sequence[Wording]) -> Floats:
        """The cosine of each with each of the exemplars' moves."""
        return np.asarray((self._vectors(wordings) @ self._uses).toarray())

    def _vectors(self, wordings: Sequence[Wording]) -> csr_array:
        """Unit TF-IDF rows over the common terms."""
        rows = [[self._columns[term] for term in w.terms if term in self._columns] for w in wordings]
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
            novelty[move] = (
                max(map(truediv, new, lengths), default=0),
                sum(new) / (sum(len(pairs) for _, pairs in sentences) + PARAMETERS.short_sentence_words - 1),
            )
        return novelty
