"""Streamed replies: tell a chunk from a whole response, and join the chunks."""

from collections.abc import Iterator

from offscript_consumers.formats.fields import Json, at, first, has_any, maybe_json, objects
from offscript_consumers.formats.found import not_understood
from offscript_consumers.formats.messages import listed_calls

_ANTHROPIC_EVENTS = ("message_start", "content_block_start", "content_block_delta", "content_block_stop")
_BEDROCK_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop")
LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# Where completion models put their text, whole or in pieces.
COMPLETION_FIELDS = ("completion", "generation", "outputText")

# What a chunk adds: a part's index, the part itself if it starts here, and a piece of its text or arguments.
_Delta = tuple[object, Json | None, object]
# The index and the part of a reply's text.
_SPEECH, _TEXT = object(), {"type": "text"}


def first_choice(response: Json) -> Json:
    """The other choices are alternatives that the user never saw."""
    choices = objects(first(response, "choices", "candidates"))
    return next((choice for choice in choices if choice.get("index") in (None, "", 0, "0")), {})


def is_chunk(data: Json) -> bool:
    return (
        data.get("object") == "chat.completion.chunk"
        or (first_choice(data).get("delta") is not None and not first_choice(data).get("message"))
        or data.get("type") in (*_ANTHROPIC_EVENTS, "message_delta", "message_stop", "ping", "chunk")
        or is_responses_event(data)
        # The SDKs' helpers add snapshots, and Bedrock ends a stream with its metadata.
        or has_any(data, *_BEDROCK_EVENTS, "messageStop", "snapshot")
        or data.keys() == {"metadata"}
    )


def is_responses_event(data: Json) -> bool:
    return str(data.get("type")).startswith("response.")


def final_response(events: list[Json]) -> Json:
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


def joined(chunks: list[Json]) -> Iterator[str | Json]:
    """The parts that the reply would have if it were not streamed."""
    parts: list[tuple[Json, list[str]]] = []
    places: dict[object, int] = {}
    for index, start, piece in (delta for chunk in chunks for delta in _deltas(chunk)):
        if index is _SPEECH and isinstance(piece, str) and places.get(index) != len(parts) - 1:
            start = _TEXT
        # Some servers repeat a call's name and id with every piece.
        known_id = parts[places[index]][0].get("id") if index in places else None
        if start is not None and not (known_id and known_id == start.get("id")):
            places[index] = len(parts)
            parts.append((start, []))
        if isinstance(piece, str) and index in places:
            parts[places[index]][1].append(piece)
        elif piece and index is _SPEECH:
            not_understood("delta.content")
    for part, pieces in parts:
        if part is _TEXT:
            yield "".join(pieces)
        elif pieces or isinstance(part.get("arguments"), str):
            # Where each chunk is a record, the pieces are incomplete, and the next history has the arguments.
            arguments = maybe_json("".join(pieces))
            yield {**part, "input": None, "arguments": None if isinstance(arguments, str) else arguments}
        else:
            yield part


def _deltas(chunk: Json) -> Iterator[_Delta]:
    # The OpenAI SDK's `stream` helper wraps each chunk, and adds events that repeat it.
    chunk = chunk["chunk"] if chunk.get("type") == "chunk" else chunk
    choice, kind = first_choice(chunk), str(chunk.get("type"))
    event = chunk if kind.startswith("content_block_") else first(chunk, *_BEDROCK_EVENTS)
    if "candidates" in chunk:
        for part in objects(at(choice, "content", "parts")):
            if not isinstance(part.get("text"), str):
                yield None, part, None
            elif not part.get("thought"):
                yield _SPEECH, None, part["text"]
    elif "choices" in chunk or "done" in chunk:
        # Ollama streams messages.
        delta = choice.get("delta") or chunk.get("message") or {"content": choice.get("text")}
        yield _SPEECH, None, first(delta, "content", "refusal") or at(delta, "audio", "transcript")
        for part in objects(delta.get("tool_calls")) or objects([delta.get("function_call")]):
            call = at(listed_calls({"tool_calls": [part]}), 0)
            arguments = at(part, "function", "arguments") or part.get("arguments")
            yield part.get("index"), call and {**call, "type": "tool_call"}, arguments
    elif isinstance(event, dict):
        # Anthropic and Bedrock start a block, and then fill it.
        index, delta = first(event, "index", "contentBlockIndex"), event.get("delta")
        if kind == "content_block_start" and isinstance(block := event.get("content_block"), dict):
            yield (_SPEECH, _TEXT, block.get("text")) if block.get("type") == "text" else (index, block, None)
        elif isinstance(call := at(event, "start", "toolUse"), dict):
            yield index, {**call, "type": "tool_call"}, None
        yield _SPEECH, None, at(delta, "text")
        yield index, None, at(delta, "partial_json") or at(delta, "toolUse", "input")
    else:
        yield _SPEECH, None, first(chunk, *COMPLETION_FIELDS)
