"""A model's reply, in any vendor's shape, as messages."""

import re

from offscript_consumers.formats.fields import Json, at, first, objects
from offscript_consumers.formats.histories import message_of, messages_in
from offscript_consumers.formats.messages import blocks_in, structured
from offscript_consumers.formats.streams import (
    COMPLETION_FIELDS,
    final_response,
    first_choice,
    is_chunk,
    is_unfinished,
    joined,
)
from offscript_consumers.formats.unknown import not_understood

_SENT_EVENT = re.compile(r"^data: ?(\{.*)$", re.MULTILINE)
_OF_A_MESSAGE = ("role", "content", "parts", "tool_calls", "toolCalls", "function_call", "kwargs", "call_id")
# What a reply lies in, and Bedrock's, Ollama's, LangChain's and the tracers' names for the next layer.
_LAYERS = ("output", "message", "messages", "outputs", "response", "results", "stream", "body")
# A call that failed or was blocked has only such fields.
_NO_REPLY = {"error", "error_code", "errorCode", "promptFeedback", "prompt_feedback", "choices", "candidates"}
_NO_REPLY |= {"usage", "usage_metadata", "usageMetadata", "metadata", "status", "status_code", "id"}


def responses_in(given: object) -> list[Json]:
    """One response, or the chunks of a streamed one. A bare text or list of messages is wrapped as one."""
    if isinstance(given, str) and given.startswith(("data:", "event:")):
        given = _SENT_EVENT.findall(given) or given
    value = structured(given)
    if isinstance(value, list):
        chunks = objects([structured(item) for item in value])
        if (response := final_response(chunks)) is not None:
            return [response]
        if any(is_chunk(chunk) or _is_whole_or_piece(chunk) for chunk in chunks):
            return chunks
        if not isinstance(given, str) or any(map(_is_known, chunks)) or blocks_in(given) is not given:
            return [{"output": value}] if value else []
    # A reply may itself be JSON.
    if isinstance(given, str) and not (isinstance(value, dict) and _is_known(value)):
        return [{"role": "assistant", "content": given}]
    if not isinstance(value, dict):
        return []
    return [value if is_unfinished(value) else final_response([value]) or value]


def reply_in(responses: list[Json]) -> list[Json]:
    if not responses:
        return []
    opening = responses[0]
    is_whole = (
        len(responses) == 1 or first_choice(opening).get("message") or opening.keys() & {"output", "content"}
    )
    return _reply(opening) if is_whole else [_message({"content": joined(responses)})]


def _is_whole_or_piece(data: Json) -> bool:
    names = ("choices", "candidates", "stop_reason", "object", "done", *COMPLETION_FIELDS)
    return not data.keys().isdisjoint(names)


def _is_known(data: Json) -> bool:
    names = ("role", "generations", "output", "tool_calls", "messages", "error", "content", "parts", "kwargs")
    return (
        is_chunk(data) or _is_whole_or_piece(data) or not data.keys().isdisjoint(names) or "call_id" in data
    )


def _reply(response: Json) -> list[Json]:
    if is_chunk(response):
        return [_message({"content": joined([response])})]
    generation = at(response, "generations", 0, 0) or at(response, "generations", 0)
    if choice := first_choice(response) or generation:
        said = structured(given := first(choice, "message", "content"))
        return [_message(said if isinstance(said, dict) else {"content": given or choice.get("text")})]
    if at(response, "content", "parts") is not None:
        return [_message(response["content"])]
    if any(response.get(name) for name in _OF_A_MESSAGE):
        return [_message(response)]
    if (inner := first(response, *_LAYERS)) is not None:
        return _of_a_list(inner) if isinstance(inner, list) else reply_in(responses_in(inner))
    if isinstance(text := first(response, "text", "output_text", *COMPLETION_FIELDS), str):
        return [_message({"content": text})]
    if _NO_REPLY.isdisjoint(response):
        for name in [name for name, value in response.items() if value][:1]:
            not_understood(f"response.{name}")
    return []


def _message(said: Json) -> Json:
    """Whoever is named or not, it is the model that replies."""
    kind = said.get("type")
    if kind in (None, "message", "text") or "role" in said:
        return {**message_of(said), "role": "assistant"}
    return message_of(said)


def _of_a_list(items: list[object]) -> list[Json]:
    """Messages, items of the Responses API, chunks, or the blocks of one message."""
    found = objects([structured(item) for item in items])
    if any(is_chunk(item) or _is_whole_or_piece(item) for item in found):
        return reply_in(responses_in(found))
    is_block = (
        item.get("type") in ("text", "tool_use") or {"text", "toolUse"} & item.keys() for item in found
    )
    if any(is_block) and not any(item.get("role") for item in found):
        return [_message({"content": found})]
    # LangSmith also takes a reply as a pair of a role and a text.
    return messages_in(items if found or not items else [items])
