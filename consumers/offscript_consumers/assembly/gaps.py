"""Where a rejected record would have stood in its conversation. The turns before it can still be judged."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from offscript_consumers.assembly.merging import assemble
from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.errors import Unreadable
from offscript_consumers.events import Event

# No turn that was read has a NUL.
_LOST = (Turn("agent", "\0"),)


def stand_in(name: str, timestamp: float | None, received_at: float, rank: int = 0) -> Event:
    """For a rejected record."""
    return Event(name, _LOST, timestamp=timestamp, received_at=received_at, rank=rank)


def is_stand_in(event: Event) -> bool:
    return event.turns == _LOST


def with_gap(
    conversation: Conversation, events: Sequence[Event], *, backwards: bool | None = None
) -> Conversation:
    """`events` are those that it was assembled from, and the stand-ins."""
    try:
        turns = assemble(events, backwards=backwards).turns
    except Unreadable:
        turns = ()
    # A stand-in without a time can change the order of the rest, and then little is known.
    known = takewhile(
        lambda pair: pair[0].bare() == pair[1].bare(), zip(conversation.turns, turns, strict=False)
    )
    return replace(conversation, gap=len(list(known)))
