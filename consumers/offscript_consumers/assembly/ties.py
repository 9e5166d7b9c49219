"""Whether a log that runs newest first has its tied turns backwards too. After a stable sort it has not."""

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise

from offscript_consumers.events import Event


def are_backwards(conversations: Iterable[Sequence[Event]], *, time_falls: bool = False) -> bool:
    """Events are in order of arrival. `time_falls` if it is known to do so between conversations."""
    evidence = 0
    for events in conversations:
        timed = [e for e in events if e.extent == "new" and e.turns and e.timestamp is not None]
        steps = [(b.timestamp or 0) - (a.timestamp or 0) for a, b in pairwise(timed)]
        if any(step > 0 for step in steps):
            return False
        time_falls |= any(steps)
        evidence += _oddity(timed) - _oddity(timed[::-1])
    return time_falls and evidence > 0


def _oddity(events: Sequence[Event]) -> int:
    """An agent answers within the second and a user does not, and a user seldom speaks twice running."""
    ordered = sorted(events, key=lambda event: event.timestamp or 0)
    ties = [[e.turns[0].role == "user" for e in tie] for _, tie in groupby(ordered, lambda e: e.timestamp)]
    by_user = [one for tie in ties for one in tie]
    return sum(tie[-1] and not tie[0] for tie in ties) + sum(a and b for a, b in pairwise(by_user))
