"""How far a partition has been read, in offsets and in time."""

from collections import deque
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

RECENT_RECORDS = 31
FEWEST_RECORDS = 5


class Partition(NamedTuple):
    """The topic's id tells a recreated topic from its namesake."""

    topic: str
    topic_id: str
    number: int


@dataclass(frozen=True, slots=True)
class Progress:
    partition: Partition
    next_offset: int
    end_offset: int | None
    # Nothing older than this is still to come. None when this batch does not tell.
    read_until: float | None
    # Whatever lay before this offset and was not stored has been deleted unread.
    first_kept: int = 0


class RecentTimes:
    """The median of a partition's latest timestamps, which one wild clock cannot move."""

    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=RECENT_RECORDS)

    def add(self, timestamp: float, now: float) -> None:
        # A record cannot come from the future, so such a time says nothing about progress.
        if timestamp <= now:
            self._times.append(timestamp)

    def typical(self) -> float | None:
        return median_low(self._times) if len(self._times) >= FEWEST_RECORDS else None
