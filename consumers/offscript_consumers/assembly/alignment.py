"""Model calls repeat the history. This repairs a log of them, and finds the part of each call that is new.

The head of a history may be trimmed or replaced by a summary, so histories are aligned by their ends.
Only speech is compared, because many applications leave earlier tool calls out.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, groupby, pairwise, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from offscript_consumers.conversation import Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.pairing import REACH, find_copy, id_of, with_details

# How many known turns a history may go back by, and how many matching turns settle an alignment.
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

QUOTE_CHARACTERS = 12
# A side call is about turns near it, or about the opening.
NEARBY_CALLS = 3
_INSTRUCTION = re.compile(
    r"\btitle\b.{0,40}\b(conversation|chat)\b|\b(conversation|chat) title\b"
    r"|\bsummar(ise|ize|y of) (this|the)( above| following)? (conversation|chat)\b",
    re.IGNORECASE,
)


class _Speech(NamedTuple):
    turn: int
    role: str
    text: str


# The last known turn that a history also has, and the history's copy of that turn.
_Anchor = tuple[_Speech, _Speech]


def squashed(text: str) -> str:
    """Text as it is compared: applications join a reply's parts with any spacing."""
    return "".join(text.split())


def bare(turns: Sequence[Turn]) -> tuple[Turn, ...]:
    """Turns as they are compared: one copy of a call has its result, and another not yet."""
    return tuple(turn.bare() for turn in turns)


def shared_length(one: Sequence[Turn], other: Sequence[Turn]) -> int:
    """The length of the common prefix."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((n for n, (a, b) in pairs if a.bare() != b.bare()), min(len(one), len(other)))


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
            anchor = self._add_preamble(history, *anchor)
            moved = self._complete_calls([*history, *reply] if is_echo else history, *anchor)
        if is_echo:
            return
        if anchor is None:
            self._extend(self._without_summary(history))
        else:
            known, matched = anchor
            tail = [turn for n, turn in enumerate(history) if n > matched.turn and n not in moved]
            start, rewinds, told = known.turn + 1, known is not self._speech[-1], bare([*tail, *reply])
            # An old call or snapshot that arrives late adds nothing.
            if rewinds and told == bare(self.turns[start : start + len(told)]):
                return
            self._continue_from(start, tail, is_retry=rewinds or self._is_retry(call))
        self._extend(reply)
        self._last_call = call

    def _anchor(self, incoming: Sequence[_Speech]) -> _Anchor | None:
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

    def _add_preamble(self, history: Sequence[Turn], known: _Speech, same: _Speech) -> _Anchor:
        """Add the text that a history has before calls which were logged without it, and anchor there."""
        agreed, tail = self._common_prefix(known.turn + 1, history[same.turn + 1 :])
        start, said = known.turn + 1 + agreed, list(takewhile(lambda t: t.role == "agent", tail[agreed:]))
        if not said or known is not self._speech[-1] or agreed + len(said) == len(tail):
            return known, same
        call, places = tail[agreed + len(said)], range(start, len(self.turns))[:REACH]
        places_alike = [p for p in places if not id_of(call) or id_of(self.turns[p]) in (None, id_of(call))]
        if call.role != "tool_call" or find_copy(self.turns, call, places_alike) is None:
            return known, same
        self.turns[start:start] = said
        self._speech += _speech_of(said, start)
        return self._speech[-1], same._replace(turn=same.turn + agreed + len(said))

    def _common_prefix(self, start: int, tail: Sequence[Turn]) -> tuple[int, Sequence[Turn]]:
        """How many known turns the tail repeats, and the tail with parallel calls in their known order."""
        known = self.turns[start : start + len(tail)]
        agreed = shared_length(tail, known)
        left = [start + n for n, turn in enumerate(known) if turn.role == "tool_call"]

        def place(copy: Turn) -> float:
            found = find_copy(self.turns, copy, left[:REACH]) if copy.role == "tool_call" else None
            return math.inf if found is None else left.pop(left.index(found))

        ordered = [turn for _, run in groupby(tail, lambda t: t.role) for turn in sorted(run, key=place)]
        return (shared, ordered) if (shared := shared_length(ordered, known)) >= agreed else (agreed, tail)

    def _complete_calls(self, incoming: Sequence[Turn], known: _Speech, matched: _Speech) -> set[int]:
        """A history has the results of known calls, which lie between the same two turns of speech.

        Returns the places of the calls that, by their ids, are known from the anchor's other side.
        """
        turns, moved = self.turns, set[int]()
        if all(turn.result is None and turn.arguments is None and not turn.error for turn in incoming):
            return moved
        own = _calls_by_gap(turns, known.turn, max(0, known.turn - len(incoming) - REACH))
        for gap, places in _calls_by_gap(incoming, matched.turn, 0).items():
            for number, copy in ((place, incoming[place]) for place in places):
                place = find_copy(turns, copy, (left := own.get(gap, []))[:REACH])
                if place is None and gap in (-1, 0) and known.role == "agent" and id_of(copy):
                    left = own.get(-1 - gap, [])
                    same_id = [p for p in left[:REACH] if id_of(turns[p]) == id_of(copy)]
                    place = find_copy(turns, copy, same_id)
                    moved.update([] if place is None else [number])
                if place is not None:
                    turns[place] = with_details(turns[place], copy.result, copy.error, copy.arguments)
                    left.remove(place)
        return moved

    def _continue_from(self, start: int, tail: Sequence[Turn], *, is_retry: bool) -> None:
        """Known turns after `start` stay if the history has them, or if an earlier history had them."""
        agreed, tail = self._common_prefix(start, tail)
        if is_retry:
            kept = max(start + agreed, self._tentative)
            del self.turns[kept:]
            while self._speech and self._speech[-1].turn >= kept:
                self._speech.pop()
        self._tentative = len(self.turns)
        self._extend(tail[agreed:])

    def _is_retry(self, call: Event) -> bool:
        if (last := self._last_call) is None or not call.history or bare(call.history) != bare(last.history):
            return False
        return self._repeats_history or bare(call.turns) == bare(last.turns)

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
        # The application sends histories, and no turn of this history is known, so its head is a summary.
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
    is_part = longer.startswith(shorter) or longer.endswith(shorter)
    return is_part and len(shorter) >= PARTIAL_MATCH_CHARACTERS


def with_whole_calls(events: Sequence[Event]) -> list[Event]:
    """Join calls that were logged as one event for each message. `events` are in order of arrival."""
    if not any(event.piece_of for event in events):
        return list(events)
    calls: dict[str | int, list[Event]] = {}
    for number, event in enumerate(events):
        calls.setdefault(event.piece_of or number, []).append(event)
    is_split = any(sum(bool(piece.history) for piece in pieces) > 1 for pieces in calls.values())
    if is_split and all(event.conversation_id is None for event in events):
        # No record has the history that would show which earlier calls a call continues.
        problem = "a call's messages are in several records and have no conversation id"
        raise Unreadable(Reason.MISSING_FIELD, f"{problem}: set session.id on a span")
    return [pieces[0] if len(pieces) == 1 else _whole_call(pieces) for pieces in calls.values()]


def _whole_call(pieces: list[Event]) -> Event:
    pieces.sort(key=lambda piece: piece.timestamp or 0.0)
    prompted = next((piece for piece in pieces if piece.prompt), pieces[0])
    return replace(
        pieces[-1],
        history=tuple(chain.from_iterable(piece.history for piece in pieces)),
        turns=tuple(chain.from_iterable(piece.turns for piece in pieces)),
        results=tuple(chain.from_iterable(piece.results for piece in pieces)),
        started=pieces[0].started,
        prompt=prompted.prompt,
        auxiliary=prompted.auxiliary,
    )


def with_preambles(events: Sequence[Event]) -> Sequence[Event]:
    """Put back the text that came with a tool call, where a later history has only the call.

    OpenTelemetry's log events leave it out, and the reply would then pass for one that was retried.
    """
    uses = Counter(id_of(turn) for event in events for turn in event.turns)
    pairs = ((said, id_of(call)) for event in events for said, call in pairwise(event.turns))
    preambles = {name: said for said, name in pairs if said.role == "agent" and name and uses[name] == 1}
    return [_with_preambles(event, preambles) for event in events] if preambles else events


def _with_preambles(event: Event, preambles: dict[str, Turn]) -> Event:
    said = {turn.text for turn in event.history if turn.role == "agent"}
    history = list(event.history[:1])
    for before, turn in pairwise(event.history):
        preamble = preambles.get(id_of(turn) or "")
        if preamble is not None and before.role != "agent" and preamble.text not in said:
            history.append(preamble)
        history.append(turn)
    return event if len(history) == len(event.history) else replace(event, history=tuple(history))


def main_thread(calls: Sequence[Event]) -> tuple[list[bool], bool]:
    """Which of these ordered calls the user took part in, and whether their histories repeat replies.

    Titles, routers and guardrails share the id. A reply that returns in a later history was seen by the user.
    """
    repeats_history = any(turn.role == "agent" for call in calls for turn in call.history)
    if len(calls) < 2:
        return [True] * len(calls), repeats_history
    confirmed, later = [False] * len(calls), set[tuple[str, str]]()
    for number, call in reversed(list(enumerate(calls))):
        confirmed[number] = any((turn.role, squashed(turn.text)) in later for turn in call.turns)
        later.update((turn.role, squashed(turn.text)) for turn in call.history)

    prompts = {call.prompt for call, is_confirmed in zip(calls, confirmed, strict=True) if is_confirmed}
    if not prompts:
        # Routers and guardrails answer in a word or two.
        said: Counter[str | None] = Counter()
        for call in calls:
            said[call.prompt] += 1 + (not call.auxiliary) * sum(len(turn.text) for turn in call.turns)
        prompts = {prompt for prompt, _ in said.most_common(1)}

    def is_side_call(number: int, call: Event) -> bool:
        asked = next((turn.text for turn in reversed(call.history) if turn.role == "user"), "")
        near = [*calls[:1], *calls[max(0, number - NEARBY_CALLS) : number + NEARBY_CALLS + 1]]
        main = [other for other in near if other is not call and other.prompt in prompts]
        texts = {turn.text for other in main for turn in (*other.history[-2:], *other.turns)}
        quotes = any(len(text) >= QUOTE_CHARACTERS and text in asked and text != asked for text in texts)
        stands_alone = repeats_history and number > 0 and all(turn.role == "user" for turn in call.history)
        if _INSTRUCTION.search(asked[:300]) or _INSTRUCTION.search(asked[-300:]):
            return True
        if call.prompt in prompts:
            return quotes and stands_alone
        # A handoff changes the prompt too, and goes on after a tool call or with a new user turn.
        follows_tool = number > 0 and any(turn.role == "tool_call" for turn in calls[number - 1].turns)
        return call.auxiliary or (not follows_tool and (quotes or stands_alone or asked in texts))

    kept = [confirmed[n] or not is_side_call(n, call) for n, call in enumerate(calls)]
    return kept if any(kept) else [True] * len(calls), repeats_history
