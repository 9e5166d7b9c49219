"""A span or a log record, taken out of OTLP's wrapping."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from offscript_consumers.formats.fields import Json, at, first, objects, read_name

# A "chain" repeats what the calls inside it say, in a shape of its own.
Kind = Literal["call", "agent", "tool", "chain"]

_TIMES = ("endTimeUnixNano", "startTimeUnixNano", "timeUnixNano", "observedTimeUnixNano")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(\w+\.message|choice)")
_OPERATIONS: dict[str, Kind | None] = {
    "invoke_agent": "agent",
    "execute_tool": "tool",
    "invoke_workflow": "chain",
    "create_agent": None,
    "embeddings": None,
}
# What the attributes below, and Vercel's operations, call each kind.
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("llm", "generation", "dogenerate", "dostream"), "call"),
    **dict.fromkeys(("tool", "toolcall"), "tool"),
    **dict.fromkeys(("agent", "chain", "workflow", "task", "generatetext", "streamtext"), "chain"),
}
_KIND_ATTRIBUTES = (
    "langfuse.observation.type",
    "langsmith.span.kind",
    "traceloop.span.kind",
    "ai.operationId",
)
_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content")
_OF_MESSAGES = (
    *("gen_ai.input.", "gen_ai.output.messages", "gen_ai.prompt.", "gen_ai.completion."),
    *("llm.input_messages.", "llm.output_messages.", "ai.prompt.messages"),
)


@dataclass(frozen=True, slots=True)
class Item:
    fields: Json
    # With those of a span's events.
    attributes: Json
    body: Any
    # The name and the attributes of each span event that holds a message.
    message_events: Sequence[tuple[str, Json]]
    resource: Json
    # The name of the instrumentation.
    scope: str

    @classmethod
    def read(cls, fields: Json, resource: Json, scope: object) -> Self:
        attributes, messages = attributes_in(fields), []
        for event in objects(fields.get("events")):
            attributes = (own := attributes_in(event)) | attributes
            if is_message_event(event.get("name")):
                messages.append((event["name"], own))
        return cls(fields, attributes, _value(fields.get("body")), messages, resource, str(scope))

    @property
    def trace(self) -> str | None:
        trace = read_name(str(self.fields.get("traceId") or "").lower(), "traceId")
        return trace if trace and trace.strip("0") else None

    @property
    def span(self) -> str | None:
        return read_name(self.fields.get("spanId"), "spanId")

    @property
    def event_name(self) -> object:
        return self.fields.get("eventName") or self.attributes.get("event.name")

    @property
    def is_of_strands(self) -> bool:
        return str(first(self.attributes, "gen_ai.provider.name", "gen_ai.system")) == "strands-agents"

    def time(self, *names: str) -> object:
        """A time of "0" is not set."""
        return next(
            (t for name in names or _TIMES if (t := self.fields.get(name)) not in (None, 0, "0")), None
        )

    @property
    def kind(self) -> Kind | None:
        attributes = self.attributes
        operation = str(attributes.get("gen_ai.operation.name"))
        if (own := attributes.get("openinference.span.kind")) is not None:
            return _KINDS.get(str(own).lower())
        if operation in _OPERATIONS or attributes.get("llm.request.type") == "embedding":
            return _OPERATIONS.get(operation)
        if any(name.startswith(_OF_MESSAGES) for name in attributes):
            return "call"
        if kind := _KINDS.get(str(first(attributes, *_KIND_ATTRIBUTES)).rpartition(".")[2].lower()):
            return kind
        if "event_loop.cycle_id" in attributes or operation in ("invoke_swarm", "invoke_graph"):
            return "chain"
        # Before the conventions named operations, ADK gave a tool's span an empty request.
        if attributes.keys() & {"gcp.vertex.agent.tool_response", "lk.function_tool.name"}:
            return "tool"
        if self.message_events or operation in _MODEL_OPERATIONS:
            return "call"
        if "langfuse.observation.input" in attributes or "langsmith.span.kind" in attributes:
            return "chain"
        is_logfire = "request_data" in attributes and "logfire.msg" in attributes
        has_body = attributes.keys() & {"gcp.vertex.agent.llm_request", "gen_ai.prompt", "gen_ai.completion"}
        return "call" if is_logfire or has_body else None


def is_message_event(name: object) -> bool:
    return isinstance(name, str) and _MESSAGE_EVENT.fullmatch(name) is not None


def attributes_in(holder: object) -> dict[str, Any]:
    return _attributes(at(holder, "attributes"))


def _attributes(pairs: object) -> dict[str, Any]:
    return {str(pair.get("key")): _value(pair.get("value")) for pair in objects(pairs)}


def _value(value: object) -> Any:
    if not isinstance(value, dict):
        return value
    if "arrayValue" in value:
        return [_value(item) for item in objects(at(value, "arrayValue", "values"))]
    if "kvlistValue" in value:
        return _attributes(at(value, "kvlistValue", "values"))
    # JSON has 64-bit integers as strings.
    if isinstance(number := value.get("intValue"), str) and re.fullmatch(r"-?[0-9]{1,19}", number):
        return int(number)
    return next(iter(value.values()), None)
