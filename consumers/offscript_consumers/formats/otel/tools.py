"""A tool's own span. The call itself is told by the model call that made it."""

import json
from contextlib import suppress

from offscript_consumers.formats.fields import at, first, maybe_json, objects
from offscript_consumers.formats.langchain import traced
from offscript_consumers.formats.otel.items import Item
from offscript_consumers.pairing import Result

_NAMES = (
    "gen_ai.tool.name",
    "tool.name",
    "traceloop.entity.name",
    "ai.toolCall.name",
    "lk.function_tool.name",
)
_IDS = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id", "lk.function_tool.id")
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "input.value", "ai.toolCall.args", "ai.toolCall.input", "tool_arguments"),
    *("lk.function_tool.arguments", "langfuse.observation.input", "gen_ai.prompt"),
)
_RESULTS = (
    *("lk.pii.function_tool.output", "lk.function_tool.output", "gen_ai.tool.call.result", "output.value"),
    *("tool_response", "langfuse.observation.output"),
)
# These have even a text as JSON.
_ENCODED_RESULTS = ("traceloop.entity.output", "ai.toolCall.result", "ai.toolCall.output")
_FAILURES = {
    "gen_ai.tool.status": "error",
    "lk.function_tool.is_error": True,
    "langfuse.observation.level": "ERROR",
}


def read_tool_span(item: Item) -> tuple[Result, ...]:
    attributes, status = item.attributes, item.fields.get("status")
    # ADK adds a span that repeats the results of parallel calls.
    if (name := first(attributes, *_NAMES) or _own_name(item)) == "(merged tools)":
        return ()
    code, raised = at(status, "code"), first(attributes, "exception.message", "exception.type", "error.type")
    # An exception that was recorded in a span that ended well has been handled.
    failed = code in (2, "STATUS_CODE_ERROR") or (raised is not None and code not in (1, "STATUS_CODE_OK"))
    failed |= any(attributes.get(key) == value for key, value in _FAILURES.items())
    result = _result(item)
    run = {
        "name": name,
        "tool_call_id": first(attributes, *_IDS),
        "result": (at(status, "message") or raised) if failed and result is None else result,
        "is_error": failed,
    }
    return traced(run, _arguments(item))


def without_strands_blocks(result: object) -> object:
    """Strands wraps every result in a list of `text` and `json` blocks."""
    values = [block[key] for block in objects(maybe_json(result)) for key in ("text", "json") if key in block]
    if values and all(isinstance(value, str) for value in values):
        return "\n".join(values)
    return values[0] if len(values) == 1 else values or result


def _own_name(item: Item) -> object:
    """Langfuse and LangSmith name the span after the tool."""
    is_named = item.attributes.keys() & {"langfuse.observation.type", "langsmith.span.kind"}
    return item.fields.get("name") if is_named else None


def _arguments(item: Item) -> object:
    attributes = item.attributes
    return (
        first(attributes, *_ARGUMENTS)
        or at(maybe_json(attributes.get("traceloop.entity.input")), "kwargs")
        or at(dict(item.message_events), "gen_ai.tool.message", "content")
        or maybe_json(attributes.get("gcp.vertex.agent.tool_call_args"))
        or None
    )


def _result(item: Item) -> object:
    attributes = item.attributes
    result = first(attributes, *_RESULTS)
    if item.is_of_strands:
        return without_strands_blocks(result or at(dict(item.message_events), "gen_ai.choice", "message"))
    if result is not None:
        return result
    if isinstance(encoded := first(attributes, *_ENCODED_RESULTS), str):
        with suppress(ValueError):
            return json.loads(encoded) if encoded.startswith('"') else encoded
        return encoded
    # LangSmith's and ADK's are an empty object when content is not captured.
    output = maybe_json(attributes.get("gen_ai.completion"))
    output = output["output"] if isinstance(output, dict) and "output" in output else output
    return output or maybe_json(attributes.get("gcp.vertex.agent.tool_response")) or None
