"""Near-duplicates: dialogues in which the user says the same rare things.

A reference often holds several runs of one test case. A dialogue that is scored against its near-duplicates
looks far more typical than a new customer's would, so they are hidden, in calibration and in use alike.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from offscript.arrays import Bools, Floats, Ints, cluster_similarities
from offscript.detector.dialogue import Dialogue
from offscript.detector.parameters import PARAMETERS
from offscript.detector.wording import LONGEST_TEXT

_NOBODY = np.zeros(0, int)
_WORD = re.compile(r"\w+")


class NearDuplicates:
    def __init__(self, exemplars: Sequence[Dialogue]) -> None:
        self._count = len(exemplars)
        users = defaultdict(list)
        for number, exemplar in enumerate(exemplars):
            for word in _first_uses(exemplar):
                users[word].append(number)
        self._users = {word: np.array(numbers) for word, numbers in users.items()}
        # Squared weights, steep in rarity: a shared order number outweighs any shared phrasing.
        self._rarity = np.log((self._count + 1) / np.arange(self._count + 1).clip(2)) ** 4
        self._norms = np.full(self._count, 1e-9)
        for numbers in self._users.values():
            self._norms[numbers] += self._rarity[len(numbers)]
        # A floor keeps a greeting from making near-duplicates of everyone who greets alike.
        self._least_norm = np.median(self._norms) / 2

    def similarity(self, dialogue: Dialogue) -> Floats:
        """For each move and exemplar, the greatest cosine so far between what the two users have said."""
        first, rows = _first_uses(dialogue), len(dialogue.turns) + 1
        users = [self._users.get(word, _NOBODY) for word in first]
        counts, row = np.fromiter(map(len, users), int), np.fromiter(first.values(), int) + 1
        weights = self._rarity[counts]
        norm = np.bincount(row, weights, rows)
        cells = np.repeat(row * self._count, counts) + np.concatenate([_NOBODY, *users])
        shared = np.bincount(cells, np.repeat(weights, counts), rows * self._count).reshape(rows, -1)
        norms = np.maximum(np.cumsum(norm)[dialogue.places, None], self._least_norm)
        cosine = np.cumsum(shared, axis=0)[dialogue.places] / np.sqrt(norms * self._norms)
        return np.asarray(np.maximum.accumulate(cosine))

    def unlike(self, dialogue: Dialogue, without: int | None) -> tuple[Bools, float]:
        """Moves by exemplars: which stay visible. Also the similarity of the closest exemplar at the end."""
        is_other, most = np.arange(self._count) != without, int(PARAMETERS.most_hidden_share * self._count)
        similarity = self.similarity(dialogue) * is_other
        closest_kept = np.partition(similarity, -most - 1, axis=1)[:, -most - 1, None]
        is_unlike = similarity <= np.maximum(closest_kept, PARAMETERS.duplicate_similarity)
        return is_unlike & is_other, float(similarity[-1].max())


def families(dialogues: Sequence[Dialogue]) -> Ints:
    """A label for each dialogue, the same for near-duplicates."""
    duplicates = NearDuplicates(dialogues)
    similarity = np.array([duplicates.similarity(dialogue)[-1] for dialogue in dialogues])
    return cluster_similarities((similarity + similarity.T) / 2, 1 - PARAMETERS.duplicate_similarity)


def _first_uses(dialogue: Dialogue) -> dict[str, int]:
    first: dict[str, int] = {}
    for index, turn in enumerate(dialogue.turns):
        if turn.role == "user":
            for word in _WORD.findall(turn.text[:LONGEST_TEXT].lower()):
                first.setdefault(word, index)
    return first
