"""Rasa's event broker, in its classic and its Mantle shape."""

from collections.abc import Iterator

from offscript_consumers.conversation import Turn
from offscript_consumers.events import Event
from offscript_consumers.formats.details import call_in, read_result
from offscript_consumers.formats.fields import Json, at, first, read_name, spoken
from offscript_consumers.formats.interface import Found, Skipped
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.pairing import Result

NAME = "Rasa"
_BUILT_IN = frozenset(
    f"action_{name}"
    for name in (
        *("listen", "restart", "session_start", "back", "hangup", "agent_request_user_input_listen"),
        *("default_fallback", "default_ask_affirmation", "default_ask_rephrase", "two_stage_fallback"),
        *("deactivate_loop", "revert_fallback_events", "unlikely_intent", "extract_slots", "send_text"),
        *("cancel_flow", "clarify_flows", "clean_stack", "correct_flow_slot", "repeat_bot_messages"),
        *("reset_routing", "run_slot_rejections", "trigger_chitchat", "trigger_search"),
    )
)
_BUILT_IN_SLOTS = ("requested_slot", "session_started_metadata", "flow_hashes")
# Labels, and what describes one message and not the conversation.
_OWN_KEYS = ("model_id", "assistant_id", "utter_", "is_external", "active_flow", "step_id")
_COMMANDS = ("/restart", "/session_start", "/session_end")
_MANTLE_KINDS = ("user", "bot", "tool_executed", "session_started", "session_ended", "restart")


def recognises(data: Json) -> bool:
    is_mantle = data.keys() >= {"conversation_id", "sequence"} and not data.keys() & {
        "role",
        "speaker",
        "text",
    }
    return data.keys() >= {"sender_id", "event"} or (
        is_mantle and any(isinstance(v, dict) for v in data.values())
    )


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    kind, payload = data.get("event"), data
    if kind is None:
        kind = next((name for name in _MANTLE_KINDS if name in data), None)
        payload = {"text": data[kind]} if kind and isinstance(data[kind], str) else data.get(kind or "") or {}
    turns, begins, ends = (
        _turns(kind, payload),
        kind in ("session_started", "restart"),
        kind == "session_ended",
    )
    results = _slot(payload) if kind == "slot" else ()
    if not (turns or begins or ends or results):
        yield Skipped("Rasa events that are not turns")
        return
    sequence = data.get("sequence")
    yield Event(
        conversation_id=read_name(first(data, "sender_id", "conversation_id"), "sender_id"),
        turns=tuple(turns),
        timestamp=mapping.read_time(data.get("timestamp", payload.get("timestamp"))),
        sequence=None if sequence is None else int(sequence) % 2**53,
        event_id=read_name(sequence, "sequence"),
        agent=read_name(at(data, "metadata", "assistant_id"), "assistant_id"),
        agent_version=read_name(at(data, "metadata", "model_id"), "model_id"),
        begins=begins,
        ends=ends,
        results=results,
        metadata=read_metadata(
            {"channel": payload.get("input_channel")},
            data.get("metadata"),
            payload.get("metadata"),
            without=_OWN_KEYS,
        ),
    )


def _slot(payload: Json) -> tuple[Result, ...]:
    """An action answers by setting slots."""
    name = str(payload.get("name"))
    return (
        () if name in _BUILT_IN_SLOTS else (Result(read_result({name: payload.get("value")}), kind="slot"),)
    )


def _turns(kind: object, payload: Json) -> list[Turn]:
    """`rewind` and `undo` change the bot's memory and not what was said, and `agent` is a human operator."""
    if kind == "user":
        is_machine = at(payload, "metadata", "is_external") or payload.get("text") in _COMMANDS
        return [] if is_machine else spoken("user", payload.get("text"))
    if kind == "bot":
        return spoken("agent", payload.get("text"))
    if kind in ("action", "tool_executed"):
        name = str(first(payload, "name", "tool_name", "tool") or "")
        return [] if name in _BUILT_IN or name.startswith("utter_") else call_in(payload, name, is_row=True)
    return []
