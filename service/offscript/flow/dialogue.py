"""A conversation as the flow model sees it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from offscript_consumers.conversation import Turn

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Dialogue:
    """Turns with one unit vector each. A *move* is a turn of the agent: something said, or a tool call."""

    turns: tuple[Turn, ...]
    vectors: Floats
    finished: bool = True

    @cached_property
    def roles(self) -> NDArray[np.str_]:
        return np.array([turn.role for turn in self.turns], dtype=str)

    @cached_property
    def move_turns(self) -> Ints:
        return np.flatnonzero(self.roles != "user")

    @property
    def said(self) -> Floats:
        return self.vectors[self.move_turns]

    @property
    def heard(self) -> Floats:
        """For each move, the user turn just before it, or zeros."""
        at = self.move_turns
        answers_user = (self.roles[at - 1] == "user") & (at > 0)
        return np.asarray(self.vectors[at - 1] * answers_user[:, None])
