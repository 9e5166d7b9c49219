"""Where one window ends and the next begins, for the service and for a backtest."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Windowing:
    size: int
    max_age_seconds: float

    def is_due(self, waiting: int, age_seconds: float) -> bool:
        return waiting >= self.size or age_seconds >= self.max_age_seconds

    def first(self, finished_at: Sequence[float], waited_seconds: float = 0) -> int:
        """How many of these conversations, in order of finishing, close a window. 0 if it stays open."""
        if not finished_at:
            return 0
        count = min(bisect_right(finished_at, finished_at[0] + self.max_age_seconds), self.size)
        return count if count < len(finished_at) or self.is_due(count, waited_seconds) else 0
