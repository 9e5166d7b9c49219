"""ShareGPT: whole conversations of `from` and `value`."""

from collections.abc import Iterator

from offscript_consumers.conversation import Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats.calls import labelled
from offscript_consumers.formats.fields import Json, at, bounded, objects, read_name, spoken
from offscript_consumers.formats.interface import Found
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.messages import maybe_json

NAME = "ShareGPT"


def recognises(data: Json) -> bool:
    return at(data, "conversations", 0, "from") is not None


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    turns = bounded(turn for item in objects(data["conversations"]) for turn in _turns(item, mapping))
    yield labelled(Event(read_name(data.get("id"), "id"), turns, "whole"), data)


def _turns(item: Json, mapping: LogMapping) -> list[Turn]:
    role = mapping.read_role(item.get("from"))
    if role != "tool_call":
        return spoken(role, item.get("value"))
    calls = maybe_json(item.get("value"))
    names = [at(call, "name") for call in (calls if isinstance(calls, list) else [calls])]
    if not all(names):
        raise Unreadable(Reason.INVALID_FIELD, "a function_call is not JSON with a name")
    return [turn for name in names for turn in spoken(role, name)]
