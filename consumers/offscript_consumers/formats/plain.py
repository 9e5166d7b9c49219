"""Offscript's own format: a record is one turn, or has a list of turns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from offscript_consumers import limits
from offscript_consumers.conversation import MODEL, TRACE_ID, Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats.details import Item, call_in, gathered, result_in, spoken
from offscript_consumers.formats.fields import Json, first, has_any, objects, respelled, spelling
from offscript_consumers.formats.found import Found, Skipped, not_understood
from offscript_consumers.formats.mapping import LogMapping, look_up
from offscript_consumers.formats.messages import (
    framework_message,
    is_plain_text,
    is_responses_item,
    message_items,
    with_blocks,
)
from offscript_consumers.formats.values import is_coarse, quoted, read_metadata, read_name

ID_FIELDS = ("conversation_id", "session_id", "thread_id", "chat_id", "dialogue_id", "conversation")
ROLE_FIELDS = ("role", "speaker", "sender", "author")
TEXT_FIELDS = ("text", "content", "message", "utterance")
TIME_FIELDS = ("timestamp", "time", "ts", "created_at", "datetime", "date")
TURN_FIELDS = {"conversation_id", "role", "text", "timestamp", "event_id", "workflow", "agent_version", "end"}
TURN_FIELDS |= {"arguments", "result", "error", "metadata"}
_UNTIMED = {"role", "text", "content", "arguments", "result", "error", "tool_calls", "tool_call_id"}
_ROW_FIELDS = ("row", "sequence", "seq", "turn_index", "turn", "message_id", "turn_id", "event_id", "id")
# In 2001. A smaller number counts from the start of a phone call.
EARLIEST_TIME = 1e9
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
NO_TURN = Skipped("prompts and empty turns")


def is_plain(data: Json) -> bool:
    fields = respelled(data)
    has_id, has_role, has_text = (has_any(fields, *names) for names in (ID_FIELDS, ROLE_FIELDS, TEXT_FIELDS))
    is_turn = (has_role and (has_text or has_id)) or framework_message(fields) is not None
    return is_turn or "turns" in fields or (has_id and has_any(fields, "text", "end"))


def read_plain(data: Json, mapping: LogMapping, holds: str = "conversation") -> list[Found]:
    """`holds` says what a record's `turns` are, as `LogMapping.holds` does."""
    fields = respelled(data)
    if (is_list := "turns" in fields) and holds == "conversation":
        return [read_conversation(fields, mapping)]
    ends = read_flag(fields, "end")
    only_an_end = ends and first(fields, *ROLE_FIELDS, *TEXT_FIELDS, "turns") is None
    turns, results = gathered(() if only_an_end else (_listed if is_list else _turn)(fields, mapping))
    if not (turns or ends or results):
        return [NO_TURN]
    content: dict[str, Any] = {"turns": turns}
    if holds == "snapshot":
        content = {"extent": "call", "history": turns}
    event_id = fields.get("event_id") if is_list else first(fields, "event_id", "message_id", "turn_id")
    if not is_list and has_any(fields, *_ROW_FIELDS):
        rows = (str(fields[name]) for name in _ROW_FIELDS if name in fields)
        content["row"] = next((int(row) for row in rows if row.isdecimal() and len(row) < 20), None)
    return [_event(fields, mapping, id_in(fields), event_id, results=results, ends=ends, **content)]


def read_conversation(data: Json, mapping: LogMapping) -> Event:
    turns, _ = gathered(_listed(data, mapping))
    # A DialFork row shares its `dialog_id` with its forks, so that field is never the id.
    name = id_in(data) or read_name(data.get("id"), "conversation_id")
    extent = "whole" if read_flag(data, "finished", default=True) else "so_far"
    return _event(data, mapping, name, data.get("event_id"), turns=turns, extent=extent)


def id_in(fields: Json) -> str | None:
    name = first(fields, *ID_FIELDS)
    if name is None and isinstance(fields.get("session"), Mapping):
        name = fields["session"].get("id")
    return read_name(name["id"] if isinstance(name, dict) and "id" in name else name, "conversation_id")


def time_in(data: Json, mapping: LogMapping) -> Any:
    return look_up(data, mapping.timestamp) or first(respelled(data), *TIME_FIELDS)


def last_time(turns: object, mapping: LogMapping) -> Any:
    """The latest time, as it is written, for a record that has times only on its turns."""
    full = [turn for turn in objects(turns) if not turn.keys() <= _UNTIMED]
    written, times = [time for turn in full if (time := time_in(turn, mapping)) is not None], {}
    for time in written[:1] + written[-1:]:
        with suppress(Unreadable):
            times[mapping.read_time(time) or 0] = time
    return times[latest] if (latest := max(times, default=0)) > EARLIEST_TIME else None


def _listed(data: Json, mapping: LogMapping) -> Iterator[Item]:
    if not isinstance(items := data.get("turns"), list | tuple):
        raise Unreadable(Reason.INVALID_FIELD, "turns must be a list")
    for item in items:
        if isinstance(item, (list, tuple)) and len(item) == 2 and isinstance(item[0], str):
            item = {"speaker": item[0], "text": item[1]} if item[0] != "system" else {"role": "system"}
        if not isinstance(item, (dict, Mapping)):
            raise Unreadable(Reason.INVALID_FIELD, "each turn must be an object with a role and a text")
        yield from _turn(respelled(item), mapping)


def _turn(fields: Json, mapping: LogMapping) -> Sequence[Item]:
    given, text = fields.get("role"), fields.get("text")
    if fields.keys() <= TURN_FIELDS and isinstance(given, str) and isinstance(text, str):
        # The usual turn needs none of the tests below.
        if (role := mapping.read_role(given)) == "tool_call":
            return call_in(fields, text, is_row=True)
        if (role == "user" or role == "agent") and is_plain_text(text):
            return spoken(role, text)
    elif (message := framework_message(fields)) is not None:
        return message_items(message, mapping)
    if (given := first(fields, *ROLE_FIELDS)) is None and is_responses_item(fields):
        return message_items(fields, mapping)
    # Where there are speakers and no roles, "System" is the agent and not a prompt.
    if given is fields.get("speaker") and spelling(str(given)) == "system":
        given = "agent"
    role = mapping.read_role(given)
    text = next((fields[name] for name in TEXT_FIELDS if fields.get(name) is not None), None)
    text = with_blocks(text) if role in ("user", "agent") and isinstance(text, str) else text
    if isinstance(text, list) or "tool_calls" in fields or isinstance(fields.get("parts"), list):
        return message_items({**fields, "role": given, "content": text}, mapping)
    if role == "tool_result" or role == "skip":
        return result_in(fields, is_row=True) if role == "tool_result" else []
    if text is None and not has_any(fields, *TEXT_FIELDS):
        raise Unreadable(Reason.MISSING_FIELD, "a turn has no text")
    if text is None:
        not_understood("null_text")
    turns = call_in(fields, text, is_row=True) if role == "tool_call" else spoken(role, text)
    return [Turn(role, "")] if mapping.empty_replies and role == "agent" and not turns else turns


def _event(data: Json, mapping: LogMapping, name: str | None, event_id: object, **content: Any) -> Event:
    """An event with this content, and with the record's time, labels and metadata."""
    time = first(data, *TIME_FIELDS)
    time = last_time(data["turns"], mapping) if time is None and "turns" in data else time
    # A spreadsheet may keep the date and the time in two columns.
    if time is data.get("time") and isinstance(time, str) and isinstance(data.get("date"), str):
        time = f"{data['date']} {time}"
    if has_any(data, "metadata", TRACE_ID, MODEL):
        # sdialog describes its model with an object.
        model = data[MODEL].get("name") if isinstance(data.get(MODEL), dict) else data.get(MODEL)
        known = {TRACE_ID: data.get(TRACE_ID), MODEL: model}
        content["metadata"] = read_metadata(data.get("metadata"), known)
    if isinstance(names := data.get("handed_to"), list):
        names = [read_name(name, "handed_to") for name in names[: limits.HANDOFFS] if isinstance(name, str)]
        content["handed_to"] = tuple(filter(None, names))
    # Filebeat's `agent` is an object that describes Filebeat.
    agent = (isinstance(data.get("agent"), str) and data["agent"]) or data.get("task")
    return Event(
        conversation_id=name,
        event_id=read_name(event_id, "event_id"),
        timestamp=mapping.read_time(time),
        coarse_time=is_coarse(time),
        workflow=read_name(data.get("workflow"), "workflow"),
        agent=read_name(agent, "agent") if isinstance(agent, str) else None,
        agent_version=read_name(first(data, "agent_version", "version"), "agent_version"),
        **content,
    )


def read_flag(data: Json, field: str, *, default: bool = False) -> bool:
    if (value := first(data, field)) is None:
        return default
    if (flag := _FLAGS.get(str(value).strip().lower())) is None:
        raise Unreadable(Reason.INVALID_FIELD, f"{field} must be true or false, not {quoted(value)}")
    return flag
