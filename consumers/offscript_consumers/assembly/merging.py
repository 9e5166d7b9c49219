"""Order one conversation's events and merge them into its turns."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from offscript_consumers import limits
from offscript_consumers.assembly.alignment import Transcript, bare
from offscript_consumers.assembly.calls import main_thread, with_preambles, with_whole_calls
from offscript_consumers.assembly.nesting import without_outlines, without_twins
from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.events import Event
from offscript_consumers.formats.fields import bounded, spoken
from offscript_consumers.formats.metadata import merged
from offscript_consumers.pairing import Placed, paired, settled


def assemble(events: Sequence[Event], *, backwards: bool | None = None) -> Conversation:
    """`events` are distinct, and in order of arrival, which settles ties: `backwards` in a reversed log.

    Raises Unreadable if the conversation has more turns than the limit, or cannot be pieced together.
    """
    if are_backwards([events]) if backwards is None else backwards:
        events = [replace(event, received_at=0, rank=0) for event in reversed(events)]
    ordered = _in_order(without_outlines(with_whole_calls(events)))
    # A span that only names the conversation may come from another service, so its labels come last.
    labels = sorted(ordered, key=lambda event: not event.has_turns)
    last = next((event for event in reversed(ordered) if event.has_turns or not event.results), ordered[-1])
    workflow, agent = _earliest(e.workflow for e in labels), _earliest(e.agent for e in labels)
    takers = dict.fromkeys(
        name for e in ordered if e.has_turns for name in (e.workflow or e.agent, *e.handed_to)
    )
    return Conversation(
        conversation_id=_earliest(event.conversation_id for event in labels) or labels[0].names[0],
        turns=settled(_turns(_with_whole_replies([e for e in ordered if e.has_turns or e.results]))),
        workflow=workflow,
        agent=agent,
        handed_to=tuple(name for name in takers if name and name not in (workflow, agent))[: limits.HANDOFFS],
        agent_version=_earliest(event.agent_version for event in labels),
        finished=last.extent != "so_far" or any(e.ends or e.extent == "whole" for e in ordered),
        # A router or a guardrail often runs on another model, so what it says counts least.
        metadata=merged([e.metadata for e in sorted(ordered, key=lambda event: not event.auxiliary)]),
    )


def are_backwards(conversations: Iterable[Sequence[Event]], *, time_falls: bool = False) -> bool:
    """Whether a log that runs newest first has its tied turns reversed too. After a stable sort it has not.

    Events are in order of arrival. Pass `time_falls` if time is known to fall between conversations.
    """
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


def _in_order(events: Sequence[Event]) -> list[Event]:
    telling = [event for event in events if event.has_turns]
    if all(event.sequence is not None for event in telling):
        return sorted(events, key=lambda event: event.sequence or 0)
    # An emitter's clock and ours do not compare, so one turn without a timestamp rules out all timestamps.
    is_timed = all(event.timestamp is not None for event in telling)
    # Where every history starts at the beginning, the longer one is the later.
    is_cumulative = len({bare(event.history[:1]) for event in telling}) == 1
    depths = _chain_depths(telling)
    return sorted(
        events,
        key=lambda event: (
            (event.timestamp or 0.0) if is_timed else 0.0,
            depths.get(event.event_id, 0),
            len(event.history) if is_timed or is_cumulative else 0,
            event.received_at,
            event.rank,
        ),
    )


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


def _with_whole_replies(events: Sequence[Event]) -> list[Event]:
    """Join the fragments of each streamed reply."""
    streams: dict[str | int, list[Event]] = {}
    for number, event in enumerate(events):
        # Gemini's last chunk looks like a whole reply, under the id of its stream.
        own = event.event_id if event.event_id and event.event_id in streams else number
        streams.setdefault(event.part_of or own, []).append(event)
    return [parts[0] if parts[0].part_of is None else _joined(parts) for parts in streams.values()]


def _joined(parts: Sequence[Event]) -> Event:
    turns: list[Turn] = []
    for role, run in groupby((turn for part in parts for turn in part.turns), key=lambda turn: turn.role):
        pieces = list(run)
        turns += pieces if role == "tool_call" else spoken(role, "".join(turn.text for turn in pieces))
    return replace(max(parts, key=lambda part: (len(part.history), len(part.results))), turns=tuple(turns))


def _turns(events: Sequence[Event]) -> Sequence[Turn]:
    if whole := [event.turns for event in events if event.extent == "whole"]:
        return max(whole, key=lambda turns: (len(turns), sum(turn.result is not None for turn in turns)))
    events = [
        replace(e, extent="call", history=e.turns, turns=()) if e.extent == "so_far" else e for e in events
    ]
    events = with_preambles(without_twins(events))
    kept, repeats_history = main_thread([e for e in events if e.extent == "call" and e.has_turns])
    transcript, is_main = Transcript(repeats_history=repeats_history), iter(kept)
    results: list[Placed] = []
    for event in events:
        results += [(len(transcript.turns), result) for result in event.results]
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


def _earliest(values: Iterable[str | None]) -> str | None:
    return next((value for value in values if value is not None), None)
