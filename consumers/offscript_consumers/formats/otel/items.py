"""OTLP's wire formats, and the spans and log records inside them."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from offscript_consumers.formats.fields import Json, at, first, has_any, objects, read_name

# A "chain" repeats what the calls inside it say, in an arbitrary shape.
Kind = Literal["call", "agent", "tool", "chain"]
# The keys under which a signal nests its resources, their scopes, and their items.
Signal = tuple[str, str, str]

SPANS, LOGS = ("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords")
# Each signal's protobuf message, and the fields of which every real item has one.
_MESSAGES: tuple[tuple[Signal, Any, tuple[str, ...]], ...] = (
    (SPANS, TracesData, ("startTimeUnixNano",)),
    (("resourceMetrics", "scopeMetrics", "metrics"), MetricsData, ("name",)),
    (LOGS, LogsData, ("timeUnixNano", "observedTimeUnixNano", "body")),
)
_TIMES = ("endTimeUnixNano", "startTimeUnixNano", "timeUnixNano", "observedTimeUnixNano")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(\w+\.message|choice)")
_OPERATIONS: dict[str, Kind | None] = {
    "invoke_agent": "agent",
    "execute_tool": "tool",
    "invoke_workflow": "chain",
    "create_agent": None,
    "embeddings": None,
}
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


def parse_otlp(value: bytes) -> Json | None:
    """Protobuf in the shape of OTLP's JSON. One signal can parse as another, so the items are checked."""
    for signal, message, required in _MESSAGES:
        with suppress(DecodeError, json_format.Error, RecursionError, ValueError):
            data = json_format.MessageToDict(message.FromString(value))
            found: list[Any] = [item for _, _, items in scopes_in(data, signal) for item in items]
            if found and all(has_any(item, *required) for item in found):
                for item in found:
                    item |= {k: base64.b64decode(item[k]).hex() for k in ("traceId", "spanId") if k in item}
                return data
    return None


def scopes_in(data: object, signal: Signal) -> Iterator[tuple[Json, Json, list[Json]]]:
    """Each scope of a batch, with its resource and its items."""
    resources, scopes, items = signal
    for resource in objects(at(data, resources)):
        for scope in objects(resource.get(scopes)):
            yield resource, scope, objects(scope.get(items))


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
        if operation in _OPERATIONS or attributes.get("llm.request.type") == "embedding":
            return _OPERATIONS.get(operation)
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
