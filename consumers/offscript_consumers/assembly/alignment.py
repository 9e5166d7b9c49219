"""Model calls repeat the history. This finds the part of each that is new.

The head of a history may be trimmed or replaced by a summary, so histories are aligned by their ends.
Only speech is compared, because many applications leave earlier tool calls out.
"""

import re
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from offscript_consumers.conversation import Turn
from offscript_consumers.events import Event
from offscript_consumers.pairing import REACH, completed, id_of

# How far back a history may take up the conversation, and how many matching turns settle it.
DEEPEST_REWIND, LONGEST_MATCH = 8, 16
# Shorter texts must be equal; longer ones may be cut off or have gained a part.
PARTIAL_MATCH_CHARACTERS = 24
# The same call again within this time is a nested span or a second logger, and not a person.
ECHO_SECONDS = 1.0
_SUMMARY = re.compile(
    r"\W*(here is a |this is a )?((previous|prior|earlier) )?(conversation |chat )?"
    r"(summary\s*(:|\]|>|of (the )?(conversation|chat|earlier|previous|prior))|conversation so far)",
    re.IGNORECASE,
)


class _Speech(NamedTuple):
    turn: int
    role: str
    text: str


def squashed(text: str) -> str:
    """Text as it is compared: applications join a reply's parts with any spacing."""
    return "".join(text.split())


def bare(turns: Sequence[Turn]) -> tuple[Turn, ...]:
    """Turns as they are compared: one copy of a call has its result, and another not yet."""
    return tuple(turn.bare() for turn in turns)


class Transcript:
    def __init__(self, *, repeats_history: bool) -> None:
        self.turns: list[Turn] = []
        self._speech: list[_Speech] = []
        self._repeats_history = repeats_history
        # Turns from here on have not come back in a later history, so a retry may still replace them.
        self._tentative = 0
        self._last_call: Event | None = None

    def append(self, turns: Sequence[Turn]) -> None:
        self._extend(turns)
        self._tentative = len(self.turns)

    def add_call(self, call: Event) -> None:
        history, reply, is_echo = call.history, call.turns, self._is_echo(call)
        anchor = self._anchor(_speech_of(history))
        if anchor is not None:
            self._complete_calls([*history, *reply] if is_echo else history, *anchor)
        if is_echo:
            return
        if anchor is None:
            self._extend(self._without_summary(history))
        else:
            known, matched = anchor
            tail = history[matched.turn + 1 :]
            if known is not self._speech[-1] and self._is_told(known.turn, [*tail, *reply]):
                return
            self._take_up(
                known.turn + 1, tail, is_retry=known is not self._speech[-1] or self._is_retry(call)
            )
        self._extend(reply)
        self._last_call = call

    def _anchor(self, incoming: Sequence[_Speech]) -> tuple[_Speech, _Speech] | None:
        """The last known turn that the history also has, and its place there."""
        known = self._speech
        best, best_rank = None, (0, 0, 0)
        for last in range(len(known) - 1, max(len(known) - 1 - DEEPEST_REWIND, -1), -1):
            for place in range(len(incoming)):
                length, longest = 0, min(last + 1, place + 1, LONGEST_MATCH)
                while length < longest and _same(known[last - length], incoming[place - length]):
                    length += 1
                is_in_full = place == last and length == longest and self._repeats_history
                has_reply = any(known[last - back].role == "agent" for back in range(length))
                # A lone "Yes" that was also said earlier is a second "Yes".
                if length and (last == len(known) - 1 or has_reply or is_in_full):
                    rank = (length + is_in_full, last, place)
                    if rank > best_rank:
                        best, best_rank = (known[last], incoming[place]), rank
            if best_rank[0] >= min(len(incoming), LONGEST_MATCH) + 1:
                break
        return best

    def _complete_calls(self, incoming: Sequence[Turn], known: _Speech, matched: _Speech) -> None:
        """A history has the results of known calls, which lie between the same two turns of speech."""
        if all(turn.result is None and turn.arguments is None and not turn.error for turn in incoming):
            return
        own = _calls_by_gap(self.turns, known.turn, max(0, known.turn - len(incoming) - REACH))
        for gap, places in _calls_by_gap(incoming, matched.turn, 0).items():
            left = own.get(gap, [])
            for copy in (incoming[place] for place in places):
                if (place := self._find(copy, left[:REACH])) is not None:
                    self.turns[place] = completed(self.turns[place], copy.result, copy.error, copy.arguments)
                    left.remove(place)

    def _find(self, copy: Turn, places: Sequence[int]) -> int | None:
        """By id, or else the first whose arguments do not differ: a tracer may spell an id in two ways."""
        turns = self.turns
        same_id = (p for p in places if id_of(turns[p]) == id_of(copy) is not None)
        alike = (p for p in places if copy.arguments is None or turns[p].arguments in (None, copy.arguments))
        return next((place for place in chain(same_id, alike) if turns[place].text == copy.text), None)

    def _take_up(self, start: int, tail: Sequence[Turn], *, is_retry: bool) -> None:
        """Go on from a known turn. What followed it stays if the history agrees, or once it was confirmed."""
        agreed = 0
        while (
            agreed < len(tail) and start < len(self.turns) and tail[agreed].bare() == self.turns[start].bare()
        ):
            agreed, start = agreed + 1, start + 1
        if is_retry:
            kept = max(start, self._tentative)
            del self.turns[kept:]
            while self._speech and self._speech[-1].turn >= kept:
                self._speech.pop()
        self._tentative = len(self.turns)
        self._extend(tail[agreed:])

    def _is_told(self, after: int, turns: Sequence[Turn]) -> bool:
        """An old call or snapshot that arrives late, and adds nothing."""
        return bare(turns) == bare(self.turns[after + 1 : after + 1 + len(turns)])

    def _is_retry(self, call: Event) -> bool:
        last = self._last_call
        is_same_input = last is not None and bool(call.history) and bare(call.history) == bare(last.history)
        return (
            last is not None
            and is_same_input
            and (self._repeats_history or bare(call.turns) == bare(last.turns))
        )

    def _is_echo(self, call: Event) -> bool:
        last = self._last_call
        if last is None or bare(call.turns) != bare(last.turns) or bare(call.history) != bare(last.history):
            return False
        if call.timestamp is None or last.timestamp is None:
            return len(call.history) > 1
        return abs(call.timestamp - last.timestamp) <= ECHO_SECONDS and bool(call.history)

    def _without_summary(self, history: Sequence[Turn]) -> Sequence[Turn]:
        if len(history) > 1 and _SUMMARY.match(history[0].text):
            return history[1:]
        # This application sends history, and none of this is known: all but the last is a digest of it.
        if self._repeats_history and self.turns and all(turn.role == "user" for turn in history):
            return history[-1:]
        return history

    def _extend(self, turns: Sequence[Turn]) -> None:
        self._speech += _speech_of(turns, len(self.turns))
        self.turns += turns


def _speech_of(turns: Sequence[Turn], start: int = 0) -> list[_Speech]:
    return [_Speech(n, t.role, squashed(t.text)) for n, t in enumerate(turns, start) if t.role != "tool_call"]


def _calls_by_gap(turns: Sequence[Turn], anchor: int, start: int) -> dict[int, list[int]]:
    """The places of the calls, by how many turns of speech lie between the anchor and them."""
    gaps: dict[int, list[int]] = {}
    gap = -sum(turn.role != "tool_call" for turn in turns[start : anchor + 1])
    for place, turn in enumerate(turns[start:], start):
        if turn.role == "tool_call":
            gaps.setdefault(gap, []).append(place)
        else:
            gap += 1
    return gaps


def _same(known: _Speech, incoming: _Speech) -> bool:
    if known.role != incoming.role or known.text == incoming.text:
        return known.role == incoming.role
    shorter, longer = sorted((known.text, incoming.text), key=len)
    return len(shorter) >= PARTIAL_MATCH_CHARACTERS and (
        longer.startswith(shorter) or longer.endswith(shorter)
    )
