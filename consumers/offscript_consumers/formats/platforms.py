"""Hosted platforms. A JMESPath expression rewrites each platform's record in Offscript's own format."""

from typing import Any, NamedTuple

from offscript_consumers.formats.fields import Json, spelling
from offscript_consumers.formats.found import Found, Skipped
from offscript_consumers.formats.mapped import flat_list
from offscript_consumers.formats.mapping import LogMapping, look_up
from offscript_consumers.formats.plain import read_plain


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
        record = shaped | {"conversation_id": shaped["id"], "turns": flat_list(shaped["turns"])}
        roles = LogMapping(roles={**_ROLES, **mapping.roles}, date_order=mapping.date_order)
        return read_plain(record, roles, self.holds)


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
