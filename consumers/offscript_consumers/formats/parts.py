"""The parts of a message, in every vendor's spelling, as texts, tool calls and results."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from offscript_consumers.formats.details import without_keyed_blocks
from offscript_consumers.formats.fields import Json, at, first, has_any, spelling
from offscript_consumers.formats.reprs import revived, structured


class Part(NamedTuple):
    """A part that is not text, with the fields that `call_in` or `result_in` reads, or else its `type`."""

    kind: Literal["call", "result", "unknown"]
    fields: Json


_TEXTS = {"text", "input_text", "output_text", "refusal"}
_CALLS = {"tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "server_tool_call", "function_call"}
_AUDIO = {"audio", "input_audio", "output_audio"}
_BLOCK_KEYS = ("toolUse", "toolResult", "function_call", "function_response", "thought", "thought_signature")
# Types of part that are known to hold no turn.
SILENT = {
    *("thinking", "redacted_thinking", "reasoning", "reasoning_content", "thought", "thought_signature"),
    *("image", "image_url", "image_file", "input_image", "video", "video_url", "video_metadata", "media"),
    *("document", "file", "input_file", "file_data", "inline_data", "blob", "uri", "text_plain", "binary"),
    *("source", "source_url", "source_document", "search_result", "container_upload", "media_resolution"),
    *("step_start", "cache_point", "cache_control", "compaction", "item_reference", "mcp_list_tools"),
    *("tool_approval_request", "tool_approval_response", "mcp_approval_request", "mcp_approval_response"),
    *("reasoning_deadline", "current_time_reminder", "additional_tools", "configuration_update"),
    *("tool_addition", "tool_removal", *_AUDIO),
}


def parts_in(content: object) -> Iterator[str | Part]:
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, str | int | float):
            yield str(part)
        elif isinstance(part, dict):
            yield from _typed_part(part, part["type"]) if part.get("type") else _keyed_part(part)
        elif part:
            yield Part("unknown", {"type": type(part).__name__})


def text_of(content: object) -> str:
    return "\n".join(part for part in parts_in(content) if isinstance(part, str))


def with_blocks(content: object) -> object:
    """Parses blocks that were logged as text. A user may paste JSON or code, so each block must be known."""
    if isinstance(content, list):
        return [block if _is_block(block := revived(item)) else item for item in content]
    blocks = structured(content) if isinstance(content, str) and content.startswith("[") else None
    are_blocks = isinstance(blocks, list) and all(map(_is_block, blocks)) and any(parts_in(blocks))
    return blocks if are_blocks else content


def _is_block(value: object) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("type", ""), str):
        return False
    is_marked = value.keys() == {"text"} or has_any(value, "type", *_BLOCK_KEYS)
    return is_marked and all(isinstance(part, str) or part.kind != "unknown" for part in parts_in(value))


def _typed_part(part: Json, kind: str) -> Iterator[str | Part]:
    name = spelling(kind)
    if "toolCallId" in part or "toolInvocation" in part:
        yield from _vercel_tool_part(part.get("toolInvocation") or part, kind)
    elif name in _TEXTS:
        text = first(part, "text", "content", "refusal")
        # The Assistants API wraps the text with its annotations.
        text = text.get("value", text) if isinstance(text, dict) else text
        if text is not None and not part.get("thought"):
            yield text if isinstance(text, str) else Part("unknown", part)
    elif name in _CALLS and (tool := first(part, "name", "tool_name", "toolName")):
        yield Part("call", {**part, "name": tool})
    elif name.endswith(("tool_result", "tool_call_response")):
        yield Part("result", part)
    elif name in _AUDIO and isinstance(part.get("transcript"), str):
        yield part["transcript"]
    # Data for an application's page has a type such as `data-weather`.
    elif name not in SILENT and not kind.startswith("data-"):
        yield Part("unknown", part)


def _vercel_tool_part(part: Json, kind: str) -> Iterator[Part]:
    """A model message has the call and the result as two parts. A UI message has one part with a `state`."""
    named = {"name": part.get("toolName") or kind.removeprefix("tool-"), "call_id": part.get("toolCallId")}
    output, error = part.get("output", part.get("result")), first(part, "errorText", "error", "isError")
    if "state" not in part and kind in ("tool-result", "tool-error"):
        if at(output, "type") in ("text", "json", "content", "error-text", "error-json", "execution-denied"):
            error = error or output["type"].startswith(("error", "execution"))
            output = output.get("value", output.get("reason", output))
        yield Part("result", {**named, "result": output, "error": error})
    elif "state" in part or spelling(kind) not in SILENT:
        arguments = first(part, "input", "args", "rawInput")
        error = error or part.get("state") == "output-denied"
        yield Part("call", {**named, "arguments": arguments, "result": output, "error": error})


def _keyed_part(given: Json) -> Iterator[str | Part]:
    """Bedrock and Gemini name a part by its key. Their SDKs dump the other keys too, as null."""
    part = {spelling(key): value for key, value in given.items() if value is not None}
    if part.get("thought"):
        return
    text = first(part, "text", "content", "refusal") or at(part, "guard_content", "text", "text")
    if isinstance(text, str):
        yield text
    elif "citations_content" in part:
        yield from parts_in(at(part, "citations_content", "content"))
    elif at(call := first(part, "tool_use", "function_call"), "name"):
        yield Part("call", {**call, "call_id": first(call, "toolUseId", "tool_use_id", "id")})
    elif isinstance(result := part.get("tool_result"), dict):
        call_id, value = first(result, "toolUseId", "tool_use_id"), result.get("content")
        yield Part("result", {**result, "call_id": call_id, "result": without_keyed_blocks(value)})
    elif isinstance(result := part.get("function_response"), dict):
        # Gemini reserves this key of a response for a failure.
        yield Part("result", {**result, "is_error": bool(at(result, "response", "error"))})
    elif isinstance(call := part.get("tool_call"), dict):
        # Gemini's server-side tools.
        name = first(call, "toolName", "tool_name", "toolType", "tool_type")
        yield Part("call", {**call, "name": name or "tool"})
    elif isinstance(result := part.get("tool_response"), dict):
        yield Part("result", result)
    elif "executable_code" in part:
        yield Part("call", {"name": "code_execution", "arguments": part["executable_code"]})
    elif isinstance(result := part.get("code_execution_result"), dict):
        failed = str(result.get("outcome")).endswith(("FAILED", "EXCEEDED"))
        yield Part("result", {"name": "code_execution", "result": result.get("output"), "is_error": failed})
    elif SILENT.isdisjoint(part):
        yield from [Part("unknown", {"type": key}) for key in given if given[key] not in (None, "")][:1]
