"""LangChain's traced runs and message lists, and LangGraph's state snapshots."""

from collections.abc import Iterator
from dataclasses import replace

from offscript_consumers.conversation import MODEL, TRACE_ID, Metadata
from offscript_consumers.events import Event
from offscript_consumers.formats.calls import call_event, labelled
from offscript_consumers.formats.details import read_arguments, result_in
from offscript_consumers.formats.fields import Json, at, first, objects, read_name
from offscript_consumers.formats.interface import Found, Skipped
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.messages import maybe_json
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.pairing import Result

NAME = "LangChain"
_MODEL_RUNS = ("chat_model", "llm")
# The library's own bookkeeping. In a graph's state it also holds copies of the messages.
_OWN_KEYS = ("ls_", "lc_", "langgraph_", "checkpoint_", "writes.", "parents.", "__")


def recognises(data: Json) -> bool:
    if "run_type" in data or isinstance(at(data, "values", "messages"), list):
        return True
    if "values" in data and at(data, "config", "configurable") is not None:
        return True
    opening = at(data, "messages", 0)
    return isinstance(opening, dict) and "type" in opening and opening.get("role") is None


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    if "run_type" not in data:
        event = call_event(_messages(at(data, "values", "messages") or data.get("messages")), [], mapping)
    elif data["run_type"] in _MODEL_RUNS:
        history = at(data, "inputs", "messages")
        history = history[0] if isinstance(at(history, 0), list) else history
        generation = at(data, "outputs", "generations", 0, 0) or at(data, "outputs", "generations", 0)
        reply = [at(generation, "message") or {"type": "ai", "content": at(generation, "text")}]
        event = call_event(_messages(history), _messages(reply), mapping)
    elif data["run_type"] == "tool":
        outputs = data.get("outputs")
        output = outputs.get("output", outputs or None) if isinstance(outputs, dict) else outputs
        run = {"name": data.get("name"), "error": data.get("error"), "result": output}
        event = Event(None, results=traced(run, data.get("inputs")))
    else:
        # They repeat what the model runs inside them say.
        yield Skipped("chain runs")
        return
    if not event.has_turns:
        if not event.results:
            yield Skipped("graph states without messages")
            return
        event = Event(None, results=event.results)
    # A run's own `session_id` is its LangSmith project.
    own = {} if "run_type" in data else data
    places = (at(data, "config", "configurable"), at(data, "extra", "metadata"), data.get("metadata"), own)
    time = first(data, "end_time", "start_time", "created_at", "timestamp")
    event_id = read_name(at(data, "config", "configurable", "checkpoint_id") or data.get("id"), "id")
    event = replace(labelled(event, *places), metadata=_metadata(data))
    yield replace(event, timestamp=mapping.read_time(time), event_id=event_id)


def _metadata(data: Json) -> Metadata:
    of_run, given = at(data, "extra", "metadata"), data.get("metadata")
    if "values" in data and isinstance(given, dict):
        given = {key: value for key, value in given.items() if key not in ("source", "step")}
    model = at(of_run, "ls_model_name") or at(data, "extra", "invocation_params", MODEL)
    return read_metadata(of_run, given, {TRACE_ID: data.get(TRACE_ID), MODEL: model}, without=_OWN_KEYS)


def traced(run: Json, arguments: object) -> tuple[Result, ...]:
    """The result of a tool's own run or span, which may be a whole ToolMessage."""
    output = maybe_json(run.get("result"))
    kind = at(output, "id", -1) if at(output, "type") == "constructor" else at(output, "type")
    if isinstance(output, dict) and kind in ("tool", "ToolMessage"):
        message = {name: value for name, value in _flat(output).items() if value is not None}
        run = {**message, **{k: v for k, v in run.items() if v and k != "result"}}
    return tuple(
        replace(result, arguments=read_arguments(arguments), kind="trace")
        for result in result_in(run)
        if result.text is not None or result.error
    )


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
    answer = {name: message.get(name) for name in ("tool_call_id", "name", "status")}
    return {
        **({**answer, "result": message.get("content")} if role in ("tool", "function") else {}),
        "role": message.get("role") if role == "chat" else role,
        "content": message.get("content") or at(extra, "refusal"),
        # One call may stand in all of these places, so only the first counts.
        "tool_calls": first(message, "tool_calls")
        or at(extra, "tool_calls")
        or message.get("tool_call_chunks"),
        "function_call": at(extra, "function_call"),
    }
