"""A conversation as the flow model sees it, and its near-duplicates."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from offscript.arrays import Bools, Floats, Ints, cluster_similarities, unit
from offscript.detector.consent import Stance
from offscript.detector.parameters import PARAMETERS
from offscript.detector.wording import LONGEST_TEXT, Wording, wording_of
from offscript_consumers.conversation import Turn

_NOBODY = np.zeros(0, int)
_WORD = re.compile(r"\w+")


@dataclass(frozen=True, eq=False)
class Dialogue:
    """Turns with one unit vector each.

    A *move* is a turn of the agent: something said, or a tool call. Arrays with a row for each move
    have one more for the end, so that stopping is predicted and scored like any other move.
    """

    turns: tuple[Turn, ...]
    vectors: Floats
    finished: bool = True
    # By turn, for the turns of the user that a tool call follows.
    stances: Mapping[int, Stance] = field(default_factory=dict)

    @cached_property
    def roles(self) -> NDArray[np.str_]:
        return np.array([turn.role for turn in self.turns], dtype=str)

    @cached_property
    def places(self) -> Ints:
        """The turn of each move. The end comes just after the last turn."""
        return np.append(np.flatnonzero(~self.is_user), len(self.turns))

    @cached_property
    def moves(self) -> list[Turn]:
        return [self.turns[place] for place in self.places[:-1]]

    @cached_property
    def wordings(self) -> list[Wording]:
        return [*map(wording_of, self.moves), Wording()]

    @cached_property
    def speaks(self) -> Bools:
        return np.array([*(move.role == "agent" for move in self.moves), False])

    @cached_property
    def is_user(self) -> Bools:
        return np.asarray(self.roles == "user")

    @cached_property
    def narrates(self) -> Bools:
        """Speech that runs straight into a tool call. Such speech is a model's habit, and no step."""
        flags, calls_next = np.zeros(len(self.turns) + 1, bool), False
        for index in reversed(range(len(self.turns))):
            if (role := self.turns[index].role) == "agent":
                flags[index] = calls_next
            else:
                calls_next = role == "tool_call"
        return np.asarray(flags[self.places])

    @cached_property
    def previous(self) -> Ints:
        """For each move, the last earlier move that was not narration; -1 at the start."""
        numbers = np.where(self.narrates, -1, np.arange(len(self.places)))
        return np.append(-1, np.maximum.accumulate(numbers)[:-1])

    @property
    def said(self) -> Floats:
        """Zeros for tool calls, which are compared by name, and for the end."""
        return self.rows(self.places, self.speaks)

    @cached_property
    def heard(self) -> Floats:
        """The last user turn since the previous move, or zeros."""
        since = np.append(self.places, -1)[self.previous]
        return self.rows(self.prompts, self.prompts > since)

    @property
    def replies(self) -> Floats:
        """The user turn just after each move, or zeros."""
        return self.rows(self.places + 1, np.append(self.is_user, [False, False])[self.places + 1])

    @cached_property
    def prompts(self) -> Ints:
        """For each move, the user's latest turn before it; -1 if there is none."""
        numbers = np.where(self.is_user, np.arange(len(self.turns)), -1)
        return np.asarray(np.maximum.accumulate(np.append(-1, numbers))[self.places])

    @cached_property
    def opening(self) -> Floats:
        """What the user came for. Longer turns weigh more, so that the request outweighs a "Hello"."""
        turns = np.flatnonzero(self.is_user)[: PARAMETERS.opening_turns]
        lengths = np.array([len(self.turns[turn].text) for turn in turns], np.float32)
        return unit(lengths @ self.vectors[turns])

    def rows(self, turns: Ints, wanted: Bools) -> Floats:
        rows = np.zeros((len(turns), self.vectors.shape[1]), np.float32)
        rows[wanted] = self.vectors[turns[wanted]]
        return rows


class NearDuplicates:
    """Finds dialogues in which the user says the same rare things, such as several runs of one test case.

    Scored against these, a dialogue looks far more typical than a new customer's would. So they are hidden,
    in calibration and in use alike.
    """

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
