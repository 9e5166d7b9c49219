"""Langfuse's sessions, traces and observations: from its API, its downloads and its scheduled exports."""

from collections.abc import Iterator
from dataclasses import replace

from offscript_consumers.conversation import MODEL, TRACE_ID
from offscript_consumers.events import Event
from offscript_consumers.formats.calls import labelled
from offscript_consumers.formats.fields import Json, at, first, guarded, maybe_json, objects, read_name
from offscript_consumers.formats.interface import Found, Skipped
from offscript_consumers.formats.langchain import traced
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.formats.plain import respelled
from offscript_consumers.formats.traces import model_call, outline
from offscript_consumers.formats.unknown import not_understood

NAME = "Langfuse"
_TYPES = ("GENERATION", "TOOL", "SPAN", "EVENT", "AGENT", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING")
_OF_A_TRACE = {"projectId", "project_id", "htmlPath", "html_path", "bookmarked", "observations", "release"}
# The SDK's own bookkeeping.
_OWN_KEYS = ("resourceAttributes.", "scope.", "attributes.", "ls_", "langgraph_", "checkpoint_")


def recognises(data: Json) -> bool:
    inner = at(data, "traces", 0) or data.get("trace")
    return _is_observation(data) or _is_trace(data) or (isinstance(inner, dict) and _is_trace(inner))


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    if _is_observation(data):
        yield from _observation(respelled(data), {}, mapping)
        return
    for given in objects(data.get("traces")) or objects([data.get("trace")]) or [data]:
        # In a session's download, `id` is the session's.
        trace = {"session_id": data.get("id") if "traces" in data else None, **respelled(given)}
        # A list of traces has only their observations' ids.
        nested = objects(maybe_json(trace.get("observations"))) or objects(data.get("observations"))
        for observation in nested:
            yield from guarded(_observation(respelled(observation), trace, mapping))
        event = outline(trace.get("input"), trace.get("output"), mapping)
        if not (event.has_turns or nested) and trace.get("input"):
            not_understood("trace.input")
        yield _placed(event, trace, trace, mapping) or Skipped("traces without messages")


def _is_observation(data: Json) -> bool:
    has_trace = "traceId" in data or "trace_id" in data
    return has_trace and data.get("type") in (*_TYPES, "GUARDRAIL") and "role" not in data


def _is_trace(data: Json) -> bool:
    if not {"id", "timestamp"} <= data.keys() or data.keys() & {"role", "text", MODEL}:
        return False
    has_session = "name" in data and ("sessionId" in data or "session_id" in data)
    return "observations" in data or ({"input", "output"} <= data.keys() and (has_session or _marked(data)))


def _marked(data: Json) -> bool:
    return not _OF_A_TRACE.isdisjoint(data)


def _observation(own: Json, trace: Json, mapping: LogMapping) -> Iterator[Found]:
    kind, given, output = str(own.get("type")).upper(), own.get("input"), own.get("output")
    failed = own.get("level") == "ERROR"
    if kind == "GENERATION":
        event = model_call(_without_tools(given), None if failed else output, mapping)
        if not (event.has_turns or event.results):
            yield Skipped("model calls without content")
            return
    elif kind == "TOOL":
        said = own.get("status_message") if failed and output is None else output
        arguments = at(maybe_json(given), "kwargs") or given
        run = {"name": own.get("name"), "result": said, "is_error": failed}
        event = Event(None, extent="call", results=traced(run, arguments))
    elif not own.get("parent_observation_id"):
        event = outline(given, output, mapping)
    else:
        yield Skipped("observations that are no model calls")
        return
    yield _placed(event, own, trace, mapping) or Skipped("observations that are no model calls")


def _without_tools(given: object) -> object:
    """The LangChain handler appends the tools' definitions to the history, as if they were results."""
    messages = maybe_json(given)
    if not isinstance(messages, list):
        return given
    return [m for m in messages if at(m, "role") != "tool" or at(m, "tool_call_id") or not _is_object(m)]


def _is_object(message: Json) -> bool:
    return isinstance(message.get("content"), dict)


def _placed(event: Event, own: Json, trace: Json, mapping: LogMapping) -> Event | None:
    """An observation may be exported apart from its trace, which alone has the session."""
    trace_id = read_name(own.get(TRACE_ID) or trace.get("id"), "the trace's id")
    metadata = [maybe_json(place.get("metadata")) for place in (own, trace)]
    named = {
        "session_id": own.get("session_id") or trace.get("session_id"),
        "agent_version": first(trace or own, "version", "release"),
    }
    event = labelled(event, {"session_id": named["session_id"]}, *metadata, named)
    if not (event.has_turns or event.results or event.conversation_id):
        return None
    known = {TRACE_ID: trace_id, MODEL: first(own, MODEL, "provided_model_name")}
    return replace(
        event,
        aliases=(f"trace-{trace_id}",) if trace_id else (),
        event_id=read_name(own.get("id"), "id"),
        timestamp=mapping.read_time(first(own, "end_time", "start_time", "timestamp")),
        metadata=read_metadata(known, {"environment": own.get("environment")}, *metadata, without=_OWN_KEYS),
    )
