"""The result in a tool's span. The call itself is read from the model call that made it."""

import json
from contextlib import suppress

from offscript_consumers.formats.calls import traced_results
from offscript_consumers.formats.details import without_keyed_blocks
from offscript_consumers.formats.fields import at, first, has_any, maybe_json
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
# These attributes hold JSON even if the result is a text.
_ENCODED_RESULTS = ("traceloop.entity.output", "ai.toolCall.result", "ai.toolCall.output")
_FAILURES = {
    "gen_ai.tool.status": "error",
    "lk.function_tool.is_error": True,
    "langfuse.observation.level": "ERROR",
}


def read_tool_span(item: Item) -> tuple[Result, ...]:
    attributes, status = item.attributes, item.fields.get("status")
    # Langfuse and LangSmith name the span after the tool.
    is_named = has_any(attributes, "langfuse.observation.type", "langsmith.span.kind")
    name = first(attributes, *_NAMES) or (item.fields.get("name") if is_named else None)
    # ADK adds a span that repeats the results of parallel calls.
    if name == "(merged tools)":
        return ()
    code, raised = at(status, "code"), first(attributes, "exception.message", "exception.type", "error.type")
    # An exception was handled if its span ended well.
    failed = code in (2, "STATUS_CODE_ERROR") or (raised is not None and code not in (1, "STATUS_CODE_OK"))
    failed |= any(attributes.get(key) == value for key, value in _FAILURES.items())
    if (result := _result(item)) is None and failed:
        result = at(status, "message") or raised
    arguments = (
        first(attributes, *_ARGUMENTS)
        or at(maybe_json(attributes.get("traceloop.entity.input")), "kwargs")
        or at(dict(item.message_events), "gen_ai.tool.message", "content")
        or maybe_json(attributes.get("gcp.vertex.agent.tool_call_args"))
    )
    run = {"name": name, "tool_call_id": first(attributes, *_IDS), "result": result, "is_error": failed}
    return traced_results(run, arguments or None)


def _result(item: Item) -> object:
    attributes, result = item.attributes, first(item.attributes, *_RESULTS)
    if item.is_strands:
        return without_keyed_blocks(result or at(dict(item.message_events), "gen_ai.choice", "message"))
    if result is not None:
        return result
    if isinstance(encoded := first(attributes, *_ENCODED_RESULTS), str):
        with suppress(ValueError):
            return json.loads(encoded) if encoded.startswith('"') else encoded
        return encoded
    # LangSmith and ADK write an empty object when content is not captured.
    output = maybe_json(attributes.get("gen_ai.completion"))
    output = output.get("output", output) if isinstance(output, dict) else output
    return output or maybe_json(attributes.get("gcp.vertex.agent.tool_response")) or None
