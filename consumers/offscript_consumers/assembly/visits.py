"""A customer comes back under the same id, as on WhatsApp. Each visit is a conversation of its own."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from offscript_consumers.assembly.outages import Outages
from offscript_consumers.assembly.unnamed import speech_marks
from offscript_consumers.conversation import Turn
from offscript_consumers.events import Event

# Among events that are still open, a shorter pause never begins a visit, however low `idle_seconds` is.
SHORTEST_PAUSE_SECONDS = 60
# Old logs arrive all at once, so only their own clock shows a pause, and then it must be this long.
LOGGED_PAUSE_SECONDS = 3_600
NO_OUTAGES = Outages()


@dataclass(frozen=True, slots=True)
class Patience:
    """How long a conversation waits for more events: at all, and after an explicit end."""

    idle_seconds: float
    grace_seconds: float
    outages: Outages = NO_OUTAGES

    def silence(self, since: float, until: float) -> float:
        """Between two times of receipt."""
        return sum(end - start for start, end in self.outages.outside(since, until))

    def wait(self, *, ended: bool) -> float:
        return min(self.grace_seconds, self.idle_seconds) if ended else self.idle_seconds

    @property
    def pause_seconds(self) -> float:
        return max(self.idle_seconds, SHORTEST_PAUSE_SECONDS)


@dataclass(frozen=True, slots=True)
class Judged:
    """A conversation that takes no more events."""

    # Of its last event.
    timestamp: float | None
    received_at: float
    ended: bool
    # If it came whole: the marks of the visits under its id.
    marks: Collection[str] = ()


def visits(
    events: Sequence[Event], patience: Patience, secret: bytes, after: Judged | None = None
) -> list[list[int]]:
    """Positions in `events`, by visit. With `after`, the first are its stragglers, and may be none."""
    is_timed = all(event.timestamp is not None for event in events if event.has_turns)
    is_timed &= after is None or after.timestamp is not None

    def time(event: Event | Judged) -> float:
        return event.timestamp if is_timed and event.timestamp is not None else event.received_at

    order = sorted(range(len(events)), key=lambda n: (time(events[n]), events[n].rank))
    before: Event | Judged | None = after
    ended, marks = (after.ended, set(after.marks)) if after else (False, set[str]())
    # Each with whether it needs an end of its own: a goodbye just after the end belongs to what ended.
    runs: list[tuple[list[int], bool]] = [([], False)]
    has_turns = after is not None
    for number in order:
        event = events[number]
        silence = math.inf if before is None else patience.silence(before.received_at, event.received_at)
        gap = time(event) - time(before) if is_timed and before is not None else silence
        if gap <= 0 and is_timed and before is after:
            runs[0][0].append(number)
            continue
        if before is not None and has_turns and event.has_turns:
            is_long = gap > max(patience.idle_seconds, LOGGED_PAUSE_SECONDS)
            if event.extent == "whole":
                is_other = bool(marks) and marks.isdisjoint(speech_marks(event.turns, secret))
                is_new = is_other or (is_timed and is_long)
            elif after is not None and before is after:
                # If only the newcomer lacks a time, nothing says that it belongs after the end.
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
        before, ended, has_turns = event, ended or event.ends, has_turns or event.has_turns
    return [sorted(visit) for visit in _joined(runs, events)]


def _joined(runs: Sequence[tuple[list[int], bool]], events: Sequence[Event]) -> Iterator[list[int]]:
    """Without a user's turn, a run is the agent's slow reply or its reminder, and no visit."""
    visit = runs[0][0]
    for run, needs_end in runs[1:]:
        own = [events[number] for number in run]
        has_user = any(turn.role == "user" for event in own for turn in (*event.turns, *event.history))
        if has_user and (not needs_end or any(event.ends for event in own)):
            yield visit
            visit = []
        visit += run
    yield visit


def told_before(turns: Sequence[Turn], events: Sequence[Event], earlier: str, secret: bytes) -> int:
    """How many of a visit's turns only repeat the visits before, whose mark is `earlier`."""
    telling = [event for event in events if event.has_turns]
    if not telling or all(event.extent == "new" for event in telling):
        return 0
    first = min(telling, key=lambda event: (event.timestamp or 0, len(event.history), event.received_at))
    told = first.history or first.turns
    asked = [
        next(run) for is_user, run in groupby(range(len(told)), lambda n: told[n].role == "user") if is_user
    ]
    if len(asked) < 2:
        return 0
    marks = speech_marks(turns[: asked[-1]], secret)
    if earlier in marks:
        return marks.index(earlier) + 1
    # The history was trimmed or summarised. The call answers the user's latest words, which open the visit.
    return asked[-1] if first.history and first.turns and turns[: len(told)][-1].text == told[-1].text else 0
