"""Offscript's own format, and what is rewritten as it: wrapped messages, mapped logs and hosted platforms."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from offscript_consumers import limits
from offscript_consumers.conversation import MODEL, TRACE_ID
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats.details import Item, call_in, gathered, result_in, spoken
from offscript_consumers.formats.fields import (
    Json,
    at,
    first,
    has_any,
    maybe_json,
    objects,
    respelled,
    spelling,
)
from offscript_consumers.formats.found import Found, Skipped, not_understood
from offscript_consumers.formats.mapping import RECORD_PATHS, TURN_PATHS, LogMapping, look_up
from offscript_consumers.formats.messages import (
    framework_message,
    is_responses_item,
    message_items,
    message_of,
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
_MESSAGE_FIELDS = ("message", "message_data")
_WRAPPER_FIELDS = ("workflow", "agent", "agent_version", "end", "metadata", "trace_id", "event_id")
# The types of line that a log of wrapped messages has between its messages.
_NOTES = ("summary", "system", "result", "progress", "stream_event", "attachment", "queue-operation")
# Claude Code logs these as messages, though nobody said them.
_NOTE_FLAGS = ("is_meta", "is_compact_summary", "is_synthetic", "is_api_error_message")
_INJECTED = re.compile(
    r"^(?:[ \t]*<((?:local-command|command|bash)-[a-z]+|ide_[a-z_]+|system-reminder|task-notification"
    r"|user-prompt-submit-hook|user-memory-input)>.*?(?:</\1>|\Z))+\n?"
    r"|\A(?:\[Request interrupted by user[a-z ]*\]|This session is being continued from a previous .*)",
    re.DOTALL | re.MULTILINE,
)


def is_plain(data: Json) -> bool:
    fields = respelled(data)
    has_id, has_role, has_text = (has_any(fields, *names) for names in (ID_FIELDS, ROLE_FIELDS, TEXT_FIELDS))
    is_turn = (has_role and (has_text or has_id)) or framework_message(fields) is not None
    return is_turn or "turns" in fields or (has_id and has_any(fields, "text", "end"))


def read_plain(data: Json, mapping: LogMapping) -> list[Found]:
    if "turns" in (fields := respelled(data)):
        return [read_conversation(fields, mapping)]
    ends = read_flag(fields, "end")
    only_an_end = ends and first(fields, *ROLE_FIELDS, *TEXT_FIELDS) is None
    turns, results = gathered(() if only_an_end else _turn(fields, mapping))
    event_id = read_name(first(fields, "event_id", "message_id", "turn_id"), "event_id")
    content: dict[str, Any] = {"turns": turns, "results": results, "event_id": event_id, "ends": ends}
    if has_any(fields, *_ROW_FIELDS):
        rows = (str(fields[name]) for name in _ROW_FIELDS if name in fields)
        content["row"] = next((int(row) for row in rows if row.isdecimal() and len(row) < 20), None)
    name = id_in(fields)
    return [_event(fields, mapping, name, **content) if turns or ends or results else NO_TURN]


def _read_turns(data: Json, mapping: LogMapping, holds: str) -> Found:
    """A record with `turns`, which are what `LogMapping.holds` says."""
    if holds == "conversation":
        return read_conversation(data, mapping)
    turns, results = gathered(_listed(data, mapping))
    event_id, ends = read_name(data.get("event_id"), "event_id"), read_flag(data, "end")
    if not (turns or ends or results):
        return NO_TURN
    said = {"extent": "call", "history": turns} if holds == "snapshot" else {"turns": turns}
    return _event(data, mapping, id_in(data), results=results, event_id=event_id, ends=ends, **said)


def read_conversation(data: Json, mapping: LogMapping) -> Event:
    turns, _ = gathered(_listed(data, mapping))
    # A DialFork row shares its `dialog_id` with its forks, so that field is never the id.
    name = id_in(data) or read_name(data.get("id"), "conversation_id")
    extent = "whole" if read_flag(data, "finished", default=True) else "so_far"
    event_id = read_name(data.get("event_id"), "event_id")
    return _event(data, mapping, name, turns=turns, extent=extent, event_id=event_id)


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
        if role and not text.startswith("["):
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
    if role is None:
        return result_in(fields, is_row=True) if mapping.is_result(given) else []
    if text is None and not has_any(fields, *TEXT_FIELDS):
        raise Unreadable(Reason.MISSING_FIELD, "a turn has no text")
    if text is None:
        not_understood("null_text")
    return call_in(fields, text, is_row=True) if role == "tool_call" else spoken(role, text)


def _event(data: Json, mapping: LogMapping, name: str | None, **content: Any) -> Event:
    """An event with this content, and with the record's time, labels and metadata."""
    time = first(data, *TIME_FIELDS)
    time = last_time(data["turns"], mapping) if time is None and "turns" in data else time
    # A spreadsheet may keep the date and the time in two columns.
    if time is data.get("time") and isinstance(time, str) and isinstance(data.get("date"), str):
        time = f"{data['date']} {time}"
    # Filebeat's `agent` is an object that describes Filebeat.
    agents = [name for name in (data.get("agent"), data.get("task")) if name and isinstance(name, str)]
    # sdialog describes its model with an object.
    model = data[MODEL].get("name") if isinstance(data.get(MODEL), dict) else data.get(MODEL)
    places = (data.get("metadata"), {TRACE_ID: data.get(TRACE_ID), MODEL: model})
    takers = data["handed_to"][: limits.HANDOFFS] if isinstance(data.get("handed_to"), list) else []
    handed_to = [read_name(taker, "handed_to") for taker in takers if isinstance(taker, str)]
    return Event(
        conversation_id=name,
        timestamp=mapping.read_time(time),
        coarse_time=is_coarse(time),
        workflow=read_name(data.get("workflow"), "workflow"),
        agent=read_name(agents[0], "agent") if agents else None,
        agent_version=read_name(first(data, "agent_version", "version"), "agent_version"),
        handed_to=tuple(filter(None, handed_to)),
        metadata=read_metadata(*places) if has_any(data, "metadata", TRACE_ID, MODEL) else {},
        **content,
    )


def is_wrapped(data: Json) -> bool:
    """One message with the conversation's id beside it, as harnesses and session tables log."""
    if not has_any(data, *_MESSAGE_FIELDS):
        is_note = data.get("type") in (*_NOTES, "file-history-snapshot") and "role" not in data
        return is_note and has_any(data, "uuid", "leafUuid", "sessionId", "messageId", "subtype")
    message = maybe_json(first(data, *_MESSAGE_FIELDS))
    if not isinstance(message, dict):
        return "message_data" in data
    if first(respelled(message), *ID_FIELDS) is not None:
        return False
    has_role = message_of(message).get("role") is not None or is_responses_item(message)
    has_role |= isinstance(message.get("content"), list) and first(data, *ROLE_FIELDS, "type") is not None
    return has_role and id_in(respelled(data)) is not None


def read_wrapped(data: Json, mapping: LogMapping) -> list[Found]:
    outer, message = respelled(data), maybe_json(first(data, *_MESSAGE_FIELDS))
    if "message_data" in data and not isinstance(message, dict):
        raise Unreadable(Reason.INVALID_FIELD, "message_data is not a JSON object")
    is_note = any(map(outer.get, _NOTE_FLAGS)) or at(message, MODEL) == "<synthetic>"
    if is_note or not isinstance(message, dict):
        return [Skipped("notes about a session")]
    if outer.get("is_sidechain") or outer.get("parent_tool_use_id"):
        # A sub-agent runs inside one tool call, and the user sees none of its messages.
        return [Skipped("messages of sub-agents")]
    time = first(respelled(message), *TIME_FIELDS) or first(outer, *TIME_FIELDS)
    turn = {"event_id": outer.get("uuid")} if time is None else {}
    # The OpenAI Agents SDK saves a whole run's items within one second, so the time tells none apart.
    turn |= {"event_id": outer.get("id")} if "message_data" in data else {}
    turn |= {name: outer[name] for name in _WRAPPER_FIELDS if name in outer}
    known = message_of(message)
    turn |= known if known.get("role") else {**message, "role": first(data, *ROLE_FIELDS, "type")}
    if outer.get("type") == "user" and "content" in turn:
        turn["content"] = _without_injected(turn["content"])
    turn |= {"conversation_id": id_in(outer), "timestamp": time, "row": outer.get("id")}
    return read_plain(turn, mapping)


def _without_injected(content: object) -> object:
    """A harness puts commands, their output and its reminders in the user's messages."""
    if isinstance(content, list):
        return [kept for part in content if (kept := _without_injected(part))]
    if isinstance(content, dict) and content.get("type") == "text":
        return (text := _without_injected(content.get("text"))) and {**content, "text": text}
    return _INJECTED.sub("", content) if isinstance(content, str) else content


def read_flag(data: Json, field: str, *, default: bool = False) -> bool:
    if (value := first(data, field)) is None:
        return default
    if (flag := _FLAGS.get(str(value).strip().lower())) is None:
        raise Unreadable(Reason.INVALID_FIELD, f"{field} must be true or false, not {quoted(value)}")
    return flag


def is_mapped(data: Json, mapping: LogMapping) -> bool:
    paths = (mapping.role, mapping.text, mapping.end, mapping.user_text, mapping.agent_text)
    if not (mapping.turns or any(paths)):
        return False
    return _mapped_turns(data, mapping) is not None or any(
        look_up(data, path) not in (None, []) for path in paths
    )


def empty_paths(data: Json, mapping: LogMapping) -> list[str]:
    """The paths that find nothing, as hints for an error message."""
    turns = _mapped_turns(data, mapping)
    places: dict[str, Any] = dict.fromkeys(("conversation_id", "turns", "user_text", "agent_text"), (data,))
    places |= dict.fromkeys(("role", "text"), (data,) if turns is None else turns)
    paths = {name: path for name in places if (path := getattr(mapping, name)) and not path.startswith("$")}
    empty = (name for name in paths if any(look_up(one, paths[name]) in (None, []) for one in places[name]))
    return [f"mapping.{name} ({quoted(paths[name])}) finds nothing" for name in empty]


def read_mapped(data: Json, mapping: LogMapping) -> list[Found]:
    if look_up(data, mapping.skip):
        return [Skipped("records that are no turns")]
    # The mapping's id comes before any field that only looks like an id, such as a whole `conversation`.
    named = {} if (name := look_up(data, mapping.conversation_id)) is None else {"conversation_id": name}
    if (listed := _mapped_turns(data, mapping)) is not None:
        turns, holds = [_mapped_turn(turn, mapping) for turn in listed], mapping.holds or "conversation"
    elif mapping.user_text or mapping.agent_text:
        said = {"user": look_up(data, mapping.user_text), "agent": look_up(data, mapping.agent_text)}
        turns = [{"role": role, "text": text} for role in said for text in _texts(said[role])]
        holds = mapping.holds or "new_turns"
    else:
        return read_plain(_renamed(data, mapping, *TURN_PATHS, *RECORD_PATHS) | named, mapping)
    fields = respelled(_renamed(data, mapping, *RECORD_PATHS) | named | {"turns": turns})
    return [_read_turns(fields, mapping, holds)]


def _mapped_turns(data: Json, mapping: LogMapping) -> list[Any] | None:
    return _flat_turns(turns) if isinstance(turns := maybe_json(look_up(data, mapping.turns)), list) else None


def _flat_turns(items: list[Any]) -> list[Any]:
    """Opens nested lists, except for a turn such as [speaker, text]."""
    turns = []
    for item in items:
        if isinstance(item, list) and not any(isinstance(part, str) for part in item):
            turns += _flat_turns(item)
        elif item is not None:
            turns.append(item)
    return turns


def _texts(said: object) -> list[object]:
    if isinstance(said, list):
        return [text for item in said for text in _texts(item)]
    return [] if said is None else [said]


def _mapped_turn(turn: Any, mapping: LogMapping) -> Any:
    if isinstance(turn, list) and mapping.role and mapping.text:
        return {name: look_up(turn, getattr(mapping, name)) for name in TURN_PATHS}
    return _renamed(turn, mapping, *TURN_PATHS) if isinstance(turn, dict) else turn


def _renamed(data: Json, mapping: LogMapping, *names: str) -> dict[str, Any]:
    found = {name: look_up(data, path) for name in names if (path := getattr(mapping, name)) is not None}
    # A table has an empty cell where there is no result.
    empty = {name for name, value in found.items() if value is None or (name, value) == ("result", "")}
    return {name: value for name, value in {**data, **found}.items() if name not in empty}


class Platform(NamedTuple):
    name: str
    # A record has one of these fields, which is quick to see, and then passes the test.
    fields: str
    test: str
    # Gives `id`, `turns` as messages, and any of `time`, `event_id`, `version` and `metadata`.
    shape: str
    holds: str = "conversation"

    def recognises(self, data: Json) -> bool:
        return not set(self.fields.split()).isdisjoint(map(spelling, data)) and bool(look_up(data, self.test))

    def read(self, data: Json, mapping: LogMapping) -> list[Found]:
        if not (shaped := look_up(data, self.shape)).get("turns"):
            return [Skipped("records that are no turns")]
        record = shaped | {"conversation_id": shaped["id"], "turns": _flat_turns(shaped["turns"])}
        roles = LogMapping(roles={**_ROLES, **mapping.roles}, date_order=mapping.date_order)
        return [_read_turns(record, roles, self.holds)]


# Chatwoot's templates are its automatic messages.
_ROLES: dict[str, Any] = {
    **dict.fromkeys(("incoming", "dtmf"), "user"),
    **dict.fromkeys(("outgoing", "template", "tool_calls"), "agent"),
    **dict.fromkeys(("activity", "node_transition", "state_transition", "transfer_target"), "skip"),
    "tool_call_invocation": "tool_call",
    "tool_call_result": "tool_result",
}

PLATFORMS = (
    Platform(
        "Amazon Lex",
        "message_version",
        "(bot && session_state) || (bot_name && dialog_state)",
        """{id: session_id || user_id, time: timestamp, event_id: request_id,
            version: bot.version || bot_version,
            metadata: {channel: input_mode || input_dialog_mode, locale: bot.localeId || locale},
            turns: [input_transcript.{role: 'user', text: @}, bot_response.{role: 'agent', text: @},
                    messages[?contentType != 'CustomPayload']
                        .{role: 'agent', text: content || imageResponseCard.title}]}""",
        "new_turns",
    ),
    # From Cloud Logging or the BigQuery export. An entry for the request alone has no turns.
    Platform(
        "Dialogflow CX",
        "json_payload conversation_name query_result",
        "json_payload.[queryResult || queryInput][0] || (conversation_name && response)"
        " || query_result.responseMessages",
        """{id: labels.session_id || conversation_name || session || session_id,
            time: timestamp || request_time,
            result: json_payload.queryResult || query_result
                || from_json(response).[queryResult || query_result][0]}
           | {id: id, time: time, metadata: {locale: result.languageCode},
              turns: result && [
                (result.text || result.transcript || result.dtmf.digits).{role: 'user', text: @},
                result.generativeInfo.actionTracingInfo.actions[].toolUse.{role: 'tool_call',
                    text: action || displayName, arguments: inputActionParameters,
                    result: outputActionParameters},
                result.[responseMessages || response_messages][] | [].text.text[]
                    | [].{role: 'agent', text: @}]}""",
        "new_turns",
    ),
    # In Dataverse's transcripts the role is a number: 1 for the user, and 0 for the agent.
    Platform(
        "Copilot Studio",
        "conversationtranscriptid conversation_transcript_id activities content",
        "(activities || from_json(content).activities)[?from && type]",
        """{id: conversationtranscriptid || conversation_transcript_id || conversation_id || name
                || activities[0].conversation.id,
            time: conversationstarttime || conversation_start_time,
            turns: (activities || from_json(content).activities)[?type == 'message']
                .{role: (contains(`[1, "user"]`, from.role) && 'user') || 'agent', text: text,
                  time: timestamp}}""",
    ),
    # Webhooks name the kind of a message, and the API numbers it.
    Platform(
        "Chatwoot",
        "message_type event",
        """(message_type != null && private != null && (conversation.id || conversation_id))
           || (contact_inbox && event) || starts_with(to_string(event), 'conversation_typing_')""",
        """{id: conversation.id || conversation_id || id, time: created_at, event_id: id,
            metadata: {channel: conversation.channel},
            turns: (!private && (event || 'message_created') == 'message_created' || null) && [{
                text: content,
                role: (message_type == `0` && 'user') || (message_type == `2` && 'activity')
                    || (type(message_type) == 'number' && 'agent') || message_type}]}""",
        "new_turns",
    ),
    # The report at a call's end has the whole call, so earlier events are skipped.
    Platform(
        "Vapi",
        "message org_id artifact",
        "(message.type && message.call.id) || (org_id && assistant_id && id) || (artifact && call.id)",
        """(message.type && message || @) | {id: call.id || id, time: endedAt || timestamp,
            metadata: {ended_reason: endedReason},
            turns: (type == 'end-of-call-report' || status == 'ended' || null)
                && (artifact.messages || messages)[].{role: role, text: message, tool_calls: toolCalls,
                    tool_call_id: toolCallId, name: name, result: result, time: time}}""",
    ),
    Platform(
        "Retell",
        "call chat call_status chat_status",
        "(call || chat || @) | agent_id && (call_status || chat_status)",
        """(call || chat || @) | {id: call_id || chat_id, time: end_timestamp, version: agent_version,
            metadata: metadata,
            turns: ((call_status || chat_status) != 'ongoing' || null) && (transcript_with_tool_calls
                || scrubbed_transcript_with_tool_calls || message_with_tool_calls || transcript_object)[]
                .{role: role, text: content || name || digit, tool_call_id: tool_call_id,
                  arguments: arguments, error: successful == `false`}}""",
    ),
    # The webhook after a call, or the API's conversation.
    Platform(
        "ElevenLabs",
        "event_timestamp transcript",
        "contains(['post_call_audio', 'call_initiation_failure'], type)"
        " || (data.transcript || transcript)[?time_in_call_secs != null]",
        """(data || @) | {id: conversation_id, time: metadata.start_time_unix_secs, version: version_id,
            metadata: {call_successful: analysis.call_successful},
            turns: (status != 'in-progress' || null) && transcript[*].[
                (message || null) && {role: role, text: message},
                tool_calls[].{role: 'tool_call', text: tool_name, call_id: request_id,
                              arguments: params_as_json},
                tool_results[].{role: 'tool', name: tool_name, call_id: request_id,
                                result: result_value, error: is_error || is_blocked}]}""",
    ),
    # A session's report, or its history alone.
    Platform(
        "LiveKit",
        "chat_history history items",
        "(chat_history.items || history.items || items)[?type == 'message' && interrupted != null]",
        """{id: job_id || conversation_id || session_id || room_id || room || room_name, time: timestamp,
            turns: (chat_history.items || history.items || items)[?role || call_id].{
                role: role || (type == 'function_call' && 'tool_call') || 'tool',
                text: content || name, call_id: call_id, arguments: arguments, result: output,
                error: is_error, time: created_at}}""",
    ),
)
