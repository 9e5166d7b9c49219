"""ShareGPT: whole conversations of `from` and `value`."""

from collections.abc import Iterator, Sequence

from offscript_consumers.conversation import MODEL
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats.calls import labelled
from offscript_consumers.formats.details import Item, call_in, gathered, result_in
from offscript_consumers.formats.fields import Json, at, maybe_json, objects, read_name, spoken
from offscript_consumers.formats.interface import Found
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.formats.plain import last_time

NAME = "ShareGPT"


def recognises(data: Json) -> bool:
    return at(data, "conversations", 0, "from") is not None


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    turns, _ = gathered(found for item in objects(data["conversations"]) for found in _items(item, mapping))
    metadata = read_metadata(data.get("metadata"), {MODEL: data.get(MODEL)})
    time = mapping.read_time(last_time(data["conversations"], mapping) or last_time([data], mapping))
    yield labelled(Event(read_name(data.get("id"), "id"), turns, "whole", (), time, metadata=metadata), data)


def _items(item: Json, mapping: LogMapping) -> Sequence[Item]:
    role = mapping.read_role(item.get("from"))
    if mapping.is_result(item["from"]):
        return result_in({**item, "result": item.get("value")}, is_row=True)
    if role != "tool_call":
        return spoken(role, item.get("value"))
    value = maybe_json(item.get("value"))
    calls = value if isinstance(value, list) else [value]
    if not all(at(call, "name") for call in calls):
        raise Unreadable(Reason.INVALID_FIELD, "a function_call is not JSON with a name")
    return [turn for call in objects(calls) for turn in call_in(call, call["name"])]
