"""Spans lie inside each other, so one thing that happened may be told several times."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from offscript_consumers.assembly.alignment import squashed
from offscript_consumers.conversation import Turn
from offscript_consumers.events import Event
from offscript_consumers.pairing import Call

# A guardrail or a title may end between two spans of one call.
NEARBY_EVENTS = 8


def without_outlines(events: Sequence[Event]) -> list[Event]:
    """An outline whose calls are logged keeps only its labels. A remote agent's is all that there is."""
    if not any(event.is_outline for event in events):
        return list(events)
    # An inner span comes before the one around it.
    telling = sorted((event for event in events if event.has_turns), key=lambda e: (_end(e), -_start(e)))
    calls = sorted((event for event in telling if not event.is_outline), key=_start_or_end)
    traces = {name for call in calls for name in call.aliases}
    ran = sorted((event for event in events if event.results and not event.has_turns), key=_end)
    read: dict[int, Event] = {}
    inner = None
    for outline in (event for event in telling if event.is_outline):
        if outline.started is None:
            is_told = not traces.isdisjoint(outline.aliases)
            traces.update(outline.aliases)
        else:
            is_told = _has_calls(outline, calls) or (inner is not None and _start(inner) >= outline.started)
        if is_told:
            read[id(outline)] = replace(outline, extent="new", history=(), turns=(), results=(), prompt=None)
        else:
            read[id(outline)], inner = _with_tools(outline, ran), outline
    return [read.get(id(event), event) for event in events]


def _has_calls(outline: Event, calls: Sequence[Event]) -> bool:
    """Or is itself the work of a tool, as an agent that another agent asks."""
    if not (place := bisect_right(calls, _end(outline), key=_start_or_end)):
        return False
    latest = calls[place - 1]
    is_waiting = bool(latest.turns) and latest.turns[-1].role == "tool_call"
    return _end(latest) > _start(outline) or (is_waiting and latest.aliases == outline.aliases)


def _with_tools(outline: Event, ran: Sequence[Event]) -> Event:
    """If its output is only the answer, the tools' own spans tell the calls."""
    if outline.started is None or any(turn.role == "tool_call" for turn in outline.turns):
        return outline
    within = ran[bisect_right(ran, outline.started, key=_end) : bisect_right(ran, _end(outline), key=_end)]
    results = (result for event in sorted(within, key=_start) for result in event.results)
    calls = [Call("tool_call", r.name, r.arguments, call_id=r.call_id) for r in results if r.name]
    return replace(outline, turns=(*calls, *outline.turns))


def without_twins(events: Sequence[Event]) -> list[Event]:
    """Two instrumentations of one call may each leave something out, so the fuller halves are kept."""
    kept: list[Event] = []
    for event in events:
        nearby = range(max(0, len(kept) - NEARBY_EVENTS), len(kept)) if event.started else ()
        if (place := next((n for n in nearby if _are_twins(kept[n], event)), None)) is None:
            kept.append(event)
            continue
        twin = kept[place]
        kept[place] = replace(
            twin,
            history=max(twin.history, event.history, key=_fullness),
            turns=max(twin.turns, event.turns, key=_fullness),
            results=twin.results + event.results,
            prompt=twin.prompt or event.prompt,
        )
    return kept


def _are_twins(one: Event, other: Event) -> bool:
    """They run at once, on the same question, and neither reply says what the other contradicts."""
    if one.started is None or not (one.has_turns and other.has_turns):
        return False
    if _start(one) >= _end(other) or _start(other) >= _end(one):
        return False
    if one.history and other.history and _question(one.history) != _question(other.history):
        return False
    if not (one.turns and other.turns):
        return one.prompt == other.prompt
    agreed = [a == b for a, b in zip(_reply(one.turns), _reply(other.turns), strict=True) if a and b]
    return bool(agreed) and all(agreed)


def _question(history: Sequence[Turn]) -> tuple[str, int]:
    """The user's last words, and how many tools were called since."""
    since = list(takewhile(lambda turn: turn.role != "user", reversed(history)))
    asked = squashed(history[-len(since) - 1].text) if len(since) < len(history) else ""
    return asked, sum(turn.role == "tool_call" for turn in since)


def _reply(turns: Sequence[Turn]) -> tuple[str, list[str]]:
    speech = "".join(squashed(turn.text) for turn in turns if turn.role != "tool_call")
    return speech, sorted(turn.text for turn in turns if turn.role == "tool_call")


def _fullness(turns: Sequence[Turn]) -> tuple[int, int]:
    return len(turns), sum((t.arguments is not None) + (t.result is not None) + t.error for t in turns)


def _start(event: Event) -> float:
    return event.started or -math.inf


def _end(event: Event) -> float:
    return event.timestamp or 0.0


def _start_or_end(event: Event) -> float:
    return event.started or _end(event)
