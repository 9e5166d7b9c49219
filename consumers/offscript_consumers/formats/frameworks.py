"""Frameworks and data sets that have a shape of their own: Rasa, ADK, Claude Code, tau-bench and others."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from offscript_consumers.conversation import MODEL, Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats import plain
from offscript_consumers.formats.calls import call_event, labelled
from offscript_consumers.formats.details import call_in, read_result, spoken
from offscript_consumers.formats.fields import Json, at, first, has_any, maybe_json, objects, respelled
from offscript_consumers.formats.found import Found, Skipped
from offscript_consumers.formats.mapping import ROLES, LogMapping
from offscript_consumers.formats.messages import is_responses_item, message_of, read_messages
from offscript_consumers.formats.values import read_metadata, read_name
from offscript_consumers.pairing import Result

# Rasa's built-in actions, which are no tool calls.
_RASA_ACTIONS = re.compile(
    "utter_.*|action_(listen|restart|session_start|back|hangup|agent_request_user_input_listen"
    "|default_fallback|default_ask_affirmation|default_ask_rephrase|two_stage_fallback"
    "|deactivate_loop|revert_fallback_events|unlikely_intent|extract_slots|send_text"
    "|cancel_flow|clarify_flows|clean_stack|correct_flow_slot|repeat_bot_messages"
    "|reset_routing|run_slot_rejections|trigger_chitchat|trigger_search)"
)
_RASA_SLOTS = ("requested_slot", "session_started_metadata", "flow_hashes")
_RASA_COMMANDS = ("/restart", "/session_start", "/session_end")
# Metadata that is a label, or that describes one message and not the conversation.
_RASA_KEYS = ("model_id", "assistant_id", "utter_", "is_external", "active_flow", "step_id")
# The simulated user ends a run with these marks.
_TAU_ENDS = re.compile(" ?###(STOP|TRANSFER|OUT-OF-SCOPE)###")
_MANTLE_KINDS = ("user", "bot", "tool_executed", "session_started", "session_ended", "restart")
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


def is_rasa(data: Json) -> bool:
    """An event from Rasa's broker, in the classic shape or in Mantle's."""
    if "sender_id" in data and "event" in data:
        return True
    is_numbered = "conversation_id" in data and "sequence" in data
    return is_numbered and not has_any(data, "role", "speaker", "text") and bool(objects(list(data.values())))


def read_rasa(data: Json, mapping: LogMapping) -> list[Found]:
    kind, payload = data.get("event"), data
    if kind is None:
        kind = next((name for name in _MANTLE_KINDS if name in data), "")
        payload = {"text": data[kind]} if isinstance(data.get(kind), str) else data.get(kind) or {}
    begins, ends = kind in ("session_started", "restart"), kind == "session_ended"
    turns, results = _rasa_turns(kind, payload), []
    # An action answers by setting slots.
    if kind == "slot" and (slot := str(payload.get("name"))) not in _RASA_SLOTS:
        results.append(Result(read_result({slot: payload.get("value")}), kind="slot"))
    if not (turns or begins or ends or results):
        return [Skipped("Rasa events that are not turns")]
    sequence, metadata = data.get("sequence"), data.get("metadata")
    channel = {"channel": payload.get("input_channel")}
    event = Event(
        conversation_id=read_name(first(data, "sender_id", "conversation_id"), "sender_id"),
        turns=tuple(turns),
        timestamp=mapping.read_time(data.get("timestamp", payload.get("timestamp"))),
        sequence=None if sequence is None else int(sequence) % 2**53,
        event_id=read_name(sequence, "sequence"),
        agent=read_name(at(metadata, "assistant_id"), "assistant_id"),
        agent_version=read_name(at(metadata, "model_id"), "model_id"),
        begins=begins,
        ends=ends,
        results=tuple(results),
        metadata=read_metadata(channel, metadata, payload.get("metadata"), without=_RASA_KEYS),
    )
    return [event]


def _rasa_turns(kind: object, payload: Json) -> list[Turn]:
    """`rewind` and `undo` change the bot's memory and not what was said, and `agent` is a human operator."""
    if kind == "user":
        is_machine = at(payload, "metadata", "is_external") or payload.get("text") in _RASA_COMMANDS
        return [] if is_machine else spoken("user", payload.get("text"))
    if kind in ("action", "tool_executed"):
        name = str(first(payload, "name", "tool_name", "tool") or "")
        return [] if _RASA_ACTIONS.fullmatch(name) else call_in(payload, name, is_row=True)
    return spoken("agent", payload.get("text")) if kind == "bot" else []


def is_adk(data: Json) -> bool:
    """A session or an event of the Agent Development Kit, in camel case or snake case."""
    if isinstance(data.get("events"), list):
        return has_any(data, "appName", "app_name") or _is_adk_event(at(data, "events", 0))
    return _is_adk_event(data) or _is_adk_event(maybe_json(first(data, "event", "event_data")))


def _is_adk_event(data: object) -> bool:
    if not isinstance(data, dict) or "author" not in data:
        return False
    has_parts = at(maybe_json(data.get("content")), "parts") is not None
    has_text = isinstance(maybe_json(first(data, "content", *plain.TEXT_FIELDS)), str)
    return has_parts or (has_any(data, "invocationId", "invocation_id") and not has_text)


def read_adk(data: Json, mapping: LogMapping) -> list[Found]:
    outer = respelled(data)
    if isinstance(data.get("events"), list):
        items = [respelled(item) for item in objects(data["events"])]
        # A session may be saved again as it grows, so it is read as a history.
        event = call_event([message for item in items for message in _adk_messages(item)], [], mapping)
        event = replace(event, conversation_id=read_name(data.get("id"), "id"))
        time = outer.get("last_update_time") or at(items, -1, "timestamp")
    else:
        inner = maybe_json(first(data, "event", "event_data"))
        item = respelled(inner) if isinstance(inner, dict) else outer
        turns, results = read_messages(_adk_messages(item), mapping)
        event = Event(None, turns, results=results, event_id=read_name(item.get("id"), "id"))
        time = item.get("timestamp") or outer.get("timestamp")
    if not (event.has_turns or event.results):
        return [Skipped("partial events and changes of state")]
    return [labelled(event, outer, {"agent": outer.get("app_name")}, timestamp=mapping.read_time(time))]


def _adk_messages(event: Json) -> Iterator[Json]:
    # A later event repeats a partial event's text in full.
    if event.get("partial") in (True, "true", "True", "t"):
        return
    for role, name in (("user", "input_transcription"), ("assistant", "output_transcription")):
        if text := at(maybe_json(event.get(name)), "text"):
            yield {"role": role, "content": text}
    # The author tells who spoke, because a tool's answer has the role `user` too.
    if parts := at(maybe_json(event.get("content")), "parts"):
        yield {"role": "user" if event.get("author") == "user" else "assistant", "parts": parts}


def is_sdialog(data: Json) -> bool:
    return isinstance(data.get("turns"), list) and has_any(data, "personas", "parentId", "complete")


def read_sdialog(data: Json, mapping: LogMapping) -> list[Found]:
    speech = iter(objects(data["turns"]))
    turns: list[Json] = []
    # Tool calls are only in `events`, whose `utter` events place the turns between them.
    for event in objects(data.get("events")):
        if event.get("action") == "utter":
            turns += objects([next(speech, None)])
        elif event.get("action") == "tool" and isinstance(content := event.get("content"), dict):
            fields = {**content, "requestor": ROLES.get(str(event.get("agent")).lower())}
            if event.get("actionLabel") == "call":
                turns.append(fields | {"role": "tool_call", "text": content.get("name")})
            elif event.get("actionLabel") == "output":
                turns.append(fields | {"role": "tool"})
    # `version` is the library's, and not the agent's.
    return [plain.read_conversation({**data, "turns": [*turns, *speech], "version": None}, mapping)]


def is_tau(data: Json) -> bool:
    """A run of tau-bench, or a simulation of tau2-bench."""
    return "task_id" in data and ("traj" in data or {"messages", "termination_reason"} <= data.keys())


def read_tau(data: Json, mapping: LogMapping) -> list[Found]:
    turns = [dict(turn) for turn in objects(first(data, "traj", "messages"))]
    for turn in (turn for turn in turns if turn.get("role") == "user" and turn.get("content")):
        turn["content"] = _TAU_ENDS.sub("", turn["content"])
    task = {"task_id": data["task_id"], "trial": data.get("trial", 0)}
    metadata = task | {"reward": data.get("reward", at(data, "reward_info", "reward"))}
    name = "-".join(str(read_name(value, field)) for field, value in task.items())
    run = {"id": name, **data, "turns": turns, "metadata": metadata}
    return [plain.read_conversation(run, mapping) if turns else Skipped("runs that failed to start")]


def is_sharegpt(data: Json) -> bool:
    return at(data, "conversations", 0, "from") is not None


def read_sharegpt(data: Json, mapping: LogMapping) -> list[Found]:
    turns = [_sharegpt_turn(row, mapping) for row in objects(data["conversations"])]
    time = plain.last_time(turns, mapping) or plain.last_time([data], mapping)
    record = {name: data.get(name) for name in ("id", "metadata", MODEL)}
    return [labelled(plain.read_conversation(record | {"turns": turns, "time": time}, mapping), data)]


def _sharegpt_turn(row: Json, mapping: LogMapping) -> Json:
    if mapping.read_role(row.get("from")) != "tool_call":
        return {**row, "role": row["from"], "text": row.get("value")}
    calls = value if isinstance(value := maybe_json(row.get("value")), list) else [value]
    if not all(at(call, "name") for call in calls):
        raise Unreadable(Reason.INVALID_FIELD, "a function_call is not JSON with a name")
    return {**row, "role": "assistant", "tool_calls": calls}


def is_wrapped(data: Json) -> bool:
    """One message with the conversation's id beside it, as harnesses and session tables log."""
    if not has_any(data, *_MESSAGE_FIELDS):
        is_note = data.get("type") in (*_NOTES, "file-history-snapshot") and "role" not in data
        return is_note and has_any(data, "uuid", "leafUuid", "sessionId", "messageId", "subtype")
    message = maybe_json(first(data, *_MESSAGE_FIELDS))
    if not isinstance(message, dict):
        return "message_data" in data
    if first(respelled(message), *plain.ID_FIELDS) is not None:
        return False
    has_role = message_of(message).get("role") is not None or is_responses_item(message)
    has_role |= (
        isinstance(message.get("content"), list) and first(data, *plain.ROLE_FIELDS, "type") is not None
    )
    return has_role and plain.id_in(respelled(data)) is not None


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
    time = first(respelled(message), *plain.TIME_FIELDS) or first(outer, *plain.TIME_FIELDS)
    turn = {"event_id": outer.get("uuid")} if time is None else {}
    # The OpenAI Agents SDK saves a whole run's items within one second, so the time tells none apart.
    turn |= {"event_id": outer.get("id")} if "message_data" in data else {}
    turn |= {name: outer[name] for name in _WRAPPER_FIELDS if name in outer}
    known = message_of(message)
    turn |= known if known.get("role") else {**message, "role": first(data, *plain.ROLE_FIELDS, "type")}
    if outer.get("type") == "user" and "content" in turn:
        turn["content"] = _without_injected(turn["content"])
    turn |= {"conversation_id": plain.id_in(outer), "timestamp": time, "row": outer.get("id")}
    return plain.read_plain(turn, mapping)


def _without_injected(content: object) -> object:
    """A harness puts commands, their output and its reminders in the user's messages."""
    if isinstance(content, list):
        return [kept for part in content if (kept := _without_injected(part))]
    if isinstance(content, dict) and content.get("type") == "text":
        return (text := _without_injected(content.get("text"))) and {**content, "text": text}
    return _INJECTED.sub("", content) if isinstance(content, str) else content
