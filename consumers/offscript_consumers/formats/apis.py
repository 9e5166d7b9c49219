"""Logs of model calls: an application's own, LiteLLM's, and Bedrock's."""

import re
from dataclasses import replace

from offscript_consumers.conversation import MODEL, TRACE_ID
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.calls import labelled, read_call
from offscript_consumers.formats.fields import Json, at, first, has_any, maybe_json, objects, read_name
from offscript_consumers.formats.found import Found, Skipped
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.formats.plain import last_time
from offscript_consumers.formats.replies import first_choice, is_repeated_later, responses_in
from offscript_consumers.formats.reprs import structured

_REPLIES = ("chat.completion", "chat.completion.chunk", "response")
_TIMES = ("timestamp", "time", "ts", "@timestamp", "created", "created_at", "createTime", "create_time")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NO_CHAT = Skipped("embedding calls and the like")


def is_api_call(data: Json) -> bool:
    """A request to OpenAI, Anthropic, Gemini or Bedrock, its response, or an object with both."""
    request, responses = _halves(data)
    return (
        any(r.get("object") in _REPLIES or "stop_reason" in r for r in responses)
        or any(at(first_choice(r), "content", "parts") for r in responses)
        or isinstance(structured(request.get("messages")), list)
        or (MODEL in request and has_any(request, "input", "contents"))
        or any(at(request, name, 0, "parts") for name in ("contents", "history"))
    )


def read_api_call(data: Json, mapping: LogMapping) -> list[Found]:
    request, responses = _halves(data)
    if "embedding" in str(request.get(MODEL)) or any(r.get("object") == "list" for r in responses):
        return [Skipped("embedding calls")]
    if len(responses) == 1 and is_repeated_later(responses[0]):
        return [Skipped("events that the end of their stream repeats")]
    event, response = read_call(request, responses, mapping), responses[0] if responses else {}
    # Bedrock and Vertex AI have other names for a request's metadata.
    given = first(request, "metadata", "requestMetadata", "labels") if request is not data else None
    places = (data.get("metadata"), given or request.get("requestMetadata"), response.get("metadata"))
    model = first(response, MODEL, "modelVersion", "model_version") or first(request, MODEL, "modelId")
    if (time := first({**response, **data}, *_TIMES)) is None:
        time = last_time(structured(request.get("messages")), mapping)
    metadata = read_metadata(*places, {TRACE_ID: data.get(TRACE_ID), MODEL: model})
    event = labelled(event, data, *places, request)
    event = replace(event, timestamp=mapping.read_time(time), metadata=metadata)
    is_chained = any(half.get("previous_response_id") for half in (request, response))
    if not (event.history or event.conversation_id or is_chained):
        raise Unreadable(Reason.MISSING_FIELD, "a call has neither messages nor a conversation id")
    # Messages without a model are a transcript, as in a fine-tuning file.
    if request is data and not responses and model is None and event.conversation_id is None:
        name = read_name(data.get("id"), "id")
        event = replace(event, conversation_id=name, extent="whole", turns=event.history, history=())
    return [event]


def _halves(data: Json) -> tuple[Json, list[Json]]:
    request, response = structured(data.get("request")), data.get("response")
    is_reply = data.get("object") in _REPLIES or has_any(data, "stop_reason", "choices", "candidates")
    responses = responses_in(data if response is None and is_reply else response)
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
    replies = [] if data.get("status") == "failure" else responses_in(data.get("response"))
    parameters = next(iter(objects([data.get("model_parameters")])), {})
    event = read_call({**parameters, "messages": messages}, replies, mapping)
    # A UUID may be generated for each call. As a mere alias, it leaves the call to be linked by its history.
    if (trace := read_name(data.get(TRACE_ID), TRACE_ID)) and _UUID.fullmatch(trace):
        event = replace(event, aliases=(trace, *event.aliases))
    elif trace:
        event = replace(event, conversation_id=trace)
    tags = dict(t.split(":", 1) for t in data.get("request_tags") or () if isinstance(t, str) and ":" in t)
    # The rest of LiteLLM's metadata is about its keys and budgets.
    given, agent = at(data, "metadata", "requester_metadata"), at(data, "metadata", "user_api_key_alias")
    event = labelled(event, data, given, tags, {"agent": agent})
    metadata = read_metadata(given, tags, {TRACE_ID: trace, MODEL: data.get(MODEL)})
    time = mapping.read_time(first(data, "endTime", "startTime"))
    return [replace(event, timestamp=time, metadata=metadata)]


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
    event = read_call(request, responses_in(at(output, "outputBodyJson")), mapping)
    if not (event.history or event.results):
        raise Unreadable(Reason.UNKNOWN_FORMAT, "the invocation's body has neither messages nor a prompt")
    places = [maybe_json(data.get("requestMetadata")), *map(request.get, ("requestMetadata", "metadata"))]
    event, time = labelled(event, *places, data), mapping.read_time(data.get("timestamp"))
    event_id = read_name(data.get("requestId"), "requestId") or event.event_id
    metadata = read_metadata(*places, {MODEL: data.get("modelId")})
    return [replace(event, timestamp=time, event_id=event_id, metadata=metadata)]
