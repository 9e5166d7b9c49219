"""Align two dialogues turn by turn."""

from typing import NamedTuple

import numpy as np

from offscript.detector import Dialogue

# What a pair must exceed to be worth more than two gaps. Users say their own things, so theirs is lower.
LEAST_COSINES = {"agent": 0.3, "user": 0.0, "tool_call": 0.99}
USER_WEIGHT = 0.3


class Pair(NamedTuple):
    """The index of a turn in each dialogue, or None where it has no counterpart."""

    own: int | None
    other: int | None
    similarity: float | None = None


def pair_turns(own: Dialogue, other: Dialogue) -> list[Pair]:
    """Needleman and Wunsch's alignment with free gaps. Only turns of one role pair."""
    cosines = own.vectors @ other.vectors.T
    least = np.array([LEAST_COSINES[turn.role] for turn in own.turns], np.float32)
    gains = (cosines - least[:, None]) * np.where(own.is_user, USER_WEIGHT, 1)[:, None]
    gains[own.roles[:, None] != other.roles] = -1
    best = np.zeros((len(own.turns) + 1, len(other.turns) + 1))
    for row, gain in enumerate(gains):
        best[row + 1, 1:] = np.maximum.accumulate(np.maximum(best[row, :-1] + gain, best[row, 1:]))

    pairs, row, column = [], len(own.turns), len(other.turns)
    while row or column:
        if column and best[row, column] == best[row, column - 1]:
            pairs.append(Pair(None, column := column - 1))
        elif best[row, column] == best[row - 1, column]:
            pairs.append(Pair(row := row - 1, None))
        else:
            row, column = row - 1, column - 1
            pairs.append(Pair(row, column, round(float(cosines[row, column]), 2)))
    return pairs[::-1]
