"""LangChain's traced runs and message lists, and LangGraph's state snapshots."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from offscript_consumers.formats.calls import call_event, labelled
from offscript_consumers.formats.fields import Json, at, first, objects, read_name
from offscript_consumers.formats.interface import Found, Skipped
from offscript_consumers.formats.mapping import LogMapping

NAME = "LangChain"
_MODEL_RUNS = ("chat_model", "llm")


def recognises(data: Json) -> bool:
    if "run_type" in data or isinstance(at(data, "values", "messages"), list):
        return True
    if "values" in data and at(data, "config", "configurable") is not None:
        return True
    opening = at(data, "messages", 0)
    return isinstance(opening, dict) and "type" in opening and opening.get("role") is None


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    reply: list[Any] = []
    if "run_type" in data:
        # Chain and tool runs repeat what the model runs inside them say.
        if data["run_type"] not in _MODEL_RUNS:
            yield Skipped("chain and tool runs")
            return
        history = at(data, "inputs", "messages")
        history = history[0] if isinstance(at(history, 0), list) else history
        generation = at(data, "outputs", "generations", 0, 0) or at(data, "outputs", "generations", 0)
        reply = [at(generation, "message") or {"type": "ai", "content": at(generation, "text")}]
    else:
        history = at(data, "values", "messages") or data.get("messages")
    event = call_event(_messages(history), _messages(reply), mapping)
    if not event.has_turns:
        yield Skipped("graph states without messages")
        return
    # A run's own `session_id` is its LangSmith project.
    own = {} if "run_type" in data else data
    places = (at(data, "config", "configurable"), at(data, "extra", "metadata"), data.get("metadata"), own)
    time = first(data, "end_time", "start_time", "created_at", "timestamp")
    event_id = read_name(at(data, "config", "configurable", "checkpoint_id") or data.get("id"), "id")
    yield replace(labelled(event, *places), timestamp=mapping.read_time(time), event_id=event_id)


def _messages(given: object) -> list[Json]:
    return [message for message in map(_flat, objects(given)) if message["role"] != "remove"]


def _flat(message: Json) -> Json:
    """A constructor's `id` is a class path. It is read as data, and never imported."""
    kind = message.get("type")
    if kind == "constructor":
        kind, message = at(message, "id", -1), message.get("kwargs") or {}
    elif isinstance(message.get("data"), dict):
        message = message["data"]
    role = str(kind or "chat").lower().removesuffix("chunk").removesuffix("message")
    extra = message.get("additional_kwargs")
    return {
        "role": message.get("role") if role == "chat" else role,
        "content": message.get("content") or at(extra, "refusal"),
        # One call may stand in all of these places, so only the first counts.
        "tool_calls": first(message, "tool_calls")
        or at(extra, "tool_calls")
        or message.get("tool_call_chunks"),
        "function_call": at(extra, "function_call"),
    }
