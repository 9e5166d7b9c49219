"""How far a partition has been read, in offsets and in time."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

RECENT_RECORDS = 2_000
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
    # The log no longer reaches this offset, at which we stood. Reading goes on from `next_offset`.
    restarted_below: int | None = None


class RecentTimes:
    """A low quantile of a partition's latest timestamps, since too late a time would cut conversations short.

    A clock that jumps ahead moves it only once nine records in ten agree.
    """

    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=RECENT_RECORDS)

    def add(self, timestamp: float, now: float) -> None:
        # A record cannot come from the future, so such a time says nothing about progress.
        if timestamp <= now:
            self._times.append(timestamp)

    def typical(self) -> float | None:
        return sorted(self._times)[len(self._times) // 10] if len(self._times) >= FEWEST_RECORDS else None


class SeenEnds:
    """A log is read up to a time once it is read up to where it ended then.

    Under a producer that always has a transaction open, the present end is never within reach.
    """

    def __init__(self) -> None:
        self._awaited: tuple[int, float] | None = None
        self._reached_at: float | None = None

    def read_until(self, position: int, end: int, now: float) -> float | None:
        if position >= end:
            self._awaited, self._reached_at = None, now
        elif self._awaited is None:
            self._awaited = end, now
        elif position >= self._awaited[0]:
            self._awaited, self._reached_at = (end, now), self._awaited[1]
        return self._reached_at
