"""Offscript's own shapes: one turn, or one whole conversation."""

from collections.abc import Mapping
from dataclasses import replace

from offscript_consumers.conversation import Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats.fields import Json, bounded, first, read_flag, read_name, read_role, spoken
from offscript_consumers.formats.times import read_time


def read_conversation(data: Json) -> Event:
    if not isinstance(data.get("turns"), list | tuple):
        raise Unreadable(Reason.INVALID_FIELD, "turns must be a list")
    finished = read_flag(data.get("finished"), "finished", default=True)
    turns = bounded(turn for item in data["turns"] for turn in _turn(item))
    return replace(_labelled(data), turns=turns, extent="whole" if finished else "so_far")


def read_turn(data: Json) -> Event:
    ends = read_flag(data.get("end"), "end", default=False)
    only_an_end = ends and first(data, "role", "text") is None
    event = _labelled(data)
    if event.conversation_id is None:
        raise Unreadable(Reason.MISSING_FIELD, "a turn has no conversation_id")
    return replace(event, turns=() if only_an_end else tuple(_turn(data)), ends=ends)


def _turn(item: object) -> list[Turn]:
    if not isinstance(item, Mapping):
        raise Unreadable(Reason.INVALID_FIELD, "each turn must be an object with a role and a text")
    role = read_role(item.get("role"))
    if role is not None and "text" not in item:
        raise Unreadable(Reason.MISSING_FIELD, "a turn has no text")
    return spoken(role, item.get("text"))


def _labelled(data: Json) -> Event:
    return Event(
        conversation_id=read_name(data.get("conversation_id"), "conversation_id"),
        timestamp=read_time(data.get("timestamp")),
        event_id=read_name(data.get("event_id"), "event_id"),
        workflow=read_name(data.get("workflow"), "workflow"),
        agent=read_name(data.get("agent"), "agent"),
        agent_version=read_name(first(data, "agent_version", "version"), "agent_version"),
    )
