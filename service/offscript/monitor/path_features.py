"""How often conversations take each step and each transition."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from offscript.detector import END, MINOR, START


class PathFeatures:
    """For some conversations' paths: how many have each step, and each step after another."""

    def __init__(self, paths: Sequence[Sequence[int]]) -> None:
        self._size, self.steps, self.links = len(paths), Counter[int](), Counter[tuple[int, int]]()
        for path in paths:
            named = [step for step in path if step != MINOR]
            self.steps.update(set(named))
            self.links.update({(b, a) for a, b in pairwise([START, *named, END]) if a != b})

    def share(self, step: int, after: int | None = None) -> float:
        return (self.steps[step] if after is None else self.links[step, after]) / self._size

    def step_shares(self, steps: int) -> list[float]:
        return list(map(self.share, range(steps)))
