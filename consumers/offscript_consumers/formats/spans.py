"""Spans and log records in the conventions of GenAI, OpenLLMetry, OpenInference and Vercel's AI SDK."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from typing import Any, Literal

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.calls import traced_results
from offscript_consumers.formats.details import are_blocks
from offscript_consumers.formats.fields import Json, at, first, has_any, maybe_json, objects
from offscript_consumers.formats.messages import text_of, without_keyed_blocks
from offscript_consumers.formats.values import read_name
from offscript_consumers.pairing import Result

# A "chain" repeats what the calls inside it say, in an arbitrary shape.
Kind = Literal["call", "agent", "tool", "chain"]

_TIMES = ("endTimeUnixNano", "startTimeUnixNano", "timeUnixNano", "observedTimeUnixNano")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(\w+\.message|choice)")
_OPERATIONS: dict[str, Kind] = {"invoke_agent": "agent", "execute_tool": "tool", "invoke_workflow": "chain"}
_UNRELATED = ("create_agent", "embeddings")
_KIND_KEYS = ("langfuse.observation.type", "langsmith.span.kind", "traceloop.span.kind", "ai.operationId")
# What those attributes and OpenInference call each kind.
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("llm", "generation", "dogenerate", "dostream"), "call"),
    **dict.fromkeys(("tool", "toolcall"), "tool"),
    **dict.fromkeys(("agent", "chain", "workflow", "task", "generatetext", "streamtext"), "chain"),
}
_MESSAGE_PREFIXES = (
    *("gen_ai.input.", "gen_ai.output.messages", "gen_ai.prompt.", "gen_ai.completion."),
    *("llm.input_messages.", "llm.output_messages.", "ai.prompt.messages"),
)

# The history, and the reply.
Messages = tuple[list[Json], list[Json]]

INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
NUMBERED_INPUT = ("gen_ai.prompt.", "llm.input_messages.")
NUMBERED_OUTPUT = ("gen_ai.completion.", "llm.output_messages.")
_VERCEL_TEXTS = ("ai.response.text", "ai.result.text", "ai.response.object", "ai.result.object")

_LIVEKIT = "lk.function_tool."
_TOOLS = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name", "ai.toolCall.name", _LIVEKIT + "name")
_TOOL_IDS = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id", _LIVEKIT + "id")
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "input.value", "ai.toolCall.args", "ai.toolCall.input", "tool_arguments"),
    *(_LIVEKIT + "arguments", "langfuse.observation.input", "gen_ai.prompt"),
)
_RESULTS = (
    *("lk.pii.function_tool.output", _LIVEKIT + "output", "gen_ai.tool.call.result", "output.value"),
    *("tool_response", "langfuse.observation.output"),
)
# These attributes hold JSON even if the result is a text.
_ENCODED_RESULTS = ("traceloop.entity.output", "ai.toolCall.result", "ai.toolCall.output")
_FAILURES = {
    "gen_ai.tool.status": "error",
    _LIVEKIT + "is_error": True,
    "langfuse.observation.level": "ERROR",
}


class Item:
    """A span or a log record. `attributes` include those of a span's events."""

    def __init__(self, fields: Json, resource: Json, instrumentation: object) -> None:
        self.fields, self.resource, self.instrumentation = fields, resource, str(instrumentation)
        self.attributes, self.body = attributes_in(fields), _value(fields.get("body"))
        # The name and the attributes of each span event that holds a message.
        self.message_events: list[tuple[str, Json]] = []
        for event in objects(fields.get("events")):
            self.attributes = (attributes := attributes_in(event)) | self.attributes
            if is_message_event(event.get("name")):
                self.message_events.append((event["name"], attributes))
        self.event_name = fields.get("eventName") or self.attributes.get("event.name")
        self.is_one_message = is_message_event(self.event_name) and not self.message_events
        self.is_strands = first(self.attributes, "gen_ai.provider.name", "gen_ai.system") == "strands-agents"
        self.dropped = int(fields.get("droppedAttributesCount") or 0)
        self.span = read_name(fields.get("spanId"), "spanId")
        trace = read_name(str(fields.get("traceId") or "").lower(), "traceId")
        self.trace = trace if trace and trace.strip("0") else None

    def time(self, *names: str) -> object:
        """A time of 0 is not set."""
        return next((t for t in map(self.fields.get, names or _TIMES) if t not in (None, 0, "0")), None)

    @property
    def kind(self) -> Kind | None:
        attributes = self.attributes
        operation = str(attributes.get("gen_ai.operation.name"))
        if (name := attributes.get("openinference.span.kind")) is not None:
            return _KINDS.get(str(name).lower())
        if operation in (*_OPERATIONS, *_UNRELATED) or attributes.get("llm.request.type") == "embedding":
            return _OPERATIONS.get(operation)
        if attributes.get("mcp.method.name") == "tools/call":
            return "tool"
        if any(name.startswith(_MESSAGE_PREFIXES) for name in attributes):
            return "call"
        if kind := _KINDS.get(str(first(attributes, *_KIND_KEYS)).rpartition(".")[2].lower()):
            return kind
        if "event_loop.cycle_id" in attributes or operation in ("invoke_swarm", "invoke_graph"):
            return "chain"
        # Older versions of ADK name no operation, and give a tool's span an empty request.
        if has_any(attributes, "gcp.vertex.agent.tool_response", "lk.function_tool.name"):
            return "tool"
        if self.message_events or operation in ("chat", "text_completion", "generate_content"):
            return "call"
        if has_any(attributes, "langfuse.observation.input", "langsmith.span.kind"):
            return "chain"
        is_logfire = "request_data" in attributes and "logfire.msg" in attributes
        has_body = has_any(attributes, "gcp.vertex.agent.llm_request", "gen_ai.prompt", "gen_ai.completion")
        return "call" if is_logfire or has_body else None


def is_message_event(name: object) -> bool:
    return isinstance(name, str) and _MESSAGE_EVENT.fullmatch(name) is not None


def attributes_in(holder: object, key: str = "attributes") -> dict[str, Any]:
    return {str(pair.get("key")): _value(pair.get("value")) for pair in objects(at(holder, key))}


def _value(value: object) -> Any:
    if not isinstance(value, dict):
        return value
    if "arrayValue" in value:
        return [_value(item) for item in objects(at(value, "arrayValue", "values"))]
    if "kvlistValue" in value:
        return attributes_in(value["kvlistValue"], "values")
    # JSON has 64-bit integers as strings.
    if isinstance(number := value.get("intValue"), str) and re.fullmatch(r"-?[0-9]{1,19}", number):
        return int(number)
    return next(iter(value.values()), None)


def messages_of(item: Item) -> Messages:
    attributes = item.attributes
    if has_any(attributes, INPUT, OUTPUT):
        history, reply = _listed(attributes.get(INPUT), "user"), _listed(attributes.get(OUTPUT), "assistant")
        if item.is_strands:
            history = [{**m, "parts": [_strands_part(p) for p in objects(m.get("parts"))]} for m in history]
    elif has_any(attributes, "ai.operationId", "ai.prompt.messages"):
        history = _listed(attributes.get("ai.prompt.messages"), "user")
        text = first(attributes, *_VERCEL_TEXTS)
        calls = _listed(first(attributes, "ai.response.toolCalls", "ai.result.toolCalls"), "assistant")
        reply = [{"content": text, "tool_calls": calls}] if text or calls else []
    else:
        history, reply = _numbered(attributes, *NUMBERED_INPUT), _numbered(attributes, *NUMBERED_OUTPUT)
        if item.instrumentation == "openinference.instrumentation.openai_agents":
            # It leaves out arguments that are empty.
            for call in (call for message in (*history, *reply) for call in message["tool_calls"]):
                call.setdefault("arguments", {})
    if not (history or reply):
        # Logfire lists the events in an attribute.
        listed = ((event.get("event.name"), event) for event in objects(maybe_json(attributes.get("events"))))
        events = [(str(name), event) for name, event in listed if is_message_event(name)]
        history, reply = messages_in_events(item.message_events or events, has_blocks=item.is_strands)
    are_choices = len(reply) > 1 and item.kind == "call" and _are_choices(reply, attributes)
    return history, reply[:1] if are_choices else reply


def _are_choices(reply: list[Json], attributes: Json) -> bool:
    """Whether these are alternatives, of which the user saw the first, and not the items of one reply."""
    asked, raw = (maybe_json(attributes.get(name)) for name in ("llm.invocation_parameters", "output.value"))
    count = attributes.get("gen_ai.request.choice.count") or at(asked, "n") or at(asked, "candidate_count")
    if count is not None:
        return str(count) != "1"
    if isinstance(listed := at(raw, "choices") or at(raw, "candidates") or at(raw, "generations", 0), list):
        return len(listed) > 1
    if str(attributes.get("gen_ai.response.id")).startswith("resp_"):
        return False
    reasons = maybe_json(attributes.get("gen_ai.response.finish_reasons"))
    # In doubt, a tool call is never dropped.
    return (not isinstance(reasons, list) or len(reasons) == len(reply)) and all(map(_is_an_answer, reply))


def _is_an_answer(message: Json) -> bool:
    content = first(message, "content", "parts")
    has_calls = message.get("tool_calls") or any(part.get("name") for part in objects(content))
    return bool(message.get("finish_reason") and text_of(content) and not has_calls)


def check_not_cut_off(value: object) -> None:
    if isinstance(text := maybe_json(value), str) and text.lstrip().startswith(('[{"', "[{ ", "[\n", '{"')):
        problem = "the messages are cut off: raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
        raise Unreadable(Reason.NO_CONTENT, problem)


def _strands_part(part: Json) -> Json:
    return {**part, "response": without_keyed_blocks(part["response"])} if "response" in part else part


def _listed(value: object, role: str) -> list[Json]:
    """Messages in one attribute. A bare text is a message with this role."""
    if not isinstance(messages := maybe_json(value), str):
        return objects([maybe_json(m) for m in messages] if isinstance(messages, list) else [messages])
    check_not_cut_off(messages)
    return [{"role": role, "content": messages}]


def _numbered(attributes: Json, *prefixes: str) -> list[Json]:
    """Messages in attributes such as `gen_ai.prompt.0.role`, under the first prefix that has any."""
    for prefix in prefixes:
        tree: dict[str, Any] = {}
        for name in (name for name in attributes if name.startswith(prefix)):
            *branches, leaf = name.removeprefix(prefix).split(".")
            reduce(lambda node, branch: node.setdefault(branch, {}), branches, tree)[leaf] = attributes[name]
        if items := _in_order(tree):
            return [_numbered_message(item.get("message", item)) for item in items]
    return []


def _in_order(node: object) -> list[Json]:
    keys = [key for key in node if key.isdecimal()] if isinstance(node, dict) else []
    return objects([at(node, key) for key in sorted(keys, key=int)])


def _numbered_message(fields: Json) -> Json:
    content = maybe_json(fields.get("content"))
    # A user may paste JSON, so it counts as parts only if each item has a type.
    is_parts = isinstance(content, list) and content and all(at(part, "type") for part in content)
    if not is_parts or (fields.get("role") == "tool" and not are_blocks(content)):
        parts = [item.get("message_content") for item in _in_order(fields.get("contents"))]
        content = fields.get("content") or parts
    calls = [call.get("tool_call", call) for call in _in_order(fields.get("tool_calls"))]
    name, arguments = fields.get("function_call_name"), fields.get("function_call_arguments_json")
    legacy = fields.get("function_call") or {"name": name, "arguments": arguments}
    return {**fields, "content": content or None, "tool_calls": calls, "function_call": legacy}


def messages_in_events(events: Iterable[tuple[str, object]], *, has_blocks: bool) -> Messages:
    """In the older conventions each message is an event. With `has_blocks`, a JSON list is always blocks."""
    history, reply = [], []
    for name, given in events:
        fields = maybe_json(at(given, "gen_ai.event.content") or given)
        fields = fields if isinstance(fields, dict) else {"content": given}
        if name != "gen_ai.choice":
            history.append(_event_message(fields, name.split(".")[1], has_blocks))
        # The other choices are alternatives that the user never saw.
        elif fields.get("index") in (None, 0, "0"):
            reply.append(_event_message(fields, "assistant", has_blocks))
    return history, reply


def _event_message(fields: Json, role: str, has_blocks: bool) -> Json:
    inner = maybe_json(fields.get("message"))
    if isinstance(inner, dict) and (isinstance(fields["message"], dict) or "role" in inner):
        fields = {**fields, "message": None, **inner}
    content = first(fields, "content", "message")
    # Google's instrumentations put a whole Gemini message there.
    if isinstance(content, dict) and "parts" in content:
        return {"role": content.get("role") or role, "parts": content["parts"]}
    role = fields.get("role") or role
    if has_blocks:
        check_not_cut_off(content)
        content = blocks if objects(blocks := maybe_json(content)) else content
    ids = {"tool_call_id": first(fields, "tool_call_id", "id"), "name": fields.get("name")}
    return {"role": role, "content": content, "tool_calls": fields.get("tool_calls"), **ids}


def read_tool_span(item: Item) -> tuple[Result, ...]:
    attributes, status = item.attributes, item.fields.get("status")
    # Langfuse and LangSmith name the span after the tool.
    is_named = has_any(attributes, "langfuse.observation.type", "langsmith.span.kind")
    name = first(attributes, *_TOOLS, "mcp.tool.name") or (item.fields.get("name") if is_named else None)
    # ADK adds a span that repeats parallel calls' results, and a handoff's span only names two agents.
    if name == "(merged tools)" or (name is None and str(item.fields.get("name")).startswith("handoff")):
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
    run = {"name": name, "tool_call_id": first(attributes, *_TOOL_IDS), "result": result, "is_error": failed}
    return traced_results(run, arguments or None, keeps_empty=True)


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
