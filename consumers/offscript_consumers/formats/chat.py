"""OpenAI Chat Completions and Responses, and Anthropic Messages: bare, or in a wrapper."""

from collections.abc import Iterator
from dataclasses import replace

from offscript_consumers.conversation import MODEL, TRACE_ID, Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats.calls import call_event, labelled
from offscript_consumers.formats.details import call_in
from offscript_consumers.formats.fields import Json, at, first, objects, read_name, storable
from offscript_consumers.formats.interface import Found, Skipped
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.messages import listed_calls, maybe_json
from offscript_consumers.formats.metadata import read_metadata

NAME = "model API"
_REPLIES = ("chat.completion", "chat.completion.chunk", "response")


def recognises(data: Json) -> bool:
    request, response = _halves(data)
    is_reply = any(r.get("object") in _REPLIES or "stop_reason" in r for r in response)
    return (
        is_reply or isinstance(request.get("messages"), list) or ("input" in request and "model" in request)
    )


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    request, responses = _halves(data)
    if "embedding" in str(request.get("model")) or any(r.get("object") == "list" for r in responses):
        yield Skipped("embedding calls")
        return
    event = read_call(request, responses, mapping)
    response = responses[0] if responses else {}
    places = (data, data.get("metadata"), request.get("metadata"), response.get("metadata"), request)
    time = first({**response, **data}, "timestamp", "time", "ts", "@timestamp", "created", "created_at")
    named = {TRACE_ID: data.get(TRACE_ID), MODEL: response.get(MODEL) or request.get(MODEL)}
    metadata = read_metadata(*(half.get("metadata") for half in (data, request, response)), named)
    event = replace(labelled(event, *places), timestamp=mapping.read_time(time), metadata=metadata)
    is_chained = any(half.get("previous_response_id") for half in (request, response))
    if not (event.history or event.conversation_id or is_chained):
        raise Unreadable(Reason.MISSING_FIELD, "a call has neither messages nor a conversation id")
    # Without a model this is no request: it is a transcript, as in a fine-tuning file.
    if request is data and not responses and "model" not in data and event.conversation_id is None:
        name = read_name(data.get("id"), "id")
        event = replace(event, conversation_id=name, extent="whole", turns=event.history, history=())
    yield event


def read_call(request: Json, responses: list[Json], mapping: LogMapping) -> Event:
    """`responses` has one reply, the chunks of a streamed one, or nothing if the call failed."""
    given = first(request, "messages", "input")
    history = [{"role": "user", "content": given}] if isinstance(given, str) else objects(given)
    response = responses[0] if responses else {}
    is_streamed = response.get("object") == "chat.completion.chunk"
    instructions = first(request, "system", "instructions")
    event = call_event(history, [] if is_streamed else _reply(response), mapping, instructions=instructions)
    reply_id = read_name(response.get("id"), "the response's id")
    if is_streamed:
        return replace(event, turns=tuple(_fragments(responses)), part_of=reply_id or "")
    conversation = request.get("conversation") or response.get("conversation")
    earlier = read_name(request.get("previous_response_id") or response.get("previous_response_id"), "an id")
    chain = (reply_id if response.get("object") == "response" else None, earlier)
    return replace(
        event,
        conversation_id=read_name(at(conversation, "id") or conversation, "conversation"),
        event_id=reply_id,
        aliases=tuple(name for name in chain if name is not None),
    )


def _halves(data: Json) -> tuple[Json, list[Json]]:
    request, response = maybe_json(data.get("request")), maybe_json(data.get("response"))
    if response is None and (data.get("object") in _REPLIES or data.keys() & {"stop_reason", "choices"}):
        response = data
    elif isinstance(response, str):
        response = {"role": "assistant", "content": response}
    return request if isinstance(request, dict) else data, objects(
        response if isinstance(response, list) else [response]
    )


def _reply(response: Json) -> list[Json]:
    if "choices" in response:
        return objects([_first_choice(response).get("message")])
    if "output" in response:
        return objects(response["output"])
    return [{"content": response["content"]}] if "content" in response else []


def _first_choice(response: Json) -> Json:
    """The others are alternatives that the user never saw."""
    return next((choice for choice in objects(response.get("choices")) if not choice.get("index")), {})


def _fragments(chunks: list[Json]) -> Iterator[Turn]:
    # Texts, and calls with the pieces of their arguments.
    found: list[str | tuple[Json, list[str]]] = []
    pieces: dict[object, list[str]] = {}
    for chunk in chunks:
        delta = _first_choice(chunk).get("delta") or {}
        # Unlike a turn, a fragment may be only a space.
        if isinstance(text := first(delta, "content", "refusal"), str):
            found.append(text)
        for part in objects(delta.get("tool_calls")) or objects([delta.get("function_call")]):
            for call in listed_calls({"tool_calls": [part]}):
                pieces[part.get("index")] = []
                found.append((call, pieces[part.get("index")]))
            if isinstance(piece := at(part, "function", "arguments") or part.get("arguments"), str):
                pieces.get(part.get("index"), []).append(piece)
    for item in found:
        if isinstance(item, str):
            yield Turn("agent", storable(item))
        else:
            # Where each chunk is a record, this is only their start, and the next history has them whole.
            arguments = maybe_json("".join(item[1]))
            whole = None if isinstance(arguments, str) else arguments
            yield from call_in({**item[0], "arguments": whole}, item[0]["name"])
