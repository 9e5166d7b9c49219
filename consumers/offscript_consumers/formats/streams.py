"""The chunks of a streamed reply, joined into the parts that a whole reply would have."""

from collections.abc import Sequence
from typing import Any

from offscript_consumers.formats.fields import Json, at, first, maybe_json, objects
from offscript_consumers.formats.messages import listed_calls
from offscript_consumers.formats.unknown import not_understood

_OF_ANTHROPIC = ("message_start", "content_block_start", "content_block_delta", "content_block_stop")
_OF_BEDROCK = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# Where completion models put their text, whole or in pieces.
COMPLETION_FIELDS = ("completion", "generation", "outputText")


def first_choice(response: Json) -> Json:
    """The others are alternatives that the user never saw."""
    choices = objects(first(response, "choices", "candidates"))
    return next((choice for choice in choices if choice.get("index") in (None, "", 0, "0")), {})


def is_chunk(data: Json) -> bool:
    kind = str(data.get("type"))
    return (
        data.get("object") == "chat.completion.chunk"
        or (first_choice(data).get("delta") is not None and not first_choice(data).get("message"))
        or kind in (*_OF_ANTHROPIC, "message_delta", "message_stop", "ping", "chunk")
        # What the SDKs' helpers add, and the end of Bedrock's stream.
        or "snapshot" in data
        or data.keys() == {"metadata"}
        or kind.startswith("response.")
        or not data.keys().isdisjoint((*_OF_BEDROCK, "messageStop"))
    )


def is_unfinished(data: Json) -> bool:
    """An event of the Responses API that its last one repeats."""
    return str(data.get("type")).startswith("response.") and data["type"] not in _LAST_EVENTS


def joined(chunks: Sequence[Json]) -> list[str | Json]:
    """Texts, and every other part whole."""
    stream = _Stream()
    for chunk in chunks:
        # The OpenAI SDK's `stream` helper wraps each chunk, and adds events that repeat it.
        stream.add(chunk["chunk"] if chunk.get("type") == "chunk" else chunk)
    return stream.parts()


def final_response(chunks: Sequence[Json]) -> Json | None:
    """Of the Responses API, whose last event repeats it all. One that was cut off has its finished items."""
    events = [chunk for chunk in chunks if str(chunk.get("type")).startswith("response.")]
    if not events:
        return None
    response: Json = next(
        (e["response"] for e in reversed(events) if isinstance(e.get("response"), dict)), {}
    )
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
    for index, own in pieces.items():
        items[index] = {**items[index], "content" if items[index].get("role") else "arguments": "".join(own)}
    return {**response, "output": response.get("output") or list(items.values())}


class _Stream:
    def __init__(self) -> None:
        # A text's pieces, or a part with the pieces of its arguments.
        self._found: list[tuple[Json | None, list[str]]] = []
        self._calls: dict[object, tuple[Json, list[str]]] = {}

    def add(self, chunk: Json) -> None:
        if "candidates" in chunk:
            self._of_gemini(objects(at(first_choice(chunk), "content", "parts")))
        elif "choices" in chunk:
            self._of_openai(first_choice(chunk).get("delta") or {"content": first_choice(chunk).get("text")})
        elif str(chunk.get("type")).startswith("content_block_"):
            self._of_blocks(chunk, chunk.get("index"))
        elif isinstance(event := first(chunk, *_OF_BEDROCK), dict):
            self._of_blocks(event, event.get("contentBlockIndex"))
        elif "done" in chunk:
            # Ollama's.
            self._of_openai(chunk.get("message") or {})
        else:
            self._say(first(chunk, *COMPLETION_FIELDS))

    def parts(self) -> list[str | Json]:
        return ["".join(own) if part is None else _with_arguments(part, own) for part, own in self._found]

    def _of_gemini(self, parts: list[Json]) -> None:
        for part in parts:
            if not isinstance(part.get("text"), str):
                self._found.append((part, []))
            elif not part.get("thought"):
                self._say(part["text"])

    def _of_openai(self, delta: Json) -> None:
        self._say(first(delta, "content", "refusal") or at(delta, "audio", "transcript"))
        for part in objects(delta.get("tool_calls")) or objects([delta.get("function_call")]):
            index = part.get("index")
            for call in listed_calls({"tool_calls": [part]}):
                # Some servers repeat the name and the id with every piece.
                if not call.get("id") or call["id"] != at(self._calls.get(index, [None])[0], "id"):
                    self._start(index, {**call, "type": "tool_call"})
            self._argue(index, at(part, "function", "arguments") or part.get("arguments"))

    def _of_blocks(self, event: Json, index: object) -> None:
        """Anthropic's and Bedrock's: a block is started, and then filled."""
        block, delta = event.get("content_block"), event.get("delta")
        if event.get("type") == "content_block_start" and isinstance(block, dict):
            if block.get("type") != "text":
                self._start(index, block)
            else:
                self._found.append((None, [block.get("text") or ""]))
        elif isinstance(call := at(event, "start", "toolUse"), dict):
            self._start(index, {**call, "type": "tool_call", "id": call.get("toolUseId")})
        self._say(at(delta, "text"))
        self._argue(index, at(delta, "partial_json") or at(delta, "toolUse", "input"))

    def _say(self, text: object) -> None:
        # Unlike a turn, a piece may be only a space.
        if isinstance(text, str):
            if not self._found or self._found[-1][0] is not None:
                self._found.append((None, []))
            self._found[-1][1].append(text)
        elif text:
            not_understood("delta.content")

    def _start(self, index: object, part: Json) -> None:
        self._calls[index] = (part, [])
        self._found.append(self._calls[index])

    def _argue(self, index: object, piece: object) -> None:
        if isinstance(piece, str) and index in self._calls:
            self._calls[index][1].append(piece)


def _with_arguments(part: Json, pieces: list[str]) -> Json:
    if not pieces and not isinstance(part.get("arguments"), str):
        return part
    # Where each chunk is a record, this is only their start, and the next history has them whole.
    arguments: Any = maybe_json("".join(pieces))
    return {**part, "input": None, "arguments": None if isinstance(arguments, str) else arguments}
