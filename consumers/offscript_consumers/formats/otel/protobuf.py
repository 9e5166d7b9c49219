"""Binary OTLP, turned into the shape of its JSON encoding."""

import base64
from typing import Any

from google.protobuf.json_format import Error as JsonError
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

# Each signal's message, the path to its items, and what every real item has.
_SIGNALS: tuple[tuple[Any, tuple[str, str, str], tuple[str, ...]], ...] = (
    (TracesData, ("resourceSpans", "scopeSpans", "spans"), ("startTimeUnixNano",)),
    (MetricsData, ("resourceMetrics", "scopeMetrics", "metrics"), ("name",)),
    (LogsData, ("resourceLogs", "scopeLogs", "logRecords"), ("timeUnixNano", "observedTimeUnixNano", "body")),
)


def parse_otlp(value: bytes) -> dict[str, Any] | None:
    """The bytes do not name their signal, and one can parse as another, so each is checked for sense."""
    for message, (resources, scopes, items), required in _SIGNALS:
        try:
            data: dict[str, Any] = MessageToDict(message.FromString(value))
        except (DecodeError, JsonError, RecursionError, ValueError):
            continue
        found = [
            item for r in data.get(resources, ()) for s in r.get(scopes, ()) for item in s.get(items, ())
        ]
        if found and all(not item.keys().isdisjoint(required) for item in found):
            for item in found:
                for name in item.keys() & {"traceId", "spanId"}:
                    item[name] = base64.b64decode(item[name]).hex()
            return data
    return None
