"""A model's reply as messages: in any vendor's shape, whole or as the chunks of a stream."""

import re

from offscript_consumers.formats.fields import Json, at, first, has_any, maybe_json, objects
from offscript_consumers.formats.messages import listed_calls, message_of, messages_in
from offscript_consumers.formats.parts import with_blocks
from offscript_consumers.formats.reprs import structured
from offscript_consumers.formats.unknown import not_understood

_SERVER_SENT_EVENT = re.compile(r"^data: ?(\{.*)$", re.MULTILINE)
_ANTHROPIC_EVENTS = ("message_start", "content_block_start", "content_block_delta", "content_block_stop")
_BEDROCK_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# Where completion models put their text, whole or in pieces.
_COMPLETION_FIELDS = ("completion", "generation", "outputText")
_RESPONSE_FIELDS = ("choices", "candidates", "stop_reason", "object", "done", *_COMPLETION_FIELDS)
_MESSAGE_FIELDS = ("role", "content", "parts", "tool_calls", "kwargs", "call_id")
# What Bedrock, Ollama, LangChain and the tracers wrap a reply in.
_WRAPPERS = ("output", "message", "messages", "outputs", "response", "results", "stream", "body")
# A call that failed or was blocked has only such fields.
_NO_REPLY = {"error", "error_code", "errorCode", "promptFeedback", "prompt_feedback", "choices", "candidates"}
_NO_REPLY |= {"usage", "usage_metadata", "usageMetadata", "metadata", "status", "status_code", "id"}


def responses_in(given: object) -> list[Json]:
    """One response, or the chunks of a stream. A bare text or a list of messages becomes one response."""
    if isinstance(given, str) and given.startswith(("data:", "event:")):
        given = _SERVER_SENT_EVENT.findall(given) or given
    value = structured(given)
    if isinstance(value, list):
        chunks = objects([structured(item) for item in value])
        if events := [chunk for chunk in chunks if _is_responses_event(chunk)]:
            return [_final_response(events)]
        if any(map(_is_response, chunks)):
            return chunks
        if not isinstance(given, str) or any(map(_is_known, chunks)) or with_blocks(given) is not given:
            return [{"output": value}] if value else []
    # The model's text may itself be JSON.
    if isinstance(given, str) and not (isinstance(value, dict) and _is_known(value)):
        return [{"role": "assistant", "content": given}]
    return [_final_response([value])] if at(value, "type") in _LAST_EVENTS else objects([value])


def reply_in(responses: list[Json]) -> list[Json]:
    if not responses:
        return []
    response = responses[0]
    is_whole = first_choice(response).get("message") or has_any(response, "output", "content")
    if len(responses) > 1 and not is_whole:
        return [{"role": "assistant", "content": joined(responses)}]
    if is_chunk(response):
        return [{"role": "assistant", "content": joined([response])}]
    generation = at(response, "generations", 0, 0) or at(response, "generations", 0)
    if choice := first_choice(response) or generation:
        said = structured(given := first(choice, "message", "content"))
        return [_by_model(said if isinstance(said, dict) else {"content": given or choice.get("text")})]
    if at(response, "content", "parts") is not None:
        return [_by_model(response["content"])]
    if any(response.get(name) for name in (*_MESSAGE_FIELDS, "toolCalls", "function_call")):
        return [_by_model(response)]
    if (inner := first(response, *_WRAPPERS)) is not None:
        return _listed_reply(inner) if isinstance(inner, list) else reply_in(responses_in(inner))
    if isinstance(text := first(response, "text", "output_text", *_COMPLETION_FIELDS), str):
        return [{"role": "assistant", "content": text}]
    if _NO_REPLY.isdisjoint(response) and (names := [name for name in response if response[name]]):
        not_understood(f"response.{names[0]}")
    return []


def _by_model(said: Json) -> Json:
    """A message in a reply is the model's, whatever role it names."""
    is_message = said.get("type") in (None, "message", "text") or "role" in said
    return {**message_of(said), "role": "assistant"} if is_message else message_of(said)


def _listed_reply(items: list[object]) -> list[Json]:
    """The items are messages, items of the Responses API, chunks, or the blocks of one message."""
    found = objects([structured(item) for item in items])
    if any(map(_is_response, found)):
        return reply_in(responses_in(found))
    has_block = any(i.get("type") in ("text", "tool_use") or has_any(i, "text", "toolUse") for i in found)
    if has_block and not any(item.get("role") for item in found):
        return [{"role": "assistant", "content": found}]
    # LangSmith also takes a reply as a pair of a role and a text.
    return messages_in(items if found else [items])


def _is_response(data: Json) -> bool:
    return is_chunk(data) or has_any(data, *_RESPONSE_FIELDS)


def _is_known(data: Json) -> bool:
    return _is_response(data) or has_any(data, *_MESSAGE_FIELDS, "generations", "output", "messages", "error")


def first_choice(response: Json) -> Json:
    """The other choices are alternatives that the user never saw."""
    choices = objects(first(response, "choices", "candidates"))
    return next((choice for choice in choices if choice.get("index") in (None, "", 0, "0")), {})


def is_chunk(data: Json) -> bool:
    return (
        data.get("object") == "chat.completion.chunk"
        or (first_choice(data).get("delta") is not None and not first_choice(data).get("message"))
        or data.get("type") in (*_ANTHROPIC_EVENTS, "message_delta", "message_stop", "ping", "chunk")
        or _is_responses_event(data)
        # The SDKs' helpers add snapshots, and Bedrock ends a stream with its metadata.
        or has_any(data, *_BEDROCK_EVENTS, "messageStop", "snapshot")
        or data.keys() == {"metadata"}
    )


def _is_responses_event(data: Json) -> bool:
    return str(data.get("type")).startswith("response.")


def is_repeated_later(data: Json) -> bool:
    """The last event of a stream of the Responses API repeats all earlier events."""
    return _is_responses_event(data) and data["type"] not in _LAST_EVENTS


def _final_response(events: list[Json]) -> Json:
    """From events of the Responses API. If the stream was cut off, its output is pieced together."""
    response = at(objects([event.get("response") for event in events]), -1) or {}
    items: dict[object, Json] = {}
    pieces: dict[object, list[str]] = {}
    for event in events:
        index = event.get("output_index")
        if event["type"] in ("response.output_item.added", "response.output_item.done"):
            items[index] = event["item"]
            pieces.pop(index, None)
        elif event["type"] in ("response.output_text.delta", "response.function_call_arguments.delta"):
            items.setdefault(index, {"role": "assistant"})
            pieces.setdefault(index, []).append(event["delta"])
    for index, text in pieces.items():
        items[index] = {**items[index], "content" if items[index].get("role") else "arguments": "".join(text)}
    return {**response, "output": response.get("output") or list(items.values())}


def joined(chunks: list[Json]) -> list[str | Json]:
    """The parts that the reply would have if it were not streamed."""
    stream = _Stream()
    for chunk in chunks:
        # The OpenAI SDK's `stream` helper wraps each chunk, and adds events that repeat it.
        stream.add(chunk["chunk"] if chunk.get("type") == "chunk" else chunk)
    return [_whole_part(part, pieces) for part, pieces in stream.parts]


class _Stream:
    def __init__(self) -> None:
        # None with the pieces of a text, or another part with the pieces of its arguments.
        self.parts: list[tuple[Json | None, list[str]]] = []
        self._calls: dict[object, tuple[Json, list[str]]] = {}

    def add(self, chunk: Json) -> None:
        choice = first_choice(chunk)
        if "candidates" in chunk:
            for part in objects(at(choice, "content", "parts")):
                if not isinstance(part.get("text"), str):
                    self.parts.append((part, []))
                elif not part.get("thought"):
                    self._add_text(part["text"])
        elif "choices" in chunk:
            self._add_delta(choice.get("delta") or {"content": choice.get("text")})
        elif str(chunk.get("type")).startswith("content_block_"):
            self._add_block_event(chunk, chunk.get("index"))
        elif isinstance(event := first(chunk, *_BEDROCK_EVENTS), dict):
            self._add_block_event(event, event.get("contentBlockIndex"))
        elif "done" in chunk:
            # Ollama streams messages.
            self._add_delta(chunk.get("message") or {})
        else:
            self._add_text(first(chunk, *_COMPLETION_FIELDS))

    def _add_delta(self, delta: Json) -> None:
        self._add_text(first(delta, "content", "refusal") or at(delta, "audio", "transcript"))
        for part in objects(delta.get("tool_calls")) or objects([delta.get("function_call")]):
            index = part.get("index")
            for call in listed_calls({"tool_calls": [part]}):
                # Some servers repeat the name and the id with every piece.
                if not call.get("id") or call["id"] != at(self._calls.get(index, [None])[0], "id"):
                    self._start_part(index, {**call, "type": "tool_call"})
            self._add_arguments(index, at(part, "function", "arguments") or part.get("arguments"))

    def _add_block_event(self, event: Json, index: object) -> None:
        """Anthropic and Bedrock start a block, and then fill it."""
        block, delta = event.get("content_block"), event.get("delta")
        if event.get("type") == "content_block_start" and isinstance(block, dict):
            if block.get("type") != "text":
                self._start_part(index, block)
            else:
                self.parts.append((None, [block.get("text") or ""]))
        elif isinstance(call := at(event, "start", "toolUse"), dict):
            self._start_part(index, {**call, "type": "tool_call", "id": call.get("toolUseId")})
        self._add_text(at(delta, "text"))
        self._add_arguments(index, at(delta, "partial_json") or at(delta, "toolUse", "input"))

    def _add_text(self, text: object) -> None:
        # Unlike a turn, a piece may be only a space.
        if isinstance(text, str):
            if not self.parts or self.parts[-1][0] is not None:
                self.parts.append((None, []))
            self.parts[-1][1].append(text)
        elif text:
            not_understood("delta.content")

    def _start_part(self, index: object, part: Json) -> None:
        self._calls[index] = (part, [])
        self.parts.append(self._calls[index])

    def _add_arguments(self, index: object, piece: object) -> None:
        if isinstance(piece, str) and index in self._calls:
            self._calls[index][1].append(piece)


def _whole_part(part: Json | None, pieces: list[str]) -> str | Json:
    if part is None:
        return "".join(pieces)
    if not pieces and not isinstance(part.get("arguments"), str):
        return part
    # Where each chunk is a record, the pieces are incomplete, and the next history has the arguments.
    arguments = maybe_json("".join(pieces))
    return {**part, "input": None, "arguments": None if isinstance(arguments, str) else arguments}
