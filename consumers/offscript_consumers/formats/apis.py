"""Logs of model calls: an application's own, LiteLLM's and Bedrock's, and LangSmith's and Langfuse's."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from offscript_consumers.conversation import MODEL, TRACE_ID
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats import calls, streams
from offscript_consumers.formats.fields import Json, at, first, has_any, maybe_json, objects, respelled
from offscript_consumers.formats.found import Found, Inner, Skipped, guarded, not_understood
from offscript_consumers.formats.mapping import LogMapping, look_up
from offscript_consumers.formats.messages import messages_in
from offscript_consumers.formats.plain import last_time
from offscript_consumers.formats.values import read_metadata, read_name, structured

_REPLIES = ("chat.completion", "chat.completion.chunk", "response")
_TIMES = ("timestamp", "time", "ts", "@timestamp", "created", "created_at", "createTime", "create_time")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NO_CHAT = Skipped("embedding calls and the like")

# The libraries' bookkeeping in metadata. In a graph's state it also holds copies of the messages.
_LANGCHAIN_KEYS = ("ls_", "lc_", "langgraph_", "checkpoint_", "writes.", "parents.", "__")
_LANGFUSE_KEYS = ("resourceAttributes.", "scope.", "attributes.", "ls_", "langgraph_", "checkpoint_")
_OBSERVATIONS = {"GENERATION", "TOOL", "SPAN", "EVENT", "AGENT", "CHAIN", "RETRIEVER", "EVALUATOR"}
_OBSERVATIONS |= {"EMBEDDING", "GUARDRAIL"}
_TRACE_FIELDS = ("projectId", "project_id", "htmlPath", "html_path", "bookmarked", "release")
# Where LangGraph, AutoGen and Microsoft Agent Framework save a history.
_STATES = (
    "values.messages || llm_context.messages || (agent_states.*.message_thread | [0])"
    " || chat_message_store_state.messages || (state.*.messages | [0]) || messages"
)
_NO_CONTENT = Skipped("model calls without content")
_NO_CALL = Skipped("observations that are no model calls")


def is_api_call(data: Json) -> bool:
    """A request to OpenAI, Anthropic, Gemini or Bedrock, its response, or an object with both."""
    request, responses = _request_and_responses(data)
    return (
        any(r.get("object") in _REPLIES or "stop_reason" in r for r in responses)
        or any(at(streams.first_choice(r), "content", "parts") for r in responses)
        or isinstance(structured(request.get("messages")), list)
        or (MODEL in request and has_any(request, "input", "contents"))
        or any(at(request, name, 0, "parts") for name in ("contents", "history"))
    )


def read_api_call(data: Json, mapping: LogMapping) -> list[Found]:
    request, responses = _request_and_responses(data)
    if "embedding" in str(request.get(MODEL)) or any(r.get("object") == "list" for r in responses):
        return [Skipped("embedding calls")]
    kind = responses[0]["type"] if len(responses) == 1 and streams.is_responses_event(responses[0]) else None
    if kind and kind not in streams.LAST_EVENTS:
        return [Skipped("events that the end of their stream repeats")]
    event, response = calls.read_call(request, responses, mapping), responses[0] if responses else {}
    # Bedrock and Vertex AI have other names for a request's metadata.
    given = first(request, "metadata", "requestMetadata", "labels") if request is not data else None
    places = (data.get("metadata"), given or request.get("requestMetadata"), response.get("metadata"))
    model = first(response, MODEL, "modelVersion", "model_version") or first(request, MODEL, "modelId")
    if (time := first({**response, **data}, *_TIMES)) is None:
        time = last_time(structured(request.get("messages")), mapping)
    metadata = read_metadata(*places, {TRACE_ID: data.get(TRACE_ID), MODEL: model})
    event = calls.labelled(
        event, data, *places, request, timestamp=mapping.read_time(time), metadata=metadata
    )
    is_chained = any(half.get("previous_response_id") for half in (request, response))
    if not (event.history or event.conversation_id or is_chained):
        raise Unreadable(Reason.MISSING_FIELD, "a call has neither messages nor a conversation id")
    # Messages without a model are a transcript, as in a fine-tuning file.
    if request is data and not responses and model is None and event.conversation_id is None:
        name = read_name(data.get("id"), "id")
        event = replace(event, conversation_id=name, extent="whole", turns=event.history, history=())
    return [event]


def _request_and_responses(data: Json) -> tuple[Json, list[Json]]:
    request, response = structured(data.get("request")), data.get("response")
    is_reply = data.get("object") in _REPLIES or has_any(data, "stop_reason", "choices", "candidates")
    responses = calls.responses_in(data if response is None and is_reply else response)
    return request if isinstance(request, dict) else data, responses


def is_litellm(data: Json) -> bool:
    """LiteLLM's StandardLoggingPayload."""
    return "call_type" in data and "startTime" in data


def read_litellm(data: Json, mapping: LogMapping) -> list[Found]:
    if not re.search("completion|responses|messages", str(data["call_type"])):
        return [_NO_CHAT]
    messages, response = structured(data.get("messages")), structured(data.get("response"))
    if any(isinstance(half, str) and half.lstrip().startswith(("[", "{")) for half in (messages, response)):
        raise Unreadable(Reason.NO_CONTENT, "LiteLLM cut the messages off: turn its truncation of logs off")
    replies = [] if data.get("status") == "failure" else calls.responses_in(data.get("response"))
    parameters = next(iter(objects([data.get("model_parameters")])), {})
    event = calls.read_call({**parameters, "messages": messages}, replies, mapping)
    # A UUID may be generated for each call. As a mere alias, it leaves the call to be linked by its history.
    if (trace := read_name(data.get(TRACE_ID), TRACE_ID)) and _UUID.fullmatch(trace):
        event = replace(event, aliases=(trace, *event.aliases))
    elif trace:
        event = replace(event, conversation_id=trace)
    tags = dict(t.split(":", 1) for t in data.get("request_tags") or () if isinstance(t, str) and ":" in t)
    # The rest of LiteLLM's metadata is about its keys and budgets.
    given, agent = at(data, "metadata", "requester_metadata"), at(data, "metadata", "user_api_key_alias")
    metadata = read_metadata(given, tags, {TRACE_ID: trace, MODEL: data.get(MODEL)})
    time = mapping.read_time(first(data, "endTime", "startTime"))
    return [calls.labelled(event, data, given, tags, {"agent": agent}, timestamp=time, metadata=metadata)]


def is_bedrock(data: Json) -> bool:
    """Bedrock's invocation log of Converse or InvokeModel, streamed or not."""
    return data.get("schemaType") == "ModelInvocationLog" or at(data, "input", "inputBodyJson") is not None


def read_bedrock(data: Json, mapping: LogMapping) -> list[Found]:
    given, output = maybe_json(data.get("input")), maybe_json(data.get("output"))
    request = maybe_json(at(given, "inputBodyJson"))
    if "embed" in str(data.get("modelId")) or at(request, "taskType") or at(request, "text_prompts"):
        return [_NO_CHAT]
    if at(given, "inputBodyS3Path") or at(output, "outputBodyS3Path"):
        raise Unreadable(Reason.NO_CONTENT, "Bedrock put a large body in S3: log such calls yourself")
    if not isinstance(request, dict):
        if data.get("errorCode"):
            return [Skipped("failed calls")]
        raise Unreadable(Reason.NO_CONTENT, "the invocation has no body: turn on Bedrock's logging of text")
    event = calls.read_call(request, calls.responses_in(at(output, "outputBodyJson")), mapping)
    if not (event.history or event.results):
        raise Unreadable(Reason.UNKNOWN_FORMAT, "the invocation's body has neither messages nor a prompt")
    places = [maybe_json(data.get("requestMetadata")), *map(request.get, ("requestMetadata", "metadata"))]
    time = mapping.read_time(data.get("timestamp"))
    event_id = read_name(data.get("requestId"), "requestId") or event.event_id
    metadata = read_metadata(*places, {MODEL: data.get("modelId")})
    return [calls.labelled(event, *places, data, timestamp=time, event_id=event_id, metadata=metadata)]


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


def is_state(data: Json) -> bool:
    """What AutoGen, Microsoft Agent Framework or LlamaIndex saves of a run, an agent or a team."""
    is_saved = has_any(data, "llm_context", "agent_states", "chat_message_store_state", "service_session_id")
    is_run = "models_usage" in (at(objects(data.get("messages")), 0) or {})
    return is_run or (is_saved and "type" in data) or data.get("class_name") == "SimpleChatStore"


def read_state(data: Json, mapping: LogMapping) -> Iterable[Found]:
    if "run_type" in data:
        return _runs(data, mapping)
    if data.get("class_name") == "SimpleChatStore":
        return (Inner({"conversation_id": key, "messages": said}) for key, said in data["store"].items())
    event = calls.call_event(messages_in(look_up(data, _STATES)), [], mapping)
    if not (event.has_turns or event.results):
        return [Skipped("graph states without messages")]
    return [_with_langchain_labels(event, data, mapping)]


def _runs(run: Json, mapping: LogMapping) -> Iterator[Found]:
    # Bulk exports have these fields as strings.
    parsed = {name: maybe_json(run.get(name)) for name in ("inputs", "outputs", "extra")}
    yield from guarded(_run, {**run, **parsed}, mapping)
    for child in objects(run.get("child_runs")):
        yield from _runs(child, mapping)


def _run(run: Json, mapping: LogMapping) -> Found:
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
        return Skipped("chain runs")
    event = _with_langchain_labels(event, run, mapping)
    if not (event.has_turns or event.results or (event.conversation_id and trace and not is_call)):
        return _NO_CONTENT if is_call else Skipped("chain runs")
    if trace is None:
        return event
    if event.conversation_id is None and is_call and event.event_id:
        # The thread may be only on the root run. Stored keys include the generated name, so it stays first.
        return replace(event, aliases=(calls.generated_name(event.key("")), f"trace-{trace}"))
    extent = event.extent if event.conversation_id else "call"
    return replace(event, extent=extent, aliases=(f"trace-{trace}",))


def _with_langchain_labels(event: Event, data: Json, mapping: LogMapping) -> Event:
    if event.results and not event.has_turns:
        event = Event(None, results=event.results)
    config = at(data, "config", "configurable")
    in_run, given = at(data, "extra", "metadata"), data.get("metadata")
    # A run's `session_id` is its LangSmith project.
    outer = {"thread_id": data.get("thread_id")} if "run_type" in data else data
    event_id = read_name(at(config, "checkpoint_id") or data.get("id"), "id")
    places = (config, in_run, given, outer)
    if "values" in data and isinstance(given, dict):
        given = {key: value for key, value in given.items() if key not in ("source", "step")}
    model = at(in_run, "ls_model_name") or at(data, "extra", "invocation_params", MODEL)
    known = {TRACE_ID: data.get(TRACE_ID), MODEL: model}
    metadata = read_metadata(in_run, given, known, without=_LANGCHAIN_KEYS)
    time = mapping.read_time(first(data, "end_time", "start_time", "created_at", "timestamp"))
    return calls.labelled(event, *places, timestamp=time, event_id=event_id, metadata=metadata)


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
        yield _observation(respelled(data), {}, mapping)
        return
    for given in objects(data.get("traces")) or objects([data.get("trace")]) or [data]:
        # In a session's download, `id` is the session's.
        trace = {"session_id": data.get("id") if "traces" in data else None, **respelled(given)}
        # A list of traces has only their observations' ids.
        nested = objects(maybe_json(trace.get("observations"))) or objects(data.get("observations"))
        for observation in nested:
            yield from guarded(_observation, respelled(observation), trace, mapping)
        event = calls.traced_outline(trace.get("input"), trace.get("output"), mapping)
        if not (event.has_turns or nested) and trace.get("input"):
            not_understood("trace.input")
        yield _with_langfuse_labels(event, trace, trace, mapping) or Skipped("traces without messages")


def _observation(item: Json, trace: Json, mapping: LogMapping) -> Found:
    kind, given, output = str(item.get("type")).upper(), item.get("input"), item.get("output")
    failed = item.get("level") == "ERROR"
    if kind == "GENERATION":
        if isinstance(messages := maybe_json(given), list):
            # Langfuse's LangChain handler appends the tools' definitions, as if they were results.
            idless = (m for m in messages if at(m, "role") == "tool" and not at(m, "tool_call_id"))
            definitions = {id(message) for message in idless if isinstance(at(message, "content"), dict)}
            given = [message for message in messages if id(message) not in definitions]
        event = calls.traced_call(given, None if failed else output, mapping)
        if not (event.has_turns or event.results):
            return _NO_CONTENT
    elif kind == "TOOL":
        result = item.get("status_message") if failed and output is None else output
        run = {"name": item.get("name"), "result": result, "is_error": failed}
        results = calls.traced_results(run, at(maybe_json(given), "kwargs") or given)
        event = Event(None, extent="call", results=results)
    elif not item.get("parent_observation_id"):
        event = calls.traced_outline(given, output, mapping)
    else:
        return _NO_CALL
    return _with_langfuse_labels(event, item, trace, mapping) or _NO_CALL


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
    aliases, event_id = (f"trace-{trace_id}",) if trace_id else (), read_name(item.get("id"), "id")
    time = mapping.read_time(first(item, "end_time", "start_time", "timestamp"))
    metadata = read_metadata(known, *places, without=_LANGFUSE_KEYS)
    return replace(event, aliases=aliases, event_id=event_id, timestamp=time, metadata=metadata)
