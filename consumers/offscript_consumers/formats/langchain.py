"""LangChain's traced runs and message lists, and LangGraph's state snapshots."""

from collections.abc import Iterator
from dataclasses import replace

from offscript_consumers.conversation import MODEL, TRACE_ID, Metadata
from offscript_consumers.events import Event
from offscript_consumers.formats.calls import call_event, labelled, own_name
from offscript_consumers.formats.details import read_arguments, result_in
from offscript_consumers.formats.fields import Json, at, first, guarded, maybe_json, objects, read_name
from offscript_consumers.formats.histories import message_of, messages_in
from offscript_consumers.formats.interface import Found, Skipped
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.formats.traces import json_fields, model_call, outline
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
    return (
        isinstance(opening, dict)
        and "type" in opening
        and opening.get("role") is None
        and "response" not in data
    )


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    if "run_type" in data:
        yield from _runs(data, mapping)
        return
    event = call_event(messages_in(at(data, "values", "messages") or data.get("messages")), [], mapping)
    if event.has_turns or event.results:
        yield _placed(event, data, mapping)
    else:
        yield Skipped("graph states without messages")


def _runs(data: Json, mapping: LogMapping) -> Iterator[Found]:
    run = json_fields(data, "inputs", "outputs", "extra")
    yield from guarded(_run(run, mapping))
    for child in objects(run.get("child_runs")):
        yield from _runs(child, mapping)


def _run(run: Json, mapping: LogMapping) -> Iterator[Found]:
    inputs, outputs, trace = run.get("inputs"), run.get("outputs"), read_name(run.get(TRACE_ID), TRACE_ID)
    is_call = run.get("run_type") in _MODEL_RUNS
    if is_call:
        # A batch, of which `generations` are read for the first.
        if isinstance(batch := at(inputs, "messages", 0), list) and not isinstance(at(batch, 0), str):
            inputs = {"messages": batch}
        event = model_call(inputs, outputs, mapping)
    elif run.get("run_type") == "tool":
        output = outputs.get("output", outputs or None) if isinstance(outputs, dict) else outputs
        fields = {"name": run.get("name"), "error": run.get("error"), "result": output}
        event = Event(None, results=traced(fields, inputs))
    elif trace and not run.get("parent_run_id"):
        event = outline(inputs, outputs, mapping)
    else:
        # They repeat what the model runs inside them say.
        yield Skipped("chain runs")
        return
    event = _placed(event, run, mapping)
    if not (event.has_turns or event.results or (event.conversation_id and trace and not is_call)):
        yield Skipped("model calls without content" if is_call else "chain runs")
    elif trace is None:
        yield event
    elif event.conversation_id is None and is_call and event.event_id:
        # The thread may be only on the root run. The first name is part of the key, so it must stay.
        yield replace(event, aliases=(own_name(event.key("")), f"trace-{trace}"))
    else:
        extent = event.extent if event.conversation_id else "call"
        yield replace(event, extent=extent, aliases=(f"trace-{trace}",))


def _placed(event: Event, data: Json, mapping: LogMapping) -> Event:
    if event.results and not event.has_turns:
        event = Event(None, results=event.results)
    # A run's own `session_id` is its LangSmith project.
    own = {"thread_id": data.get("thread_id")} if "run_type" in data else data
    places = (at(data, "config", "configurable"), at(data, "extra", "metadata"), data.get("metadata"), own)
    time = first(data, "end_time", "start_time", "created_at", "timestamp")
    event_id = read_name(at(data, "config", "configurable", "checkpoint_id") or data.get("id"), "id")
    event = replace(labelled(event, *places), metadata=_metadata(data))
    return replace(event, timestamp=mapping.read_time(time), event_id=event_id)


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
        message = {name: value for name, value in message_of(output).items() if value is not None}
        run = {**message, **{k: v for k, v in run.items() if v and k != "result"}}
    return tuple(
        replace(result, arguments=read_arguments(arguments), kind="trace")
        for result in result_in(run)
        if result.text is not None or result.error
    )
