"""Model calls in attributes: the GenAI conventions, OpenLLMetry and OpenInference."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from offscript_consumers.conversation import MODEL, TRACE_ID, Metadata
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats.calls import call_event
from offscript_consumers.formats.details import are_blocks
from offscript_consumers.formats.fields import Json, at, first, objects, read_name
from offscript_consumers.formats.langchain import traced
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.messages import maybe_json
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.pairing import Result

_ASSOCIATION = "traceloop.association.properties."
_ID_ATTRIBUTES = (
    "gen_ai.conversation.id",
    "session.id",
    *(_ASSOCIATION + name for name in ("session_id", "conversation_id", "thread_id", "chat_id")),
)
_METADATA_ATTRIBUTES = {
    MODEL: ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name"),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider"),
    "environment": ("deployment.environment.name", "deployment.environment"),
    "prompt_version": ("gen_ai.prompt.version", "llm.prompt_template.version", "traceloop.prompt.version"),
}
_METADATA_PREFIXES = ("offscript.metadata.", _ASSOCIATION)
# These spans repeat what the model calls inside them say.
_ENCLOSING_OPERATIONS = ("invoke_agent", "create_agent", "invoke_workflow", "execute_tool", "embeddings")


def is_model_call(attributes: Json) -> bool:
    if (kind := attributes.get("openinference.span.kind")) is not None:
        return str(kind).upper() == "LLM"
    if attributes.get("gen_ai.operation.name") in _ENCLOSING_OPERATIONS:
        return False
    if attributes.get("llm.request.type") == "embedding":
        return False
    marks = ("gen_ai.operation", "gen_ai.input.", "gen_ai.output.", "gen_ai.prompt.", "gen_ai.completion.")
    return any(
        name.startswith((*marks, "llm.input_messages.", "llm.output_messages.")) for name in attributes
    )


def read_call(attributes: Json, mapping: LogMapping) -> Event:
    """Of several replies only the first counts: the others are alternatives."""
    if attributes.keys() & {"gen_ai.input.messages", "gen_ai.output.messages"}:
        history = _structured(attributes.get("gen_ai.input.messages"), "user")
        reply = _structured(attributes.get("gen_ai.output.messages"), "assistant")
    else:
        history = _flattened(attributes, "gen_ai.prompt.") or _flattened(attributes, "llm.input_messages.")
        reply = _flattened(attributes, "gen_ai.completion.") or _flattened(attributes, "llm.output_messages.")
    instructions = maybe_json(attributes.get("gen_ai.system_instructions"))
    return call_event(history, reply[:1], mapping, instructions=instructions)


def read_tool_span(attributes: Json, status: object) -> tuple[Result, ...]:
    """Nothing for any other span. The call itself is told by the model call that made it."""
    kind = first(attributes, "openinference.span.kind", "traceloop.span.kind")
    if str(kind).lower() != "tool" and attributes.get("gen_ai.operation.name") != "execute_tool":
        return ()
    code, raised = at(status, "code"), first(attributes, "exception.message", "exception.type", "error.type")
    # An exception that was recorded in a span that ended well has been handled.
    failed = code in (2, "STATUS_CODE_ERROR") or (raised is not None and code not in (1, "STATUS_CODE_OK"))
    result = first(attributes, "gen_ai.tool.call.result", "output.value")
    if result is None and isinstance(result := attributes.get("traceloop.entity.output"), str):
        # OpenLLMetry writes even a text as JSON.
        with suppress(ValueError):
            result = json.loads(result) if result.startswith('"') else result
    run = {
        "name": first(attributes, "gen_ai.tool.name", "tool.name", "traceloop.entity.name"),
        "tool_call_id": first(attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id"),
        "result": (at(status, "message") or raised) if failed and result is None else result,
        "is_error": failed,
    }
    arguments = first(attributes, "gen_ai.tool.call.arguments", "input.value")
    return traced(
        run, arguments or at(maybe_json(attributes.get("traceloop.entity.input")), "kwargs") or None
    )


def with_labels(event: Event, attributes: Json, resource: Json) -> Event:
    both = {**resource, **attributes}
    return replace(
        event,
        conversation_id=read_name(first(both, *_ID_ATTRIBUTES), "the conversation id"),
        workflow=read_name(first(both, "offscript.workflow", "workflow"), "workflow"),
        agent=read_name(first(both, "gen_ai.agent.name", "agent.name", "service.name"), "the agent's name"),
        agent_version=read_name(
            first(both, "gen_ai.agent.version", "service.version"), "the agent's version"
        ),
    )


def metadata_of(attributes: Json, trace: str | None, mapping: LogMapping) -> Metadata:
    """`attributes` include the resource's. OpenInference keeps the user's own in one, as JSON."""
    known = {key: first(attributes, *names) for key, names in _METADATA_ATTRIBUTES.items()}
    own = {
        name.removeprefix(prefix): value
        for prefix in _METADATA_PREFIXES
        for name, value in attributes.items()
        if name.startswith(prefix)
    }
    mapped = mapping.metadata_in(attributes)
    return read_metadata(mapped, {TRACE_ID: trace}, own, known, attributes.get("metadata"))


def _structured(value: object, role: str) -> list[Json]:
    messages = maybe_json(value)
    if not isinstance(messages, str):
        return objects([maybe_json(m) for m in messages] if isinstance(messages, list) else [messages])
    if messages.lstrip().startswith(('[{"', "[{ ", "[\n")):
        raise Unreadable(
            Reason.NO_CONTENT, "the messages are cut off: raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
        )
    return [{"role": role, "content": messages}]


def _flattened(attributes: Json, prefix: str) -> list[Json]:
    tree: dict[str, Any] = {}
    for name, value in attributes.items():
        if name.startswith(prefix):
            *branches, leaf = name.removeprefix(prefix).split(".")
            node = tree
            for branch in branches:
                node = node.setdefault(branch, {})
            node[leaf] = value
    return [_message(item.get("message", item)) for item in _numbered(tree)]


def _numbered(node: object) -> list[Json]:
    """In the order of the numbers, in which 10 comes after 9."""
    keys = [key for key in node if key.isdecimal()] if isinstance(node, dict) else []
    return objects([at(node, key) for key in sorted(keys, key=int)])


def _message(fields: Json) -> Json:
    content = maybe_json(fields.get("content"))
    # JSON counts as parts only if it looks like them: a user may paste JSON too.
    is_parts = isinstance(content, list) and content and all(at(part, "type") for part in content)
    if not is_parts or (fields.get("role") == "tool" and not are_blocks(objects(content))):
        content = fields.get("content") or [
            item.get("message_content") for item in _numbered(fields.get("contents"))
        ]
    return {
        **fields,
        "content": content or None,
        "tool_calls": [call.get("tool_call", call) for call in _numbered(fields.get("tool_calls"))],
        "function_call": fields.get("function_call")
        or {
            "name": fields.get("function_call_name"),
            "arguments": fields.get("function_call_arguments_json"),
        },
    }
