"""Whether a rule is broken more than it tolerates lately, for the service and for a backtest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

LONGEST_SECONDS = 24 * 3600
BUCKETS_PER_PERIOD = 12


class Bucket(NamedTuple):
    started_at: float
    conversations: int
    broken: int


@dataclass(frozen=True, slots=True)
class Lately:
    """The last `period_seconds`. Where those hold too few conversations, it reaches back up to a day."""

    period_seconds: float
    fewest_conversations: int

    def kept(self, buckets: Sequence[Bucket], now: float) -> list[Bucket]:
        kept, count = [], 0
        for bucket in reversed(buckets):
            age = now - bucket.started_at - self._width
            if age > self.period_seconds and (count >= self.fewest_conversations or age > LONGEST_SECONDS):
                break
            kept.append(bucket)
            count += bucket.conversations
        return kept[::-1]

    def added(self, buckets: Sequence[Bucket], new: Bucket) -> list[Bucket]:
        kept = list(buckets)
        if kept and new.started_at < kept[-1].started_at + self._width:
            started_at, conversations, broken = kept.pop()
            return [*kept, Bucket(started_at, conversations + new.conversations, broken + new.broken)]
        return self.kept([*kept, new], new.started_at)

    @property
    def _width(self) -> float:
        return self.period_seconds / BUCKETS_PER_PERIOD


def totals(buckets: Sequence[Bucket]) -> tuple[int, int]:
    return sum(bucket.conversations for bucket in buckets), sum(bucket.broken for bucket in buckets)


def is_alerting(conversations: int, broken: int, tolerate: float) -> bool:
    """Where some are tolerated, the first alone says nothing of their share."""
    return broken > max(tolerate * conversations, 1 if tolerate else 0)
