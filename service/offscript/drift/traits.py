"""What a conversation's path has or lacks: steps, repeats and transitions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from offscript.flow.dialogue import Bools, Floats
from offscript.flow.steps import END, MINOR, NEW, START

TraitKind = Literal["step", "repeat", "transition"]


class Trait(NamedTuple):
    kind: TraitKind
    step: int
    # For a transition, the step before.
    after: int | None = None


def traits_of(path: Sequence[int]) -> set[Trait]:
    named = [step for step in path if step != MINOR]
    counts = Counter(named)
    return {
        *(Trait("step", step) for step in counts),
        *(Trait("repeat", step) for step, count in counts.items() if count > 1 and step != NEW),
        *(
            Trait("transition", step, after)
            for after, step in pairwise([START, *named, END])
            if step != after
        ),
    }


class TraitTable:
    """Which of some conversations have which traits."""

    def __init__(self, paths: Sequence[Sequence[int]]) -> None:
        self.size = len(paths)
        self._rows: dict[Trait, list[int]] = defaultdict(list)
        for row, path in enumerate(paths):
            for trait in traits_of(path):
                self._rows[trait].append(row)
        self.counts = Counter({trait: len(rows) for trait, rows in self._rows.items()})

    def share(self, trait: Trait) -> float:
        return self.counts[trait] / self.size

    def has(self, trait: Trait) -> Floats:
        column = np.zeros(self.size)
        column[self._rows.get(trait, [])] = 1
        return column

    def could_have(self, trait: Trait) -> Bools:
        """The conversations that have the named steps of a repeat or a transition."""
        could = np.ones(self.size, bool)
        for step in (trait.step, trait.after):
            if step is not None and step >= 0:
                could &= self.has(Trait("step", step)) > 0
        return could
