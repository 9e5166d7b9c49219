"""How far a partition has been read, in offsets and in time."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import NamedTuple, Protocol

RECENT_RECORDS = 2_000
FEWEST_RECORDS = 5
# Each search for a known record begins this many times further back.
STEP_BACK = 16


class Partition(NamedTuple):
    """The topic's id tells a recreated topic from its namesake."""

    topic: str
    topic_id: str
    number: int


class Message(Protocol):
    offset: int
    leader_epoch: int
    # In milliseconds.
    timestamp: int


class LastRead(NamedTuple):
    """A partition's last record that was read. It shows whether the log has been replaced."""

    offset: int
    leader_epoch: int
    timestamp: int
    # No record that was read is stamped later.
    newest: int

    def follows(self, message: Message) -> bool:
        """A log is replaced under a new leader epoch. A cluster's backup repeats epochs, but not times."""
        if message.offset == self.offset:
            return (message.leader_epoch, message.timestamp) == (self.leader_epoch, self.timestamp)
        return message.leader_epoch <= self.leader_epoch and message.timestamp <= self.newest


@dataclass(slots=True)
class Cursor:
    """Reading resumes a little early, and goes on only from a record that was read before."""

    next_offset: int
    last: LastRead | None
    # The offset at which reading resumed. None once a known record is found.
    sought: int | None = None

    def resume(self, start: int, end: int) -> int:
        """The offset to seek in a log with these bounds."""
        if self.last is None:
            return max(start, self.next_offset) if self.next_offset <= end else start
        self.sought = max(start, min(self.last.offset, self.next_offset - 1, end - 1))
        return self.sought

    def step_back(self, messages: Sequence[Message], start: int) -> int | None:
        """Given what the seek found: an earlier offset to seek, or None if reading can go on."""
        if self.sought is None or self.sought <= start or (messages and self._was_read(messages[0])):
            self.sought = None
        else:
            self.sought = max(start, self.next_offset - STEP_BACK * (self.next_offset - self.sought))
        return self.sought

    def unread(self, messages: Sequence[Message]) -> list[Message]:
        return list(dropwhile(self._was_read, messages))

    def advance(self, unread: Sequence[Message], position: int, now: float) -> None:
        self.next_offset = max(self.next_offset, position)
        if unread:
            stamps = (message.timestamp for message in unread)
            newest = max(int(now * 1000), self.last.newest if self.last else 0, *stamps)
            self.last = LastRead(unread[-1].offset, unread[-1].leader_epoch, unread[-1].timestamp, newest)

    def _was_read(self, message: Message) -> bool:
        return message.offset < self.next_offset and self.last is not None and self.last.follows(message)


@dataclass(slots=True)
class Progress:
    partition: Partition
    next_offset: int
    end_offset: int | None
    # Nothing older than this is still to come. None when this batch does not tell.
    read_until: float | None
    # Whatever lay before this offset and was not stored has been deleted unread.
    first_kept: int = 0
    # The offset that had been reached, if the log has lost or replaced its records from `next_offset` on.
    restarted_below: int | None = None
    last: LastRead | None = None
    leader_epoch: int | None = None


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
