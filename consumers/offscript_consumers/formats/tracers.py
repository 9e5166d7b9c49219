"""Exports of tracing platforms: LangSmith's runs with LangGraph's states, and Langfuse's traces."""

from collections.abc import Iterator
from dataclasses import replace

from offscript_consumers.conversation import MODEL, TRACE_ID
from offscript_consumers.events import Event
from offscript_consumers.formats import calls
from offscript_consumers.formats.fields import (
    Json,
    at,
    first,
    has_any,
    maybe_json,
    objects,
    read_name,
    respelled,
)
from offscript_consumers.formats.found import Found, Skipped, guarded
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.messages import messages_in
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.formats.unknown import not_understood

# The libraries' bookkeeping in metadata. In a graph's state it also holds copies of the messages.
_LANGCHAIN_KEYS = ("ls_", "lc_", "langgraph_", "checkpoint_", "writes.", "parents.", "__")
_LANGFUSE_KEYS = ("resourceAttributes.", "scope.", "attributes.", "ls_", "langgraph_", "checkpoint_")
_OBSERVATIONS = {"GENERATION", "TOOL", "SPAN", "EVENT", "AGENT", "CHAIN", "RETRIEVER", "EVALUATOR"}
_OBSERVATIONS |= {"EMBEDDING", "GUARDRAIL"}
_TRACE_FIELDS = ("projectId", "project_id", "htmlPath", "html_path", "bookmarked", "release")
_NO_CONTENT = Skipped("model calls without content")
_NO_CALL = Skipped("observations that are no model calls")


def is_langchain(data: Json) -> bool:
    """A traced run, a graph's state, or a list of messages that have a type and no role."""
    opening = at(data, "messages", 0)
    is_typed = isinstance(opening, dict) and "type" in opening and opening.get("role") is None
    return (
        "run_type" in data
        or isinstance(at(data, "values", "messages"), list)
        or ("values" in data and at(data, "config", "configurable") is not None)
        or (is_typed and "response" not in data)
    )


def read_langchain(data: Json, mapping: LogMapping) -> Iterator[Found]:
    if "run_type" in data:
        yield from _runs(data, mapping)
        return
    event = calls.call_event(messages_in(at(data, "values", "messages") or data.get("messages")), [], mapping)
    if event.has_turns or event.results:
        yield _with_langchain_labels(event, data, mapping)
    else:
        yield Skipped("graph states without messages")


def _runs(run: Json, mapping: LogMapping) -> Iterator[Found]:
    # Bulk exports have these fields as strings.
    parsed = {name: maybe_json(run.get(name)) for name in ("inputs", "outputs", "extra")}
    yield from guarded(_run({**run, **parsed}, mapping))
    for child in objects(run.get("child_runs")):
        yield from _runs(child, mapping)


def _run(run: Json, mapping: LogMapping) -> Iterator[Found]:
    inputs, outputs, trace = run["inputs"], run["outputs"], read_name(run.get(TRACE_ID), TRACE_ID)
    if is_call := run.get("run_type") in ("chat_model", "llm"):
        # Nested lists are a batch, of which only the first is read.
        if isinstance(batch := at(inputs, "messages", 0), list) and not isinstance(at(batch, 0), str):
            inputs = {"messages": batch}
        event = calls.traced_call(inputs, outputs, mapping)
    elif run.get("run_type") == "tool":
        output = outputs.get("output", outputs or None) if isinstance(outputs, dict) else outputs
        fields = {"name": run.get("name"), "error": run.get("error"), "result": output}
        event = Event(None, results=calls.traced_results(fields, inputs))
    elif trace and not run.get("parent_run_id"):
        event = calls.traced_outline(inputs, outputs, mapping)
    else:
        # A chain repeats what the model runs inside it say.
        yield Skipped("chain runs")
        return
    event = _with_langchain_labels(event, run, mapping)
    if not (event.has_turns or event.results or (event.conversation_id and trace and not is_call)):
        yield _NO_CONTENT if is_call else Skipped("chain runs")
    elif trace is None:
        yield event
    elif event.conversation_id is None and is_call and event.event_id:
        # The thread may be only on the root run. Stored keys include the generated name, so it stays first.
        yield replace(event, aliases=(calls.generated_name(event.key("")), f"trace-{trace}"))
    else:
        extent = event.extent if event.conversation_id else "call"
        yield replace(event, extent=extent, aliases=(f"trace-{trace}",))


def _with_langchain_labels(event: Event, data: Json, mapping: LogMapping) -> Event:
    if event.results and not event.has_turns:
        event = Event(None, results=event.results)
    config = at(data, "config", "configurable")
    in_run, given = at(data, "extra", "metadata"), data.get("metadata")
    # A run's `session_id` is its LangSmith project.
    outer = {"thread_id": data.get("thread_id")} if "run_type" in data else data
    event_id = read_name(at(config, "checkpoint_id") or data.get("id"), "id")
    event = calls.labelled(event, config, in_run, given, outer)
    if "values" in data and isinstance(given, dict):
        given = {key: value for key, value in given.items() if key not in ("source", "step")}
    model = at(in_run, "ls_model_name") or at(data, "extra", "invocation_params", MODEL)
    known = {TRACE_ID: data.get(TRACE_ID), MODEL: model}
    metadata = read_metadata(in_run, given, known, without=_LANGCHAIN_KEYS)
    time = mapping.read_time(first(data, "end_time", "start_time", "created_at", "timestamp"))
    return replace(event, timestamp=time, event_id=event_id, metadata=metadata)


def is_langfuse(data: Json) -> bool:
    """A session, a trace or an observation: from the API, a download or a scheduled export."""
    inner = at(data, "traces", 0) or data.get("trace")
    return _is_observation(data) or _is_trace(data) or (isinstance(inner, dict) and _is_trace(inner))


def _is_observation(data: Json) -> bool:
    is_typed = str(data.get("type")) in _OBSERVATIONS
    return is_typed and has_any(data, "traceId", TRACE_ID) and "role" not in data


def _is_trace(data: Json) -> bool:
    if not {"id", "timestamp"} <= data.keys() or has_any(data, "role", "text", MODEL):
        return False
    is_marked = has_any(data, *_TRACE_FIELDS) or ("name" in data and has_any(data, "sessionId", "session_id"))
    return "observations" in data or (is_marked and {"input", "output"} <= data.keys())


def read_langfuse(data: Json, mapping: LogMapping) -> Iterator[Found]:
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
        event = calls.traced_outline(trace.get("input"), trace.get("output"), mapping)
        if not (event.has_turns or nested) and trace.get("input"):
            not_understood("trace.input")
        yield _with_langfuse_labels(event, trace, trace, mapping) or Skipped("traces without messages")


def _observation(item: Json, trace: Json, mapping: LogMapping) -> Iterator[Found]:
    kind, given, output = str(item.get("type")).upper(), item.get("input"), item.get("output")
    failed = item.get("level") == "ERROR"
    if kind == "GENERATION":
        if isinstance(messages := maybe_json(given), list):
            given = [message for message in messages if not _is_tool_definition(message)]
        event = calls.traced_call(given, None if failed else output, mapping)
        if not (event.has_turns or event.results):
            yield _NO_CONTENT
            return
    elif kind == "TOOL":
        result = item.get("status_message") if failed and output is None else output
        run = {"name": item.get("name"), "result": result, "is_error": failed}
        results = calls.traced_results(run, at(maybe_json(given), "kwargs") or given)
        event = Event(None, extent="call", results=results)
    elif not item.get("parent_observation_id"):
        event = calls.traced_outline(given, output, mapping)
    else:
        yield _NO_CALL
        return
    yield _with_langfuse_labels(event, item, trace, mapping) or _NO_CALL


def _is_tool_definition(message: object) -> bool:
    """Langfuse's LangChain handler appends the tools' definitions to the history, as if they were results."""
    has_object = isinstance(at(message, "content"), dict)
    return has_object and at(message, "role") == "tool" and not at(message, "tool_call_id")


def _with_langfuse_labels(event: Event, item: Json, trace: Json, mapping: LogMapping) -> Event | None:
    """An observation may be exported apart from its trace, so the trace's id links it to the session."""
    trace_id = read_name(item.get(TRACE_ID) or trace.get("id"), "the trace's id")
    places = [maybe_json(place.get("metadata")) for place in (item, trace)]
    session = {"session_id": item.get("session_id") or trace.get("session_id")}
    version = {"agent_version": first(trace or item, "version", "release")}
    event = calls.labelled(event, session, *places, version)
    if not (event.has_turns or event.results or event.conversation_id):
        return None
    model = first(item, MODEL, "provided_model_name")
    known = {TRACE_ID: trace_id, MODEL: model, "environment": item.get("environment")}
    return replace(
        event,
        aliases=(f"trace-{trace_id}",) if trace_id else (),
        event_id=read_name(item.get("id"), "id"),
        timestamp=mapping.read_time(first(item, "end_time", "start_time", "timestamp")),
        metadata=read_metadata(known, *places, without=_LANGFUSE_KEYS),
    )
