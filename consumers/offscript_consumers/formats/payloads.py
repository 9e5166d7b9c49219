"""A record's bytes as parsed JSON or text. OTLP's protobuf is given the shape of its JSON."""

import base64
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from offscript_consumers import limits
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Record
from offscript_consumers.formats.fields import Json, at, has_any, objects, spelling

GZIP_MAGIC, GZIP_ERRORS = b"\x1f\x8b", (gzip.BadGzipFile, EOFError, zlib.error)
# Schema Registry: a marker and a 4-byte id, or another marker and a 16-byte GUID.
FRAME_BYTES = {0: 5, 1: 17}
JSON_OPENING = re.compile(r"\s*(\{|\[\s*([\[{\]]|$))")
_BINARY = re.compile(b"[\x00-\x08\x0e-\x1a]")
# The keys under which a signal nests its resources, their scopes, and their items.
Signal = tuple[str, str, str]
SPANS, LOGS = ("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords")
# Each signal's protobuf message, and the fields of which every real item has one.
_MESSAGES: tuple[tuple[Signal, Any, tuple[str, ...]], ...] = (
    (SPANS, TracesData, ("startTimeUnixNano",)),
    (("resourceMetrics", "scopeMetrics", "metrics"), MetricsData, ("name",)),
    (LOGS, LogsData, ("timeUnixNano", "observedTimeUnixNano", "body")),
)

WHOLE_BYTES = 4 * 1024 * 1024
PART_ITEMS = 100


def parse_bytes(value: bytes, most_bytes: int = limits.RECORD_BYTES) -> object:
    # Most records are one strict JSON object, with too few brackets to nest beyond the limit.
    is_object = value.startswith(b'{"') and len(value) <= min(most_bytes, limits.RECORD_BYTES)
    if is_object and value.count(b"{") + value.count(b"[") <= limits.NESTING:
        with suppress(ValueError):
            return msgspec.json.decode(value)
    value = inflated(value, most_bytes)
    # Cut by length, because the id can itself contain a "{".
    is_framed = bool(value) and value[0] in FRAME_BYTES
    payload = value[FRAME_BYTES[value[0]] :] if is_framed else value
    text = None
    with suppress(UnicodeDecodeError):
        # A record is too short for a guess at its encoding, and JSON on the wire is Unicode.
        text = payload.decode(json.detect_encoding(payload))
    # Protobuf starts with a byte that is also a line feed.
    if value.startswith(b"\n") and (text is None or _BINARY.search(value)) and (otlp := parse_otlp(value)):
        return otlp
    if is_framed and not (text and JSON_OPENING.match(text)):
        problem = "the record is Avro or Protobuf behind a Schema Registry id"
        advice = "for Avro, set schema_registry to a registry that has its schema"
        raise Unreadable(Reason.BINARY, f"{problem}: {advice}")
    if value.startswith(b"Obj\x01"):
        raise Unreadable(Reason.BINARY, "the record is Avro: publish JSON")
    if text is None:
        raise Unreadable(Reason.MALFORMED, "the record is neither UTF-8 text nor OTLP protobuf")
    return parse_text(text)


def parse_text(text: str) -> object:
    """Text that does not open like JSON is returned as it is."""
    if not JSON_OPENING.match(text):
        return text
    too_deep = Unreadable(Reason.TOO_LARGE, f"the record nests deeper than {limits.NESTING} levels")
    most = max(limits.RECORD_CONTAINERS, len(text) // limits.CONTAINER_BYTES)
    if (containers := text.count("{") + text.count("[")) > most:
        raise Unreadable(Reason.TOO_LARGE, f"the record has more than {most:,} objects and lists")
    try:
        parsed = json.loads(text, strict=False)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Unreadable(Reason.MALFORMED, f"the record is not JSON ({error})") from None
    level: list[Any] = [parsed] if containers > limits.NESTING else []
    for _ in range(limits.NESTING if level else 0):
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return parsed


def inflated(value: bytes, most_bytes: int) -> bytes:
    """Stops at the limit, so that a small bomb costs no more than a large record."""
    if value.startswith(GZIP_MAGIC):
        try:
            value = gzip.GzipFile(fileobj=io.BytesIO(value)).read(most_bytes + 1)
        except GZIP_ERRORS:
            raise Unreadable(Reason.MALFORMED, "the record's gzip data is damaged or cut off") from None
    if len(value) > most_bytes:
        raise Unreadable(Reason.TOO_LARGE, f"the record is larger than {most_bytes >> 20} MiB")
    return value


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


def in_parts(batch: Record) -> Iterator[Record]:
    """Splits a large OTLP batch into parts, each within the limits of one record, unless it is unreadable."""
    number = 0
    if len(batch.value) > WHOLE_BYTES:
        for number, value in enumerate(chain(_protobuf_parts(batch.value), _json_parts(batch.value)), 1):
            yield replace(batch, value=value, origin=f"{batch.origin}/{number}")
    if not number:
        yield batch


def _json_parts(value: bytes) -> Iterator[bytes]:
    try:
        data = parse_text(value.decode(json.detect_encoding(value)))
    except (Unreadable, UnicodeDecodeError):
        return
    for resources, scopes, items in SPANS, LOGS:
        for source, scope, found in scopes_in(data, (resources, scopes, items)):
            for start in range(0, len(found), PART_ITEMS):
                some = found[start : start + PART_ITEMS]
                part = {resources: [{**source, scopes: [{**scope, items: some}]}]}
                text = json.dumps(part, ensure_ascii=False, separators=(",", ":"))
                yield text.encode(errors="backslashreplace")


def _protobuf_parts(value: bytes) -> Iterator[bytes]:
    """Logs that parse as spans keep the fields that spans lack, so their parts are still right."""
    message: Any
    for message, signal in (TracesData, SPANS), (LogsData, LOGS):
        resources, scopes, items = map(spelling, signal)
        with suppress(DecodeError):
            for source in getattr(message.FromString(value), resources):
                for scope in getattr(source, scopes):
                    for start in range(0, len(found := getattr(scope, items)), PART_ITEMS):
                        some = found[start : start + PART_ITEMS]
                        part = {"resource": source.resource, scopes: [{"scope": scope.scope, items: some}]}
                        yield message(**{resources: [part]}).SerializeToString()
            return
