"""Batches of spans and log records, which mix conversations with everything else."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats.fields import Json, at, first, guarded, objects, read_name
from offscript_consumers.formats.interface import Found, Inner, Skipped
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.otel.conventions import (
    is_model_call,
    metadata_of,
    read_call,
    read_tool_span,
    with_labels,
)

NAME = "OpenTelemetry"
_SIGNALS = (("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords"))
_TIMES = ("endTimeUnixNano", "startTimeUnixNano", "timeUnixNano", "observedTimeUnixNano")
_PER_MESSAGE_EVENTS = ("gen_ai.user.message", "gen_ai.assistant.message", "gen_ai.choice")


def recognises(data: Json) -> bool:
    return bool(data.keys() & {"resourceSpans", "resourceLogs", "resourceMetrics"})


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    if "resourceMetrics" in data:
        yield Skipped("metrics")
    for resources, scopes, items in _SIGNALS:
        for source in objects(data.get(resources)):
            resource = _attributes(at(source, "resource", "attributes"))
            for item in (item for scope in objects(source.get(scopes)) for item in objects(scope.get(items))):
                yield from guarded(_read_item(item, resource, mapping))


def _read_item(item: Json, resource: Json, mapping: LogMapping) -> Iterator[Found]:
    attributes, body = _attributes(item.get("attributes")), _value(item.get("body"))
    for span_event in objects(item.get("events")):
        attributes = _attributes(span_event.get("attributes")) | attributes
    # A time of "0" means that it is not set.
    time = mapping.read_time(
        next((item[name] for name in _TIMES if item.get(name) not in (None, 0, "0")), None)
    )
    trace = read_name(str(item.get("traceId") or "").lower(), "traceId")
    event = Event(None)
    if is_model_call(attributes):
        if dropped := int(item.get("droppedAttributesCount") or 0):
            advice = "raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
            raise Unreadable(Reason.NO_CONTENT, f"a model call lost {dropped} attributes: {advice}")
        event = read_call(attributes, mapping)
        if not (event.has_turns or event.results):
            yield Skipped("model calls without content, whose capture is opt-in")
    elif (
        first(item, "eventName") in _PER_MESSAGE_EVENTS or attributes.get("event.name") in _PER_MESSAGE_EVENTS
    ):
        advice = "set OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental"
        raise Unreadable(Reason.UNKNOWN_FORMAT, f"per-message GenAI events are not read: {advice}")
    elif (
        mapping.tool_details and body is None and (results := read_tool_span(attributes, item.get("status")))
    ):
        # As a part of a call log, it leaves the fallback for calls without an id in force.
        event = Event(None, extent="call", results=results)
    else:
        yield Skipped("unrelated spans") if body is None else Inner(body, time, from_log=True)

    trace = trace if trace and trace.strip("0") else None
    event = replace(
        with_labels(event, attributes, resource),
        timestamp=time,
        event_id=read_name(item.get("spanId"), "spanId"),
        aliases=(f"trace-{trace}",) if trace else (),
    )
    # The id may be only on the root span, which is exported last. Such a span names its trace.
    if (
        event.has_turns
        or (event.results and event.names)
        or (event.conversation_id and event.aliases and body is None)
    ):
        yield replace(event, metadata=metadata_of({**resource, **attributes}, trace, mapping))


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
