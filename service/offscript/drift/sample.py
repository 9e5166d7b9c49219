"""Scores as arrays: the form in which a window and its reference are compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from offscript.drift.traits import TraitTable
from offscript.flow.dialogue import Floats, Ints
from offscript.flow.score import Score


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

    @cached_property
    def traits(self) -> TraitTable:
        return TraitTable(self.paths)

    @property
    def paths(self) -> list[list[int]]:
        return [path.tolist() for path in np.split(self.path_steps, np.cumsum(self.path_lengths))[:-1]]
