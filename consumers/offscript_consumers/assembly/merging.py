"""Order one conversation's events and merge them into its turns.

Spans lie inside each other, so one call or reply may be logged several times.
"""

import dataclasses
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, pairwise, takewhile
from operator import attrgetter

from msgspec.structs import replace

from offscript_consumers import limits
from offscript_consumers.assembly import alignment
from offscript_consumers.assembly.alignment import Transcript, bare, squashed
from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.events import Event
from offscript_consumers.formats.details import bounded, spoken, with_flagged_failure
from offscript_consumers.formats.values import merged
from offscript_consumers.masking import mask_turns, without_told_secrets
from offscript_consumers.pairing import REACH, Call, Placed, as_plain_turns, find_copy, paired, with_details

# A guardrail or a title may end between two spans of one call.
NEARBY_EVENTS = 8


def assemble(events: Sequence[Event], *, backwards: bool | None = None) -> Conversation:
    """`events` are distinct, and in order of arrival, which settles ties: `backwards` in a reversed log.

    Raises Unreadable if the conversation has more turns than the limit, or cannot be pieced together.
    """
    is_numbered = _rows_tell_order([event for event in events if event.has_turns or event.results])
    if are_backwards([events]) if backwards is None else backwards:
        events = [replace(event, received_at=0, rank=0) for event in reversed(events)]
    if is_numbered:
        events = [replace(event, received_at=0, rank=event.row or 0) for event in events]
    ordered = _in_order(without_outlines(alignment.with_whole_calls(events)))
    # A span that only names the conversation may come from another service, so its labels come last.
    labels = sorted(ordered, key=lambda event: not event.has_turns)
    last = next((event for event in reversed(ordered) if event.has_turns or not event.results), ordered[-1])
    workflow, agent = _earliest(labels, "workflow"), _earliest(labels, "agent")
    named = (name for e in ordered if e.has_turns for name in (e.workflow or e.agent, *e.handed_to))
    others = [name for name in dict.fromkeys(named) if name and name not in (workflow, agent)]
    name = _earliest(labels, "conversation_id")
    told = [*_with_whole_replies(event for event in ordered if event.has_turns or event.results)]
    # Without an id, tools' spans are only a fragment, in which rules would miss the earlier steps.
    turns = _turns(told) if any(event.has_turns for event in told) else _traced_calls(told if name else [])
    described = [event for event in ordered if event.metadata]
    return Conversation(
        conversation_id=name or labels[0].names[0],
        turns=as_plain_turns(map(with_flagged_failure, turns)),
        has_empty_reply=bool(turns) and not turns[-1].text,
        workflow=workflow,
        agent=agent,
        handed_to=tuple(others[: limits.HANDOFFS]),
        agent_version=_earliest(labels, "agent_version"),
        finished=last.extent != "so_far" or any(e.ends or e.extent == "whole" for e in ordered),
        # A router or a guardrail often runs on another model, so its metadata counts least.
        metadata=merged([e.metadata for e in sorted(described, key=lambda event: not event.auxiliary)]),
    )


def are_backwards(conversations: Iterable[Sequence[Event]], *, time_falls: bool = False) -> bool:
    """Whether a log that runs newest first has its tied turns reversed too. After a stable sort it has not.

    Events are in order of arrival. Pass `time_falls` if time is known to fall between conversations.
    """
    # In doubt, a whole file is taken to be reversed, as a database lists it.
    evidence = int(time_falls)
    for events in conversations:
        timed = [e for e in events if e.extent == "new" and e.turns and e.timestamp is not None]
        if any(_end(b) > _end(a) for a, b in pairwise(timed)):
            return False
        time_falls |= bool(timed) and _end(timed[0]) > _end(timed[-1])
        evidence += _implausibility(timed) - _implausibility(timed[::-1])
    return time_falls and evidence > 0


def _implausibility(events: Sequence[Event]) -> int:
    """Counts user turns that tie with the agent's turn before them, or that follow no agent turn."""
    ordered = sorted(events, key=_end)
    ties = [[e.turns[0].role == "user" for e in tie] for _, tie in groupby(ordered, lambda e: e.timestamp)]
    unprompted = (b.turns[0].role == "user" and a.turns[-1].role != "agent" for a, b in pairwise(ordered))
    return sum(tie[-1] and not tie[0] for tie in ties) + sum(unprompted)


def _rows_tell_order(events: Sequence[Event]) -> bool:
    """Whether a log that does not run oldest first has row numbers that rise with time."""
    rows = [(event.row, _end(event)) for event in events if event.row is not None]
    if len(rows) < max(len(events), 2):
        return False
    is_unsorted = any(a[1] > b[1] for a, b in pairwise(rows)) or all(a > b for a, b in pairwise(rows))
    return is_unsorted and all(a[1] <= b[1] for a, b in pairwise(sorted(rows)))


def _in_order(events: Sequence[Event]) -> list[Event]:
    with_turns = [event for event in events if event.has_turns]
    if all(event.sequence is not None for event in with_turns):
        return sorted(events, key=lambda event: event.sequence or 0)
    # An emitter's clock and ours do not compare, so one turn without a timestamp rules out all timestamps.
    is_timed = all(event.timestamp is not None for event in with_turns)
    # Where every history starts at the beginning, a longer history is a later call.
    is_cumulative = is_timed or len({bare(event.history[:1]) for event in with_turns}) == 1
    depths = _chain_depths(with_turns)

    def place(event: Event) -> tuple[float, ...]:
        length = len(event.history) if is_cumulative else 0
        time = _end(event) if is_timed else 0
        return time, depths.get(event.event_id, 0), length, event.received_at, event.rank

    return sorted(events, key=place)


def _chain_depths(events: Sequence[Event]) -> dict[str | None, int]:
    """Responses name their predecessor, which orders those that share a second."""
    following = {e.aliases[-1]: e.event_id for e in events if e.event_id and e.event_id in e.aliases[:-1]}
    depths: dict[str | None, int] = {}
    for start in following.keys() - following.values():
        name, depth = start, 0
        while name in following and following[name] not in depths:
            name, depth = following[name], depth + 1
            depths[name] = depth
    return depths


def _with_whole_replies(events: Iterable[Event]) -> Iterator[Event]:
    """Join the fragments of each streamed reply."""
    streams: dict[str | int, list[Event]] = {}
    for number, event in enumerate(events):
        # Gemini's last chunk looks like a whole reply, under the id of its stream.
        own = event.event_id if event.event_id and event.event_id in streams else number
        streams.setdefault(event.part_of or own, []).append(event)
    for parts in streams.values():
        if parts[0].part_of is None:
            yield parts[0]
            continue
        turns: list[Turn] = []
        for role, run in groupby((turn for part in parts for turn in part.turns), key=lambda turn: turn.role):
            pieces = list(run)
            turns += pieces if role == "tool_call" else spoken(role, "".join(turn.text for turn in pieces))
        yield replace(max(parts, key=lambda part: (len(part.history), len(part.results))), turns=tuple(turns))


def _turns(events: Sequence[Event]) -> Sequence[Turn]:
    if whole := [event.turns for event in events if event.extent == "whole"]:
        return max(whole, key=lambda turns: (len(turns), sum(turn.result is not None for turn in turns)))
    if all(event.extent == "new" and not (event.results or event.started) for event in events):
        return bounded(chain.from_iterable(event.turns for event in events))
    snapshot = partial(replace, extent="call", turns=())
    events = [snapshot(event, history=event.turns) if event.extent == "so_far" else event for event in events]
    events = alignment.with_preambles(without_duplicate_spans(events))
    kept, repeats_history = alignment.main_thread([e for e in events if e.extent == "call" and e.has_turns])
    transcript, is_main = Transcript(repeats_history=repeats_history), iter(kept)
    results: list[Placed] = []
    for event in events:
        # A span without an outcome must not take the call from a span that has one.
        told = (r for r in event.results if r.text is not None or r.error or not event.observer)
        results += [(len(transcript.turns), result) for result in told]
        if not event.has_turns:
            continue
        if event.extent == "new":
            transcript.append(event.turns)
        elif next(is_main):
            transcript.add_call(event)
        if len(transcript.turns) > limits.CONVERSATION_TURNS:
            break
    turns = bounded(transcript.turns)
    return paired(turns, results[: 2 * limits.CONVERSATION_TURNS], in_order=False)[0] if results else turns


def _traced_calls(events: Iterable[Event]) -> Sequence[Turn]:
    """The calls in tools' spans, each once however many observers recorded it."""
    calls: list[Turn] = []
    seen: list[tuple[float, set[str | None]]] = []
    for event in sorted((e for e in events if e.observer and e.results[0].name), key=_start_or_end):
        result, since = event.results[0], _start_or_end(event) - alignment.ECHO_SECONDS
        call = Turn("tool_call", str(result.name), result.arguments, result.text, result.error)
        recent = range(max(0, len(calls) - REACH), len(calls))
        at_once = [n for n in recent if seen[n][0] >= since and event.observer not in seen[n][1]]
        if (place := find_copy(calls, call, at_once)) is None:
            calls.append(call)
            seen.append((_end(event), {event.observer}))
        else:
            calls[place] = with_details(calls[place], call.result, call.error, call.arguments)
            seen[place][1].add(event.observer)
    return bounded(calls)


def _earliest(events: Iterable[Event], label: str) -> str | None:
    return next(filter(None, map(attrgetter(label), events)), None)


def without_outlines(events: Sequence[Event]) -> list[Event]:
    """An outline whose calls are logged keeps only its labels. A remote agent logs only its outline."""
    if not any(event.is_outline for event in events):
        return list(events)
    # An inner span comes before the span around it.
    with_turns = sorted((event for event in events if event.has_turns), key=lambda e: (_end(e), -_start(e)))
    calls = sorted((event for event in with_turns if not event.is_outline), key=_start_or_end)
    traces = {name for call in calls for name in call.aliases}
    ran = sorted((event for event in events if event.results and not event.has_turns), key=_end)
    read: dict[int, Event] = {}
    inner = None
    for outline in (event for event in with_turns if event.is_outline):
        if outline.started is None:
            is_logged = not traces.isdisjoint(outline.aliases)
            traces.update(outline.aliases)
        else:
            is_logged = inner is not None and _start(inner) >= outline.started
            if place := bisect_right(calls, _end(outline), key=_start_or_end):
                call = calls[place - 1]
                # The outline may itself be the work of a tool, as is an agent that another agent asks.
                is_waiting = bool(call.turns) and call.turns[-1].role == "tool_call"
                is_logged |= _end(call) > _start(outline) or (is_waiting and call.aliases == outline.aliases)
        if is_logged:
            read[id(outline)] = replace(outline, extent="new", history=(), turns=(), results=(), prompt=None)
        else:
            read[id(outline)], inner = _with_tool_spans(outline, ran), outline
    return [read.get(id(event), event) for event in events]


def _with_tool_spans(outline: Event, ran: Sequence[Event]) -> Event:
    """If an outline's output is only the answer, its tool calls are taken from the tools' spans."""
    if outline.started is None or any(turn.role == "tool_call" for turn in outline.turns):
        return outline
    within = ran[bisect_right(ran, outline.started, key=_end) : bisect_right(ran, _end(outline), key=_end)]
    results = (result for event in sorted(within, key=_start) for result in event.results)
    calls = [Call("tool_call", r.name, r.arguments, call_id=r.call_id) for r in results if r.name]
    return replace(outline, turns=(*calls, *outline.turns))


def without_duplicate_spans(events: Sequence[Event]) -> list[Event]:
    """Two instrumentations of one call may each leave something out, so the fuller of each half is kept."""
    kept: list[Event] = []
    for event in events:
        nearby = range(max(0, len(kept) - NEARBY_EVENTS), len(kept)) if event.started else ()
        if (place := next((n for n in nearby if _are_one_call(kept[n], event)), None)) is None:
            kept.append(event)
            continue
        first = kept[place]
        kept[place] = replace(
            first,
            history=max(first.history, event.history, key=_completeness),
            turns=max(first.turns, event.turns, key=_completeness),
            results=first.results + event.results,
            prompt=first.prompt or event.prompt,
        )
    return kept


def _are_one_call(one: Event, other: Event) -> bool:
    """Whether two spans overlap, answer the same question, and have replies that agree."""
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


def _completeness(turns: Sequence[Turn]) -> tuple[int, int]:
    return len(turns), sum((t.arguments is not None) + (t.result is not None) + t.error for t in turns)


def _start(event: Event) -> float:
    return event.started or -math.inf


def _end(event: Event) -> float:
    return event.timestamp or 0.0


def _start_or_end(event: Event) -> float:
    return event.started or _end(event)


def masked_again(whole: Conversation, events: Sequence[Event], key: bytes) -> tuple[Conversation, bool]:
    """Mask a conversation made from masked events, and say whether that hid more."""
    # The fragments of a streamed reply can split an address.
    is_streamed = any(event.part_of is not None for event in events)
    turns = without_told_secrets(mask_turns(whole.turns, key) if is_streamed else whole.turns, key)
    return (whole, False) if turns == whole.turns else (dataclasses.replace(whole, turns=turns), True)
