"""A call of OpenAI's, Anthropic's, Gemini's or Bedrock's API: bare, or in a wrapper."""

from collections.abc import Iterator
from dataclasses import replace

from offscript_consumers.conversation import MODEL, TRACE_ID, Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event, digest
from offscript_consumers.formats.calls import call_event, labelled
from offscript_consumers.formats.fields import Json, at, first, read_name, storable
from offscript_consumers.formats.histories import messages_in, prompt_messages
from offscript_consumers.formats.interface import Found, Skipped
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.messages import read_messages, structured
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.formats.plain import last_time
from offscript_consumers.formats.replies import reply_in, responses_in
from offscript_consumers.formats.streams import first_choice, is_chunk, is_unfinished, joined
from offscript_consumers.masking import mask

NAME = "model API"
_REPLIES = ("chat.completion", "chat.completion.chunk", "response")
_PROMPTS = ("system", "instructions", "systemInstruction", "system_instruction", "preamble")


def recognises(data: Json) -> bool:
    request, response = _halves(data)
    is_reply = any(
        r.get("object") in _REPLIES or "stop_reason" in r or at(first_choice(r), "content", "parts")
        for r in response
    )
    return (
        is_reply
        or isinstance(structured(request.get("messages")), list)
        or (MODEL in request and ("input" in request or "contents" in request))
        or any(at(request, name, 0, "parts") for name in ("contents", "history"))
    )


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    request, responses = _halves(data)
    if "embedding" in str(request.get(MODEL)) or any(r.get("object") == "list" for r in responses):
        yield Skipped("embedding calls")
        return
    if len(responses) == 1 and is_unfinished(responses[0]):
        yield Skipped("events that the end of their stream repeats")
        return
    event = read_call(request, responses, mapping)
    response = responses[0] if responses else {}
    # Bedrock and Vertex AI have their own names for it.
    given = first(request, "metadata", "requestMetadata", "labels") if request is not data else None
    own = (data.get("metadata"), given or request.get("requestMetadata"), response.get("metadata"))
    times = ("timestamp", "time", "ts", "@timestamp", "created", "created_at", "createTime", "create_time")
    model = first(response, MODEL, "modelVersion", "model_version") or first(request, MODEL, "modelId")
    if (time := first({**response, **data}, *times)) is None:
        time = last_time(structured(request.get("messages")), mapping)
    event = replace(
        labelled(event, data, *own, request),
        timestamp=mapping.read_time(time),
        metadata=read_metadata(*own, {TRACE_ID: data.get(TRACE_ID), MODEL: model}),
    )
    is_chained = any(half.get("previous_response_id") for half in (request, response))
    if not (event.history or event.conversation_id or is_chained):
        raise Unreadable(Reason.MISSING_FIELD, "a call has neither messages nor a conversation id")
    # Without a model this is no request: it is a transcript, as in a fine-tuning file.
    if request is data and not responses and model is None and event.conversation_id is None:
        name = read_name(data.get("id"), "id")
        event = replace(event, conversation_id=name, extent="whole", turns=event.history, history=())
    yield event


def read_call(request: Json, responses: list[Json], mapping: LogMapping) -> Event:
    """`responses` has one reply, the chunks of a streamed one, or nothing if the call failed."""
    config = structured(request.get("config"))
    instructions = first({**config, **request} if isinstance(config, dict) else request, *_PROMPTS)
    instructions = at(instructions, "parts") or instructions
    is_fragment = _is_fragment(responses)
    reply = [] if is_fragment else reply_in(responses)
    event = call_event(_history(request), reply, mapping, instructions=instructions)
    response = next((r for r in responses if r.get("id")), responses[0] if responses else {})
    reply_id = read_name(first(response, "id", "responseId", "response_id"), "the response's id")
    if is_fragment:
        stream = reply_id or ("" if "choices" in response else _name_of_request(event))
        return replace(event, turns=tuple(_fragments(responses, mapping)), part_of=stream)
    conversation = request.get("conversation") or response.get("conversation")
    earlier = read_name(request.get("previous_response_id") or response.get("previous_response_id"), "an id")
    chain = (reply_id if response.get("object") == "response" else None, earlier)
    return replace(
        event,
        conversation_id=read_name(at(conversation, "id") or conversation, "conversation"),
        event_id=reply_id,
        aliases=tuple(name for name in chain if name is not None),
    )


def _history(request: Json) -> list[Json]:
    if (contents := structured(request.get("contents"))) is not None:
        # Gemini's SDKs take a bare text or part in place of a user's message.
        items = [structured(item) for item in (contents if isinstance(contents, list) else [contents])]
        return messages_in([i if at(i, "parts") is not None else {"parts": [i]} for i in items])
    if (given := first(request, "messages", "input", "history")) is not None:
        return messages_in(given)
    prompt = first(request, "prompt", "prompts", "inputText")
    # Several prompts are a batch, and `generations` are read for the first.
    if isinstance(text := at(prompt, 0) or prompt, str):
        return prompt_messages(text)
    return messages_in(prompt) if isinstance(prompt, list) else []


def _is_fragment(responses: list[Json]) -> bool:
    """Whether other records may hold more of this reply."""
    if len(responses) != 1:
        return any(chunk.get("object") == "chat.completion.chunk" for chunk in responses)
    (chunk,) = responses
    # Gemini's chunks look like replies, and only the last says why it finished.
    if "candidates" in chunk and first(chunk, "responseId", "response_id"):
        return first(first_choice(chunk), "finishReason", "finish_reason") is None
    return is_chunk(chunk)


def _name_of_request(call: Event) -> str:
    """Anthropic's and Bedrock's chunks do not name their reply. This is stored, so it is masked."""
    return digest([len(call.history), *(mask(turn.text) for turn in call.history[-3:])])


def _fragments(chunks: list[Json], mapping: LogMapping) -> Iterator[Turn]:
    for part in joined(chunks):
        if isinstance(part, str):
            yield Turn("agent", storable(part))
        else:
            # Anthropic starts every call with an empty input, which must not stand for the real one.
            own = {name: value for name, value in part.items() if (name, value) != ("input", {})}
            yield from read_messages([{"role": "assistant", "content": [own]}], mapping)[0]


def _halves(data: Json) -> tuple[Json, list[Json]]:
    request, response = structured(data.get("request")), data.get("response")
    if response is None and (
        data.get("object") in _REPLIES or data.keys() & {"stop_reason", "choices", "candidates"}
    ):
        response = data
    return request if isinstance(request, dict) else data, responses_in(response)
