"""A large OTLP batch as several small ones, each within the limits and the memory of one record."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from offscript_consumers.errors import Unreadable
from offscript_consumers.formats.fields import objects
from offscript_consumers.formats.payloads import parse_text
from offscript_consumers.formats.text import record_text
from offscript_consumers.records import Record

WHOLE_BYTES = 4 * 1024 * 1024
PART_ITEMS = 100
_SIGNALS = (("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords"))
_MESSAGES: tuple[tuple[Any, str, str, str], ...] = (
    (TracesData, "resource_spans", "scope_spans", "spans"),
    (LogsData, "resource_logs", "scope_logs", "log_records"),
)


def in_parts(batch: Record) -> Iterator[Record]:
    """A batch that is small or unreadable stays whole."""
    number = 0
    if len(batch.value) > WHOLE_BYTES:
        for number, value in enumerate(chain(_of_protobuf(batch.value), _of_json(batch.value)), 1):
            yield replace(batch, value=value, origin=f"{batch.origin}/{number}")
    if not number:
        yield batch


def _of_json(value: bytes) -> Iterator[bytes]:
    data: Any = None
    with suppress(Unreadable, UnicodeDecodeError):
        data = parse_text(record_text(value))
    for resources, scopes, items in _SIGNALS if isinstance(data, dict) else ():
        for source in objects(data.get(resources)):
            for scope in objects(source.get(scopes)):
                for own in _slices(objects(scope.get(items))):
                    part = {resources: [{**source, scopes: [{**scope, items: own}]}]}
                    yield json.dumps(part, ensure_ascii=False, separators=(",", ":")).encode(
                        errors="backslashreplace"
                    )


def _of_protobuf(value: bytes) -> Iterator[bytes]:
    """A signal that parses as the other keeps the fields that it does not share, so its parts are right."""
    for message, resources, scopes, items in _MESSAGES:
        try:
            sources = getattr(message.FromString(value), resources)
        except DecodeError:
            continue
        for source in sources:
            for scope in getattr(source, scopes):
                for own in _slices(getattr(scope, items)):
                    part = {"resource": source.resource, scopes: [{"scope": scope.scope, items: own}]}
                    yield message(**{resources: [part]}).SerializeToString()
        return


def _slices(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[start : start + PART_ITEMS] for start in range(0, len(items), PART_ITEMS))
