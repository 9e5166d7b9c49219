"""Which spoken steps come before which. It reads recognised steps, so wording does not blur it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offscript.arrays import Bools, Ints


@dataclass(frozen=True, eq=False)
class Order:
    # Steps by steps: the dialogues that take the first of the two first.
    before: Ints

    def worst_inversion(self, path: Ints, *, held_out: bool) -> tuple[int, int, float] | None:
        """The move that came too soon, the step that it should have waited for, and its weight."""
        steps, moves = _first_moves(path)
        own = self.before[np.ix_(steps, steps)]
        weights = -np.log((own - held_out + 0.5).clip(0.5) / (own + own.T - held_out + 1).clip(1))
        weights = np.triu(weights * (own.T > 0), 1)
        if not weights.any():
            return None
        early, late = divmod(int(weights.argmax()), len(steps))
        return int(moves[early]), int(steps[late]), float(weights.max())


def learn_order(paths: Sequence[Ints], left_out: Bools) -> Order:
    before = np.zeros((len(left_out), len(left_out)), int)
    for steps, _ in map(_first_moves, paths):
        before[np.ix_(steps, steps)] += np.triu(np.ones((len(steps), len(steps)), int), 1)
    return Order(before * np.outer(~left_out, ~left_out))


def _first_moves(path: Ints) -> tuple[Ints, Ints]:
    """The steps in the order of their first occurrence, and those moves."""
    steps, moves = np.unique(path, return_index=True)
    moves = np.sort(moves[steps >= 0])
    return path[moves], moves
