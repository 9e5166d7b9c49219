"""Order one conversation's events and merge them into its turns."""

from collections.abc import Iterable, Sequence

from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.events import Event
from offscript_consumers.formats.fields import bounded


def assemble(events: Sequence[Event]) -> Conversation:
    """`events` are distinct, and in order of arrival, which settles ties.

    Raises Unreadable if the conversation has more turns than the limit.
    """
    ordered = _in_order(events)
    return Conversation(
        conversation_id=_earliest(event.conversation_id for event in ordered) or ordered[0].names[0],
        turns=bounded(_turns(ordered)),
        workflow=_earliest(event.workflow for event in ordered),
        agent=_earliest(event.agent for event in ordered),
        agent_version=_earliest(event.agent_version for event in ordered),
        finished=ordered[-1].extent != "so_far" or any(e.ends or e.extent == "whole" for e in ordered),
    )


def _in_order(events: Sequence[Event]) -> list[Event]:
    # An emitter's clock and ours do not compare, so one turn without a time rules out all of theirs.
    if all(event.timestamp is not None for event in events if event.turns):
        return sorted(events, key=lambda event: (event.timestamp or 0.0, event.received_at))
    return sorted(events, key=lambda event: event.received_at)


def _turns(ordered: Sequence[Event]) -> Sequence[Turn]:
    if whole := [event.turns for event in ordered if event.extent == "whole"]:
        return max(whole, key=len)
    turns: list[Turn] = []
    for event in ordered:
        if event.extent == "new":
            turns += event.turns
        elif len(event.turns) >= len(turns):
            turns = list(event.turns)
    return turns


def _earliest(values: Iterable[str | None]) -> str | None:
    return next((value for value in values if value is not None), None)
