"""The parts of a message, in every vendor's spelling, as texts, tool calls and results."""

from collections.abc import Iterator
from typing import NamedTuple

from offscript_consumers.formats.fields import Json, at, first, objects, spelling


class CallPart(NamedTuple):
    """With a `name`, and the fields that `call_in` reads."""

    fields: Json


class ResultPart(NamedTuple):
    """With the fields that `result_in` reads."""

    fields: Json


class UnknownPart(NamedTuple):
    kind: object


Part = str | CallPart | ResultPart | UnknownPart

_TEXTS = {"text", "input_text", "output_text", "refusal"}
_CALLS = {"tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "server_tool_call", "function_call"}
_AUDIO = {"audio", "input_audio", "output_audio"}
# Known to hold no turn.
SILENT = {
    *("thinking", "redacted_thinking", "reasoning", "reasoning_content", "thought", "thought_signature"),
    *("image", "image_url", "image_file", "input_image", "video", "video_url", "video_metadata", "media"),
    *("document", "file", "input_file", "file_data", "inline_data", "blob", "uri", "text_plain", "binary"),
    *("source", "source_url", "source_document", "search_result", "container_upload", "media_resolution"),
    *("step_start", "cache_point", "cache_control", "compaction", "item_reference", "mcp_list_tools"),
    *("tool_approval_request", "tool_approval_response", "mcp_approval_request", "mcp_approval_response"),
    *("reasoning_deadline", "current_time_reminder", "additional_tools", "configuration_update"),
    *("tool_addition", "tool_removal"),
    *_AUDIO,
}


def parts_in(content: object) -> Iterator[Part]:
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, str | int | float):
            yield str(part)
        elif isinstance(part, dict):
            yield from _typed(part, part["type"]) if part.get("type") else _keyed(part)
        elif part:
            yield UnknownPart(type(part).__name__)


def _typed(part: Json, kind: str) -> Iterator[Part]:
    name = spelling(kind)
    if "toolCallId" in part or "toolInvocation" in part:
        yield from _of_vercel(part.get("toolInvocation") or part, kind)
    elif name in _TEXTS:
        text = first(part, "text", "content", "refusal")
        # The Assistants API wraps the text with its annotations.
        text = text.get("value", text) if isinstance(text, dict) else text
        if text is not None and not part.get("thought"):
            yield text if isinstance(text, str) else UnknownPart(kind)
    elif name in _CALLS and (tool := first(part, "name", "tool_name", "toolName")):
        yield CallPart({**part, "name": tool})
    elif name.endswith(("tool_result", "tool_call_response")):
        yield ResultPart(part)
    elif name in _AUDIO and isinstance(part.get("transcript"), str):
        yield part["transcript"]
    # An application's own data for its page has a type such as `data-weather`.
    elif name not in SILENT and not kind.startswith("data-"):
        yield UnknownPart(kind)


def _of_vercel(part: Json, kind: str) -> Iterator[Part]:
    """A model message has the call and the result as two parts, and a UI message as one with a `state`."""
    tool = part.get("toolName") or kind.removeprefix("tool-")
    named = {"name": tool, "call_id": part.get("toolCallId")}
    output, error = part.get("output", part.get("result")), first(part, "errorText", "error", "isError")
    if "state" not in part and kind in ("tool-result", "tool-error"):
        if at(output, "type") in ("text", "json", "content", "error-text", "error-json", "execution-denied"):
            error = error or output["type"].startswith(("error", "execution"))
            output = output.get("value", output.get("reason", output))
        yield ResultPart({**named, "result": output, "error": error})
    elif "state" in part or spelling(kind) not in SILENT:
        arguments = first(part, "input", "args", "rawInput")
        error = error or part.get("state") == "output-denied"
        yield CallPart({**named, "arguments": arguments, "result": output, "error": error})


def _keyed(part: Json) -> Iterator[Part]:
    """Bedrock and Gemini name a part by its key. Their SDKs dump it in either case, with the others null."""
    own = {spelling(key): value for key, value in part.items() if value is not None}
    if own.get("thought"):
        return
    text = first(own, "text", "content", "refusal") or at(own, "guard_content", "text", "text")
    if isinstance(text, str):
        yield text
    elif "citations_content" in own:
        yield from parts_in(at(own, "citations_content", "content"))
    elif at(call := first(own, "tool_use", "function_call"), "name"):
        yield CallPart({**call, "call_id": first(call, "toolUseId", "tool_use_id", "id")})
    elif isinstance(result := own.get("tool_result"), dict):
        call_id = first(result, "toolUseId", "tool_use_id")
        yield ResultPart({**result, "call_id": call_id, "result": _of_blocks(result.get("content"))})
    elif isinstance(result := own.get("function_response"), dict):
        # Gemini reserves this key of a response for a failure.
        yield ResultPart({**result, "is_error": bool(at(result, "response", "error"))})
    elif isinstance(call := own.get("tool_call"), dict):
        # Gemini's server-side tools.
        yield CallPart(
            {**call, "name": first(call, "toolName", "tool_name", "toolType", "tool_type") or "tool"}
        )
    elif isinstance(result := own.get("tool_response"), dict):
        yield ResultPart(result)
    elif "executable_code" in own:
        yield CallPart({"name": "code_execution", "arguments": own["executable_code"]})
    elif isinstance(result := own.get("code_execution_result"), dict):
        failed = str(result.get("outcome")).endswith(("FAILED", "EXCEEDED"))
        yield ResultPart({"name": "code_execution", "result": result.get("output"), "is_error": failed})
    elif SILENT.isdisjoint(own):
        yield from [UnknownPart(key) for key, value in part.items() if value not in (None, "")][:1]


def _of_blocks(content: object) -> object:
    """Bedrock's result is a list of texts and JSON values, and nearly always of one."""
    values = [block[key] for block in objects(content) for key in ("text", "json") if key in block]
    if all(isinstance(value, str) for value in values):
        return "\n".join(values) if values else content
    return values[0] if len(values) == 1 else values
