"""One turn, or one whole conversation. sdialog's dialogues and DialFork's rows are the latter."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from offscript_consumers import limits
from offscript_consumers.conversation import MODEL, TRACE_ID, Metadata, Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event, Extent
from offscript_consumers.formats.details import Item, call_in, gathered, result_in
from offscript_consumers.formats.fields import (
    Json,
    at,
    first,
    objects,
    read_flag,
    read_name,
    spelling,
    spoken,
)
from offscript_consumers.formats.interface import Found, Skipped
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.messages import blocks_in, message_items
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.formats.paths import look_up
from offscript_consumers.formats.times import is_coarse
from offscript_consumers.pairing import Result

NAME = "plain"

ID_FIELDS = ("conversation_id", "session_id", "thread_id", "chat_id", "dialogue_id", "conversation")
ROLE_FIELDS = ("role", "speaker", "sender", "author")
TEXT_FIELDS = ("text", "content", "message", "utterance")
TIME_FIELDS = ("timestamp", "time", "ts", "created_at", "datetime", "date")
# In 2001. A smaller number counts from the start of a call.
EARLIEST_TIME = 1e9
# A turn with only these needs no other format's test and no respelling, and most traffic is such turns.
TURN_FIELDS = {"conversation_id", "role", "text", "timestamp", "event_id", "workflow", "agent_version", "end"}
_SPELLED = TURN_FIELDS | {"arguments", "result", "error", "metadata"}


def recognises(data: Json) -> bool:
    keys = {spelling(key) for key in data}
    has_id, has_role, has_text = (
        not keys.isdisjoint(names) for names in (ID_FIELDS, ROLE_FIELDS, TEXT_FIELDS)
    )
    return "turns" in keys or (has_role and (has_text or has_id)) or (has_id and bool(keys & {"text", "end"}))


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    fields = respelled(data)
    if "turns" in fields:
        yield read_conversation(fields, mapping)
        return
    ends = read_flag(fields.get("end"), "end", default=False)
    only_an_end = ends and first(fields, *ROLE_FIELDS, *TEXT_FIELDS) is None
    turns, results = gathered(() if only_an_end else _turn(fields, mapping))
    name = id_in(fields)
    own_id = read_name(first(fields, "event_id", "message_id", "turn_id"), "event_id")
    if turns or ends or results:
        yield _event(fields, mapping, name, turns, "new", own_id, ends=ends, results=results)
    else:
        yield Skipped("prompts and empty turns")


def read_turns(data: Json, mapping: LogMapping) -> Event:
    """Several turns that are not the whole conversation."""
    turns, results = gathered(_listed(data, mapping))
    own_id, ends = (
        read_name(data.get("event_id"), "event_id"),
        read_flag(data.get("end"), "end", default=False),
    )
    return _event(data, mapping, id_in(data), turns, "new", own_id, ends=ends, results=results)


def read_conversation(data: Json, mapping: LogMapping) -> Event:
    turns, _ = gathered(_listed(data, mapping))
    # A DialFork row's `dialog_id` is shared with its forks, so it is never used.
    name = id_in(data) or read_name(data.get("id"), "conversation_id")
    extent: Extent = "whole" if read_flag(data.get("finished"), "finished", default=True) else "so_far"
    return _event(data, mapping, name, turns, extent, read_name(data.get("event_id"), "event_id"))


def id_in(fields: Json) -> str | None:
    name = first(fields, *ID_FIELDS)
    name = at(fields, "session", "id") if name is None else name
    return read_name(name["id"] if isinstance(name, dict) and "id" in name else name, "conversation_id")


def last_time(turns: object, mapping: LogMapping) -> Any:
    """For a record that has times only on its turns: the latest, as it is written."""
    own = (
        look_up(turn, mapping.timestamp) or first(respelled(turn), *TIME_FIELDS) for turn in objects(turns)
    )
    written, times = [time for time in own if time is not None], {}
    for time in written[:1] + written[-1:]:
        with suppress(Unreadable):
            times[mapping.read_time(time) or 0] = time
    return times[latest] if (latest := max(times, default=0)) > EARLIEST_TIME else None


def _listed(data: Json, mapping: LogMapping) -> Iterator[Item]:
    items = data.get("turns")
    if not isinstance(items, list | tuple):
        raise Unreadable(Reason.INVALID_FIELD, "turns must be a list")
    for item in items:
        if isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str):
            item = {"speaker": item[0], "text": item[1]} if item[0] != "system" else {"role": "system"}
        if not isinstance(item, Mapping):
            raise Unreadable(Reason.INVALID_FIELD, "each turn must be an object with a role and a text")
        yield from _turn(respelled(item), mapping)


def respelled(data: Json) -> Json:
    """Exact names win, so that an envelope's `@timestamp` does not replace a `timestamp`."""
    if data.keys() <= _SPELLED:
        return data
    return {spelling(key): value for key, value in data.items()} | dict(data)


def _turn(fields: Json, mapping: LogMapping) -> Sequence[Item]:
    given = first(fields, *ROLE_FIELDS)
    # Where there are speakers and no roles, "System" is the agent and not a prompt.
    if given is fields.get("speaker") and spelling(str(given)) == "system":
        given = "agent"
    role = mapping.read_role(given)
    text = next((fields[name] for name in TEXT_FIELDS if name in fields), ...)
    has_parts = "tool_calls" in fields or isinstance(fields.get("parts"), list)
    if role in ("user", "agent") and isinstance(text, str):
        text = blocks_in(text)
    if role is not None and text is ... and not has_parts:
        raise Unreadable(Reason.MISSING_FIELD, "a turn has no text")
    if isinstance(text, list) or has_parts:
        return message_items({**fields, "role": given, "content": None if text is ... else text}, mapping)
    if role is None:
        return result_in(fields, is_row=True) if mapping.is_result(given) else []
    return call_in(fields, text, is_row=True) if role == "tool_call" else spoken(role, text)


def _event(
    data: Json,
    mapping: LogMapping,
    name: str | None,
    turns: tuple[Turn, ...],
    extent: Extent,
    event_id: str | None,
    *,
    ends: bool = False,
    results: tuple[Result, ...] = (),
) -> Event:
    time = first(data, *TIME_FIELDS)
    time = last_time(data.get("turns"), mapping) if time is None and "turns" in data else time
    # A spreadsheet may keep the date and the time in two columns.
    if time is data.get("time") and isinstance(time, str) and isinstance(data.get("date"), str):
        time = f"{data['date']} {time}"
    # Filebeat's `agent` is an object that describes Filebeat.
    agent = data.get("agent") if isinstance(data.get("agent"), str) else None
    return Event(
        conversation_id=name,
        turns=turns,
        extent=extent,
        timestamp=mapping.read_time(time),
        coarse_time=is_coarse(time),
        event_id=event_id,
        workflow=read_name(data.get("workflow"), "workflow"),
        agent=read_name(agent or data.get("task") if isinstance(data.get("task"), str) else agent, "agent"),
        agent_version=read_name(first(data, "agent_version", "version"), "agent_version"),
        handed_to=_handed_to(data.get("handed_to")),
        ends=ends,
        results=results,
        metadata=_metadata(data),
    )


def _handed_to(given: object) -> tuple[str, ...]:
    names = given[: limits.HANDOFFS] if isinstance(given, list) else ()
    return tuple(name for one in names if isinstance(one, str) and (name := read_name(one, "handed_to")))


def _metadata(data: Json) -> Metadata:
    if data.keys().isdisjoint(("metadata", TRACE_ID, MODEL)):
        return {}
    # sdialog describes its model with an object.
    model = at(data, MODEL, "name") if isinstance(data.get(MODEL), dict) else data.get(MODEL)
    return read_metadata(data.get("metadata"), {TRACE_ID: data.get(TRACE_ID), MODEL: model})
