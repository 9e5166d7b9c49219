"""Which conversation an event belongs to.

A conversation has a number and any count of names. Names can arrive late, form a chain or be used
again, and the result does not depend on the order of arrival.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from offscript_consumers.events import Event

# Before any timestamp, and finite so that every database can store it.
ALWAYS = -1e18


class Alias(NamedTuple):
    name: str
    since: float
    conversation: int


class Split(NamedTuple):
    """Events of `old` stamped at or after `since` belong to `new`."""

    old: int
    new: int
    since: float


class Directory:
    """Places events, given the aliases known so far, and records what that changed."""

    def __init__(self, known: Iterable[Alias] = (), named: Iterable[int] = (), first_free: int = 1) -> None:
        # Conversations that have an id of their own. Two of those never merge, even within one trace.
        self.named = set(named)
        self._aliases: dict[str, list[Alias]] = defaultdict(list)
        for alias in sorted(known):
            self._aliases[alias.name].append(alias)
        self._next = first_free
        self._absorbed: dict[int, int] = {}
        self.added: list[Alias] = []
        self.splits: list[Split] = []

    def place(self, events: Sequence[Event]) -> list[int]:
        """The conversation of each event."""
        for event in events:
            self.note_beginning(event)
        placed = [self.join(event) for event in events]
        return [self.current(conversation) for conversation in placed]

    @property
    def merges(self) -> dict[int, int]:
        """Conversations that turned out to be part of another, and which."""
        return {old: self.current(old) for old in self._absorbed}

    def current(self, conversation: int) -> int:
        root = conversation
        while root in self._absorbed:
            root = self._absorbed[root]
        # Shortening the path keeps a long chain of responses linear.
        while conversation != root:
            self._absorbed[conversation], conversation = root, self._absorbed[conversation]
        return root

    def note_beginning(self, event: Event) -> None:
        """Call this for every event before `join` for any."""
        if not event.begins or event.timestamp is None:
            return
        name, since = event.names[0], event.timestamp
        before = self._find(name, since)
        if before is None or before.since != since:
            new = self._new_number()
            self._bind(Alias(name, since, new))
            if before is not None:
                self.splits.append(Split(before.conversation, new, since))

    def join(self, event: Event) -> int:
        found = {name: self._find(name, event.timestamp) for name in event.names}
        known = [self.current(alias.conversation) for alias in found.values() if alias is not None]
        if event.conversation_id is not None:
            own = found[event.conversation_id]
            unnamed = (number for number in known if number not in self.named)
            home = self.current(own.conversation) if own else min(unnamed, default=0) or self._new_number()
            self.named.add(home)
        else:
            home = (
                min([number for number in known if number in self.named] or known, default=0)
                or self._new_number()
            )
        self._absorbed.update(dict.fromkeys((n for n in known if n != home and n not in self.named), home))
        for name, alias in found.items():
            if alias is None:
                self._bind(Alias(name, ALWAYS, home))
        return home

    def _find(self, name: str, timestamp: float | None) -> Alias | None:
        uses = self._aliases[name]
        after = len(uses) if timestamp is None else bisect_right(uses, timestamp, key=lambda use: use.since)
        return uses[after - 1] if after else None

    def _bind(self, alias: Alias) -> None:
        insort(self._aliases[alias.name], alias)
        self.added.append(alias)

    def _new_number(self) -> int:
        self._next += 1
        return self._next - 1
