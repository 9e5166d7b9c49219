"""One message a line, under `message`, with the conversation's id beside it: as harnesses and n8n log."""

from collections.abc import Iterator

from offscript_consumers.formats import plain
from offscript_consumers.formats.fields import Json, first, maybe_json
from offscript_consumers.formats.histories import message_of
from offscript_consumers.formats.interface import Found, Skipped
from offscript_consumers.formats.mapping import LogMapping

NAME = "wrapped messages"
_FROM_THE_WRAPPER = ("workflow", "agent", "agent_version", "end", "metadata", "trace_id", "event_id")
# What such a log has between its messages.
_NOTES = ("summary", "system", "result", "progress", "stream_event", "attachment", "queue-operation")


def recognises(data: Json) -> bool:
    if "message" not in data:
        is_note = data.get("type") in (*_NOTES, "file-history-snapshot") and "role" not in data
        return is_note and bool(data.keys() & {"uuid", "leafUuid", "sessionId", "messageId", "subtype"})
    message = maybe_json(data["message"])
    if not isinstance(message, dict) or first(plain.respelled(message), *plain.ID_FIELDS) is not None:
        return False
    has_role = message_of(message).get("role") is not None
    has_role |= isinstance(message.get("content"), list) and _role_in(data) is not None
    return has_role and plain.id_in(plain.respelled(data)) is not None


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    outer, message = plain.respelled(data), maybe_json(data.get("message"))
    if not isinstance(message, dict) or outer.get("is_meta"):
        yield Skipped("notes about a session")
    elif outer.get("is_sidechain") or outer.get("parent_tool_use_id"):
        # They take place inside one tool call, and the user sees none of them.
        yield Skipped("messages of sub-agents")
    else:
        time = first(plain.respelled(message), *plain.TIME_FIELDS) or first(outer, *plain.TIME_FIELDS)
        turn = {name: outer[name] for name in _FROM_THE_WRAPPER if name in outer}
        turn |= {"event_id": outer.get("uuid")} if time is None and "event_id" not in turn else {}
        turn |= own if (own := message_of(message)).get("role") else {**message, "role": _role_in(data)}
        yield from plain.read(turn | {"conversation_id": plain.id_in(outer), "timestamp": time}, mapping)


def _role_in(outer: Json) -> object:
    return first(outer, *plain.ROLE_FIELDS, "type")
