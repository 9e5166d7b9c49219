"""What the reference expects of a whole conversation: its request, the steps it needs, and their order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from offscript.arrays import Bools, Floats, Ints
from offscript.detector.dialogue import Dialogue
from offscript.detector.parameters import PARAMETERS

FOLDS = 5


@dataclass(frozen=True, eq=False)
class Openings:
    """What users come for, in a few coordinates. They tell a change in traffic from a change in the agent."""

    centre: Floats
    # The main directions in which the reference's openings differ, scaled to unit variance.
    axes: Floats

    @classmethod
    def of(cls, dialogues: Sequence[Dialogue]) -> Self:
        openings, count = np.array([dialogue.opening for dialogue in dialogues]), PARAMETERS.opening_axes
        centre = openings.mean(axis=0)
        _, sizes, directions = np.linalg.svd(openings - centre, full_matrices=False)
        spreads = np.maximum(sizes[:count] / np.sqrt(len(openings)), PARAMETERS.least_opening_spread)
        return cls(centre, (directions[:count] / spreads[:, None]).astype(np.float32))

    def locate(self, dialogue: Dialogue) -> Floats:
        return np.asarray(self.axes @ (dialogue.opening - self.centre))


@dataclass(frozen=True, eq=False)
class Presence:
    """Which steps a conversation calls for: one ridge regression for each step."""

    centre: Floats
    # Predictors by steps.
    weights: Floats
    shares: Floats

    def chances(self, predictors: Floats) -> Floats:
        return np.asarray((self.shares + (predictors - self.centre) @ self.weights).clip(0, 1))


def predictors(due: Floats, volunteered: Bools, has: Bools, request: Floats) -> Floats:
    """`due` is moves by steps, and a step counts by its highest chance at any move."""
    own = PARAMETERS.own_weight * np.append(due.max(axis=0), volunteered)
    return np.concatenate([own, has, PARAMETERS.opening_weight * request])


def learn_presence(rows: Floats, has: Bools, families: Ints) -> tuple[Presence, Floats]:
    """Also returns each dialogue's chances, from a regression that saw none of its family."""
    centre, shares, count = rows.mean(axis=0), has.mean(axis=0), has.shape[1]

    def regress(taken: Bools) -> Presence:
        centred, weights = rows[taken] - centre, np.zeros((rows.shape[1], count))
        gram = centred.T @ centred + PARAMETERS.ridge * np.eye(rows.shape[1])
        moments = centred.T @ (has[taken] - shares)
        for step in range(count):
            # A step uses its own due and volunteered columns, and the presence of the other steps only.
            used = np.append(step, np.arange(2 * count, rows.shape[1]))
            used[1 + step] = count + step
            weights[used, step] = np.linalg.solve(gram[np.ix_(used, used)], moments[used, step])
        return Presence(centre, weights, shares)

    held_out = np.empty(has.shape)
    for fold in range(FOLDS):
        held = families % FOLDS == fold
        held_out[held] = regress(~held).chances(rows[held])
    return regress(np.ones(len(rows), bool)), held_out


@dataclass(frozen=True, eq=False)
class Order:
    """Which spoken steps come before which. It reads recognised steps, so wording does not blur it."""

    # Steps by steps: the number of dialogues that take the row's step before the column's.
    before: Ints

    @classmethod
    def of(cls, paths: Sequence[Ints], left_out: Bools) -> Self:
        before = np.zeros((len(left_out), len(left_out)), int)
        for steps, _ in map(_first_moves, paths):
            before[np.ix_(steps, steps)] += np.triu(np.ones((len(steps), len(steps)), int), 1)
        return cls(before * np.outer(~left_out, ~left_out))

    def worst_inversion(self, path: Ints, *, held_out: bool) -> tuple[int, int, float]:
        """The move that came too soon, the step that it should have waited for, and a weight, or zeros."""
        steps, moves = _first_moves(path)
        seen = self.before[np.ix_(steps, steps)]
        weights = -np.log((seen - held_out + 0.5).clip(0.5) / (seen + seen.T - held_out + 1).clip(1))
        weights = np.triu(weights * (seen.T > 0), 1)
        if not weights.any():
            return 0, 0, 0
        early, late = divmod(int(weights.argmax()), len(steps))
        return int(moves[early]), int(steps[late]), float(weights.max())


def _first_moves(path: Ints) -> tuple[Ints, Ints]:
    """The steps in the order of their first occurrence, and those moves."""
    steps, moves = np.unique(path, return_index=True)
    moves = np.sort(moves[steps >= 0])
    return path[moves], moves
