"""Repair a log of model calls: join the pieces of a call, restore dropped text, and find the side calls."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise

from offscript_consumers.assembly.alignment import squashed
from offscript_consumers.conversation import Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.pairing import id_of

QUOTE_CHARACTERS = 12
# A side call is about turns near it, or about the opening.
NEARBY_CALLS = 3
_INSTRUCTION = re.compile(
    r"\btitle\b.{0,40}\b(conversation|chat)\b|\b(conversation|chat) title\b"
    r"|\bsummar(ise|ize|y of) (this|the)( above| following)? (conversation|chat)\b",
    re.IGNORECASE,
)


def with_whole_calls(events: Sequence[Event]) -> list[Event]:
    """Join calls that were logged as one event for each message. `events` are in order of arrival."""
    calls: dict[str | int, list[Event]] = {}
    for number, event in enumerate(events):
        calls.setdefault(event.piece_of or number, []).append(event)
    is_split = any(sum(bool(piece.history) for piece in pieces) > 1 for pieces in calls.values())
    if is_split and all(event.conversation_id is None for event in events):
        # No record has the history that would show which earlier calls this one carries on.
        raise Unreadable(
            Reason.MISSING_FIELD,
            "a call's messages are in several records and have no conversation id: set session.id on a span",
        )
    return [pieces[0] if len(pieces) == 1 else _joined(pieces) for pieces in calls.values()]


def _joined(pieces: list[Event]) -> Event:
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
    preambles = {
        call_id: said
        for event in events
        for said, call in pairwise(event.turns)
        if said.role == "agent" and (call_id := id_of(call)) is not None and uses[call_id] == 1
    }
    return [_restored(event, preambles) for event in events] if preambles else events


def _restored(event: Event, preambles: dict[str, Turn]) -> Event:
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
    confirmed, later = [False] * len(calls), set[tuple[str, str]]()
    for number, call in reversed(list(enumerate(calls))):
        confirmed[number] = any(_key(turn) in later for turn in call.turns)
        later.update(map(_key, call.history))
    repeats_history = any(turn.role == "agent" for call in calls for turn in call.history)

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

    kept = [len(calls) == 1 or confirmed[n] or not is_side_call(n, call) for n, call in enumerate(calls)]
    return kept if any(kept) else [True] * len(calls), repeats_history


def _key(turn: Turn) -> tuple[str, str]:
    return turn.role, squashed(turn.text)
