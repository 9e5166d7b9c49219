"""What a conversation's path has or lacks: steps and transitions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from offscript.arrays import Floats
from offscript.detector import END, MINOR, START

FeatureKind = Literal["step", "transition"]


class Feature(NamedTuple):
    kind: FeatureKind
    step: int
    # For a transition, the step before.
    after: int | None = None


def features_of(path: Sequence[int]) -> set[Feature]:
    named = [step for step in path if step != MINOR]
    return {
        *(Feature("step", step) for step in named),
        *(
            Feature("transition", step, after)
            for after, step in pairwise([START, *named, END])
            if step != after
        ),
    }


class PathFeatures:
    """Which of some conversations have which features."""

    def __init__(self, paths: Sequence[Sequence[int]]) -> None:
        self.size = len(paths)
        self._rows: dict[Feature, list[int]] = defaultdict(list)
        for row, path in enumerate(paths):
            for feature in features_of(path):
                self._rows[feature].append(row)
        self.counts = Counter({feature: len(rows) for feature, rows in self._rows.items()})

    def share(self, feature: Feature) -> float:
        return self.counts[feature] / self.size

    def step_shares(self, steps: int) -> list[float]:
        return [self.share(Feature("step", step)) for step in range(steps)]

    def has(self, feature: Feature) -> Floats:
        column = np.zeros(self.size)
        column[self._rows.get(feature, [])] = 1
        return column
