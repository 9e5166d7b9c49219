"""Split a large OTLP batch into small batches, each within the limits and the memory of one record."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from offscript_consumers.errors import Unreadable
from offscript_consumers.formats.fields import spelling
from offscript_consumers.formats.payloads import LOGS, SPANS, parse_text, scopes_in
from offscript_consumers.records import Record

WHOLE_BYTES = 4 * 1024 * 1024
PART_ITEMS = 100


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
