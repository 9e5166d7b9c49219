"""Each call repeats the history of the one before. Stored once, it grows with the speech, not its square."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

from offscript_consumers.conversation import Turn
from offscript_consumers.events import Event


def shortened(event: Event, stored: set[str | None]) -> Event:
    """Drop the longest prefix of the history whose hash is in `stored`, and add the history's hash there."""
    running, marks = hashlib.blake2b(digest_size=8), []
    for turn in event.history:
        running.update(ascii(turn).encode())
        marks.append(running.hexdigest())
    # One turn always stays, so that the event still reads as a call.
    shared = next((count for count in range(len(marks) - 1, 0, -1) if marks[count - 1] in stored), 0)
    stored.add(marks[-1])
    after = marks[shared - 1] if shared else None
    return replace(event, history=event.history[shared:], history_mark=marks[-1], history_after=after)


def restored(events: Iterable[Event]) -> Iterator[Event]:
    """One conversation's events, in the order in which they were shortened."""
    histories: dict[str | None, tuple[Turn, ...]] = {}
    for event in events:
        if event.history_mark is None:
            yield event
            continue
        history = histories[event.history_mark] = histories.get(event.history_after, ()) + event.history
        yield replace(event, history=history, history_mark=None, history_after=None)
