"""Split an id's events into visits, and make each a conversation. Files and the service both do it here.

A customer can come back under the same id, as on WhatsApp.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from offscript_consumers.assembly.alignment import shared_length
from offscript_consumers.assembly.directory import call_mark, speech_marks
from offscript_consumers.assembly.merging import assemble
from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.errors import Unreadable
from offscript_consumers.events import Event

# Among events that are still open, a shorter pause never begins a visit, however low `idle_seconds` is.
SHORTEST_PAUSE_SECONDS = 60
# Old logs arrive all at once, so only their timestamps show a pause, and then it must be this long.
LOGGED_PAUSE_SECONDS = 3_600
# Stands in for a lost turn. No turn that was read has a NUL.
_STAND_IN = (Turn("agent", "\0"),)


@dataclass(frozen=True, slots=True)
class Patience:
    """How long a conversation waits for more events: at all, and after an explicit end."""

    idle_seconds: float = 900
    grace_seconds: float = 5
    # When senders could not deliver, which is not the customer's silence. Sorted, and without overlaps.
    outages: Sequence[tuple[float, float]] = ()

    @property
    def pause_seconds(self) -> float:
        return max(self.idle_seconds, SHORTEST_PAUSE_SECONDS)

    @property
    def logged_pause_seconds(self) -> float:
        return max(self.idle_seconds, LOGGED_PAUSE_SECONDS)

    def uptime(self, since: float, until: float) -> Iterator[tuple[float, float]]:
        """The parts of this period in which senders could deliver."""
        for began, ended in self.outages:
            if since < min(began, until):
                yield since, min(began, until)
            since = max(since, ended)
        if since < until:
            yield since, until

    def silence(self, since: float, until: float) -> float:
        """Seconds of uptime between two times of receipt."""
        if not self.outages:
            return max(until - since, 0)
        return sum(end - start for start, end in self.uptime(since, until))

    def due_at(self, since: float, *, has_ended: bool) -> float:
        """When the wait after an event is over.

        >>> Patience(30, 5, [(100, 1_000)]).due_at(90, has_ended=False)
        1020
        """
        due = since + (min(self.grace_seconds, self.idle_seconds) if has_ended else self.idle_seconds)
        for began, ended in self.outages:
            if began < due and since < min(ended, due):
                due += ended - max(began, since)
        return due


class Judged(NamedTuple):
    """A conversation that takes no more events, with the times of its last event."""

    timestamp: float | None
    received_at: float
    ended: bool
    # If it came whole: the marks of the visits under its id.
    marks: Collection[str] = ()
    only_tool_spans: bool = False


class Lost(NamedTuple):
    """A rejected record that names a conversation."""

    timestamp: float | None
    received_at: float
    rank: int
    holds_back: bool


class Visit(NamedTuple):
    conversation: Conversation
    # A lost turn looks like a skipped step, so a held visit is not scored.
    is_held: bool
    # Hash by which the next visit's history is seen to repeat this visit.
    mark: str | None
    # Hash that links a follow-up call that has no id.
    call_mark: str | None


def split_visits(
    events: Sequence[Event], patience: Patience, secret: bytes, after: Judged | None = None
) -> list[list[int]]:
    """Positions in `events`, by visit. With `after`, the first list has its late events, and may be empty."""
    is_timed = all(event.timestamp is not None for event in events if event.has_turns)
    is_timed &= after is None or after.timestamp is not None

    # Without other turns, tools' spans count as turns.
    only_tools = not any(event.has_turns for event in events) and (after is None or after.only_tool_spans)

    def time(event: Event | Judged) -> float:
        return event.timestamp if is_timed and event.timestamp is not None else event.received_at

    # The start of a session goes before the turns that share its timestamp.
    places = [(time(event), not (is_timed and event.begins), event.rank) for event in events]
    before: Event | Judged | None = after
    ended, marks = (after.ended, set(after.marks)) if after else (False, set[str]())
    # The flag marks a run that follows an end at once. Without a second end, that run is only a goodbye.
    runs: list[tuple[list[int], bool]] = [([], False)]
    has_turns = after is not None
    for number, event in sorted(enumerate(events), key=lambda pair: places[pair[0]]):
        is_turn = event.has_turns or (only_tools and event.observer is not None)
        silence = math.inf if before is None else patience.silence(before.received_at, event.received_at)
        gap = time(event) - time(before) if is_timed and before is not None else silence
        if gap <= 0 and is_timed and before is after:
            runs[0][0].append(number)
            continue
        if event.begins and event.timestamp is not None and before is not None and (gap > 0 or not is_timed):
            runs.append(([], False))
            ended = has_turns = False
        elif before is not None and has_turns and is_turn:
            is_long = gap > patience.logged_pause_seconds
            if event.extent == "whole":
                is_other = bool(marks) and marks.isdisjoint(speech_marks(event.turns, secret))
                is_new = is_other or (is_timed and is_long)
            elif after is not None and before is after:
                # If only the new event lacks a timestamp, nothing says that it belongs after the end.
                is_after_end = ended and (is_timed or after.timestamp is None)
                is_new = is_after_end or gap > patience.idle_seconds
            else:
                waited = min(gap, silence)
                is_new = is_long or waited > patience.pause_seconds or (ended and (gap > 0 or not is_timed))
            if is_new:
                runs.append(([], ended and after is None and gap <= patience.grace_seconds))
                ended = False
        runs[-1][0].append(number)
        if event.extent == "whole" and len(events) > 1:
            marks.update(speech_marks(event.turns, secret)[-1:])
        before, ended, has_turns = event, ended or event.ends, has_turns or is_turn
    return [sorted(visit) for visit in _visits(runs, events, only_tools)]


def _visits(
    runs: Sequence[tuple[list[int], bool]], events: Sequence[Event], only_tools: bool
) -> Iterator[list[int]]:
    """Without a user's turn, a run is the agent's slow reply or its reminder, and no visit."""
    visit = runs[0][0]
    for run, needs_end in runs[1:]:
        own = [events[number] for number in run]
        has_user = any(turn.role == "user" for event in own for turn in (*event.turns, *event.history))
        if only_tools or own[0].begins or (has_user and (not needs_end or any(event.ends for event in own))):
            yield visit
            visit = []
        visit += run
    yield visit


def as_visit(
    whole: Conversation,
    events: Sequence[Event],
    lost: Sequence[Lost],
    earlier_mark: str | None,
    patience: Patience,
    secret: bytes,
    *,
    backwards: bool | None = None,
) -> Visit:
    """`whole` is assembled from `events`. This drops what repeats earlier visits, and finds its gap."""
    turns, near = whole.turns, _lost_during(events, lost, patience)
    repeated = 0 if earlier_mark is None else _repeated_turns(turns, events, earlier_mark, secret)
    gap = max(_known_turns(turns, events, near, backwards) - repeated, 0) if near else None
    conversation, is_held = replace(whole, turns=turns[repeated:], gap=gap), any(r.holds_back for r in near)
    mark = speech_marks(turns, secret)[-1] if turns else None
    return Visit(conversation, is_held, mark, call_mark(events, turns))


def visit_mark(events: Sequence[Event], secret: bytes) -> str | None:
    with suppress(Unreadable):
        return next(reversed(speech_marks(assemble(events).turns, secret)), None)
    return None


def _known_turns(turns: Sequence[Turn], events: Sequence[Event], lost: list[Lost], back: bool | None) -> int:
    """How many turns are known to precede the lost records: few, if a record has no timestamp."""
    name = events[0].names[0]
    stand_ins = [Event(name, _STAND_IN, timestamp=at, received_at=got, rank=n) for at, got, n, _ in lost]
    arrived = sorted([*events, *stand_ins], key=lambda event: (event.received_at, event.rank))
    with suppress(Unreadable):
        return shared_length(turns, assemble(arrived, backwards=back).turns)
    return 0


def _lost_during(events: Sequence[Event], lost: Sequence[Lost], patience: Patience) -> list[Lost]:
    """A record that lies more than a pause from the events, by either clock, is of another visit."""
    if not lost or any(event.extent == "whole" for event in events):
        return []
    first, last = min(e.received_at for e in events), max(e.received_at for e in events)
    stamps = [event.timestamp for event in events if event.timestamp is not None]
    since = min(stamps, default=-math.inf) - patience.logged_pause_seconds
    until = max(stamps, default=math.inf) + patience.logged_pause_seconds
    return [
        record
        for record in lost
        if record.timestamp is None or since <= record.timestamp <= until
        if patience.silence(record.received_at, first) <= patience.pause_seconds
        if patience.silence(last, record.received_at) <= patience.pause_seconds
    ]


def _repeated_turns(turns: Sequence[Turn], events: Sequence[Event], earlier: str, secret: bytes) -> int:
    """How many of a visit's turns only repeat the visits before, whose mark is `earlier`."""
    with_turns = [event for event in events if event.has_turns]
    if not with_turns or all(event.extent == "new" for event in with_turns):
        return 0
    first = min(with_turns, key=lambda event: (event.timestamp or 0, len(event.history), event.received_at))
    told = first.history or first.turns
    # Where each run of the user's turns starts.
    asked = [n for n, t in enumerate(told) if t.role == "user" and (not n or told[n - 1].role != "user")]
    if len(asked) < 2:
        return 0
    marks = speech_marks(turns[: asked[-1]], secret)
    if earlier in marks:
        return marks.index(earlier) + 1
    # The history was trimmed or summarised. The call answers the user's latest words, which open the visit.
    return asked[-1] if first.history and first.turns and turns[: len(told)][-1].text == told[-1].text else 0
