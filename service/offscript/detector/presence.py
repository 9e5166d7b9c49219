"""Which steps a conversation calls for, given its request, its other steps, and what came due or was told."""

from dataclasses import dataclass

import numpy as np

from offscript.arrays import Bools, Floats, Ints
from offscript.detector.parameters import PARAMETERS

FOLDS = 5


@dataclass(frozen=True, eq=False)
class Presence:
    """One ridge regression for each step."""

    centre: Floats
    # Predictors by steps.
    weights: Floats
    shares: Floats

    def chances(self, predictors: Floats) -> Floats:
        return np.asarray((self.shares + (predictors - self.centre) @ self.weights).clip(0, 1))


def predictors(due: Floats, volunteered: Bools, has: Bools, opening: Floats) -> Floats:
    """`due` is the highest chance that each step had at any move."""
    return np.concatenate(
        [
            PARAMETERS.due_weight * due,
            PARAMETERS.volunteered_weight * volunteered,
            has,
            PARAMETERS.opening_weight * opening,
        ]
    )


def learn_presence(rows: Floats, has: Bools, families: Ints) -> tuple[Presence, Floats]:
    """With each dialogue's chances from a model that saw none of its family."""
    centre, shares, count = rows.mean(axis=0), has.mean(axis=0), has.shape[1]

    def regress(taken: Bools) -> Presence:
        own, weights = rows[taken] - centre, np.zeros((rows.shape[1], count))
        gram = own.T @ own + PARAMETERS.ridge * np.eye(rows.shape[1])
        moments = own.T @ (has[taken] - shares)
        for step in range(count):
            # A step cannot predict itself, and needs only its own of the first two kinds.
            used = np.append(step, np.arange(2 * count, rows.shape[1]))
            used[1 + step] = count + step
            weights[used, step] = np.linalg.solve(gram[np.ix_(used, used)], moments[used, step])
        return Presence(centre, weights, shares)

    held_out = np.empty(has.shape)
    for fold in range(FOLDS):
        held = families % FOLDS == fold
        held_out[held] = regress(~held).chances(rows[held])
    return regress(np.ones(len(rows), bool)), held_out
