"""Which conversation an event belongs to.

A conversation has a number and any count of names. Names can arrive late or form a chain, and the result
does not depend on the order of arrival. A later visit takes a name over from its first timestamp on.

A call without an id is a separate conversation, which is dropped if a later call's history starts with
all its turns. Joining such calls by content would merge every customer who opens with "Hello".
"""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count, pairwise
from typing import NamedTuple

from offscript_consumers.assembly.alignment import squashed
from offscript_consumers.conversation import TRACE_ID, Turn
from offscript_consumers.events import Event
from offscript_consumers.pairing import as_plain_turns

# Before any timestamp, and finite so that every database can store it.
ALWAYS = -1e18

# Enough to bridge a few lost calls, and to cover a request that failed before its reply.
PREFIXES_KEPT = 8


class Alias(NamedTuple):
    name: str
    since: float
    conversation: int


class Directory:
    """Places events, given the aliases known so far, and records what that changed."""

    def __init__(self, known: Iterable[Alias] = (), named: Iterable[int] = (), first_free: int = 1) -> None:
        # Conversations that have an id, and not only aliases. They never merge, even within one trace.
        self.named = set(named)
        self._aliases: dict[str, list[Alias]] = defaultdict(list)
        for alias in sorted(known):
            self._aliases[alias.name].append(alias)
        self._free = count(first_free)
        self._absorbed: dict[int, int] = {}
        self.added: list[Alias] = []

    @property
    def merges(self) -> dict[int, int]:
        """Each conversation that was merged into another, with that other's number."""
        return {old: self.current(old) for old in self._absorbed}

    def current(self, conversation: int) -> int:
        root = conversation
        while root in self._absorbed:
            root = self._absorbed[root]
        # Shortening the path keeps a long chain of responses linear.
        while conversation != root:
            self._absorbed[conversation], conversation = root, self._absorbed[conversation]
        return root

    def join(self, event: Event) -> int:
        """The event's conversation. A later event may merge it into another: see `current`."""
        found = {name: self._find(name, event.timestamp) for name in event.names}
        known = [self.current(alias.conversation) for alias in found.values() if alias is not None]
        unnamed = [number for number in known if number not in self.named]
        if event.conversation_id is None:
            homes = [number for number in known if number in self.named] or unnamed
        else:
            homes = known[:1] if found[event.conversation_id] else unnamed
        home = min(homes) if homes else next(self._free)
        if event.conversation_id is not None:
            self.named.add(home)
        self._absorbed.update({number: home for number in unnamed if number != home})
        for name in (name for name, alias in found.items() if alias is None):
            self.added.append(Alias(name, ALWAYS, home))
            self._aliases[name].insert(0, self.added[-1])
        return home

    def _find(self, name: str, timestamp: float | None) -> Alias | None:
        uses = self._aliases[name]
        after = len(uses) if timestamp is None else bisect_right(uses, timestamp, key=lambda use: use.since)
        return uses[after - 1] if after else None


def continued_by(event: Event) -> list[str]:
    """The hashes (see `call_mark`) of the shorter conversations that this event continues."""
    # A trace that has turns or an id has its tool calls too, so the MCP session's copy is dropped.
    has_home = event.has_turns or event.conversation_id is not None
    traces = [name for name in event.aliases if has_home and name.startswith("trace-")]
    if event.conversation_id is not None or event.extent != "call":
        return traces
    turns = as_plain_turns([*event.history, *event.turns])
    if event.piece_of is None:
        # The call before may have been logged without the text that came with its tool calls.
        pairs = enumerate(pairwise(turn.role for turn in turns[: len(event.history)]))
        latest = [n for n, pair in pairs if pair == ("agent", "tool_call")][-1:]
        marks = [mark for n in latest for mark in speech_marks([*turns[:n], *turns[n + 1 :]])[n:-1]]
        return traces + marks[:PREFIXES_KEPT] + speech_marks(turns)[-PREFIXES_KEPT - 1 : -1]
    # The reply may be in another record, and then the calls that end this history are an earlier reply.
    goes_on = not event.turns and bool(turns) and turns[-1].role == "tool_call"
    return traces + speech_marks(_as_log_events(turns))[-PREFIXES_KEPT - 1 : None if goes_on else -1]


def call_mark(events: Sequence[Event], turns: Sequence[Turn]) -> str | None:
    """Hash that links a follow-up call. None if the conversation has an id, or is no call log."""
    if turns and all(event.observer and not event.aliases for event in events):
        # An MCP session gives way to the conversation of its first call's trace.
        return f"trace-{min(events, key=lambda event: event.timestamp or 0).metadata.get(TRACE_ID)}"
    if not turns or any(event.conversation_id is not None or event.extent != "call" for event in events):
        return None
    told = _as_log_events(turns) if any(event.piece_of for event in events) else turns
    return speech_marks(told)[-1]


def speech_marks(turns: Sequence[Turn], secret: bytes = b"") -> list[str]:
    """A hash of each prefix. Only its trailing tool calls count, since later histories may omit calls."""
    marks, speech, tools = [], hashlib.blake2b(digest_size=16, key=secret), 0
    for turn in turns:
        tools = tools + 1 if turn.role == "tool_call" else 0
        if not tools:
            speech.update(f"{turn.role} {squashed(turn.text)}\n".encode())
        marks.append(f"{speech.hexdigest()}+{tools}")
    return marks


def _as_log_events(turns: Sequence[Turn]) -> list[Turn]:
    """The histories in OpenTelemetry's log events lack the text that came with a tool call."""
    roles = [turn.role for turn in turns]
    return [turn for n, turn in enumerate(turns) if roles[n : n + 2] != ["agent", "tool_call"]]
