"""A conversation as the flow model sees it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from offscript.arrays import Bools, Floats, Ints, unit
from offscript.detector.parameters import PARAMETERS
from offscript.detector.wording import Wording, wording_of
from offscript_consumers.conversation import Turn


@dataclass(frozen=True, eq=False)
class Dialogue:
    """Turns with one unit vector each.

    A *move* is a turn of the agent: something said, or a tool call. Arrays with a row for each move
    have one more for the end, so that stopping is predicted and scored like any other move.
    """

    turns: tuple[Turn, ...]
    vectors: Floats
    finished: bool = True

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
        own = np.where(self.narrates, -1, np.arange(len(self.places)))
        return np.append(-1, np.maximum.accumulate(own)[:-1])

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
        own = np.where(self.is_user, np.arange(len(self.turns)), -1)
        return np.asarray(np.maximum.accumulate(np.append(-1, own))[self.places])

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
