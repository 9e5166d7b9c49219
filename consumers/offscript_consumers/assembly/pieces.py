"""Calls that arrive as one log event for each message, and histories that lack a part of a reply."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise

from offscript_consumers.conversation import Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.pairing import id_of


def with_whole_calls(events: Sequence[Event]) -> list[Event]:
    """`events` are in order of arrival, which settles ties."""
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
