"""In-house shapes and hosted platforms, whose records are rewritten as plain records by paths."""

from typing import Any, NamedTuple

from offscript_consumers.formats import plain
from offscript_consumers.formats.fields import Json, maybe_json, quoted, respelled, spelling
from offscript_consumers.formats.found import Found, Skipped
from offscript_consumers.formats.mapping import RECORD_PATHS, TURN_PATHS, LogMapping, look_up


def is_mapped(data: Json, mapping: LogMapping) -> bool:
    paths = (mapping.role, mapping.text, mapping.end, mapping.user_text, mapping.agent_text)
    return _listed(data, mapping) is not None or any(look_up(data, path) not in (None, []) for path in paths)


def empty_paths(data: Json, mapping: LogMapping) -> list[str]:
    """The paths that find nothing, as hints for an error message."""
    turns = _listed(data, mapping)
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
    if (listed := _listed(data, mapping)) is not None:
        turns, holds = [_turn(turn, mapping) for turn in listed], mapping.holds or "conversation"
    elif mapping.user_text or mapping.agent_text:
        said = {"user": look_up(data, mapping.user_text), "agent": look_up(data, mapping.agent_text)}
        turns = [{"role": role, "text": text} for role in said for text in _texts(said[role])]
        holds = mapping.holds or "new_turns"
    else:
        return plain.read_plain(_renamed(data, mapping, *TURN_PATHS, *RECORD_PATHS) | named, mapping)
    fields = respelled(_renamed(data, mapping, *RECORD_PATHS) | named | {"turns": turns})
    return [plain.read_turns(fields, mapping, holds)]


def _listed(data: Json, mapping: LogMapping) -> list[Any] | None:
    return flat_turns(turns) if isinstance(turns := maybe_json(look_up(data, mapping.turns)), list) else None


def flat_turns(items: list[Any]) -> list[Any]:
    """Opens nested lists, except for a turn such as [speaker, text]."""
    turns = []
    for item in items:
        if isinstance(item, list) and not any(isinstance(part, str) for part in item):
            turns += flat_turns(item)
        elif item is not None:
            turns.append(item)
    return turns


def _texts(said: object) -> list[object]:
    return [text for item in said for text in _texts(item)] if isinstance(said, list) else [said]


def _turn(turn: Any, mapping: LogMapping) -> Any:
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
        return any(spelling(key) in self.fields.split() for key in data) and bool(look_up(data, self.test))

    def read(self, data: Json, mapping: LogMapping) -> list[Found]:
        if not (shaped := look_up(data, self.shape)).get("turns"):
            return [Skipped("records that are no turns")]
        record = shaped | {"conversation_id": shaped["id"], "turns": flat_turns(shaped["turns"])}
        roles = LogMapping(roles={**_ROLES, **mapping.roles}, date_order=mapping.date_order)
        return [plain.read_turns(record, roles, self.holds)]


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
            turns: [{role: 'user', text: input_transcript}, {role: 'agent', text: bot_response},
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
                {role: 'user', text: result.text || result.transcript || result.dtmf.digits},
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
