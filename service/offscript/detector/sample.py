"""Scores as arrays: the form in which a window and its reference are compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from offscript.arrays import Floats, Ints
from offscript.detector.score import Score


@dataclass(frozen=True, eq=False)
class Sample:
    """One row for each conversation. Their paths are joined end to end."""

    surprises: Floats
    requests: Floats
    due: Floats
    path_steps: Ints
    path_lengths: Ints

    @classmethod
    def of(cls, scores: Sequence[Score]) -> Self:
        paths = [[step for step in score.steps if step is not None] for score in scores]
        return cls(
            surprises=np.array([score.surprise for score in scores]),
            requests=np.array([score.request for score in scores]),
            due=np.array([score.due for score in scores]),
            path_steps=np.array([step for path in paths for step in path], int),
            path_lengths=np.array([len(path) for path in paths], int),
        )

    def __len__(self) -> int:
        return len(self.surprises)

    @property
    def paths(self) -> list[list[int]]:
        return split_paths(self.path_steps, self.path_lengths)


def split_paths(steps: Ints, lengths: Ints) -> list[list[int]]:
    return [path.tolist() for path in np.split(steps, np.cumsum(lengths))[:-1]]
