"""Avro records behind a Schema Registry id. Each value becomes a JSON object."""

import io
import json
import math
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import fastavro

from offscript_consumers.errors import Reason, Unavailable, Unreadable
from offscript_consumers.events import Record
from offscript_consumers.formats.payloads import FRAME_BYTES
from offscript_consumers.sources.tables import AVRO_ERRORS, row_as_json

MOST_SCHEMAS = 10_000
# A schema that the registry lacks may be registered later.
ASK_AGAIN_SECONDS = 60
_CHECK_ACCESS = ": check schema_registry_token, or the user and password in schema_registry"


class SchemaRegistry:
    """Confluent's interface. Its user and password stand in the URL, and `get` makes the requests."""

    def __init__(self, url: str, get: Callable[[str], Any], *, reads_keys: bool = True) -> None:
        self._url, self._request, self._reads_keys = url.rstrip("/"), get, reads_keys
        # By route: the schema or None, and until when that answer holds.
        self._schemas: dict[str, tuple[Any, float]] = {}

    def as_json(self, record: Record) -> Record:
        """Raises Unavailable while the registry is away, so that the record waits and is not rejected."""
        if self._reads_keys and record.key:
            record = replace(record, key=self._key(record.key, record.headers))
        try:
            value, _ = self._read(record.value)
        except Unreadable as problem:
            return replace(record, problem=problem)
        return record if value is None else replace(record, value=_as_bytes(value))

    def _key(self, given: bytes, headers: Iterable[tuple[str, bytes | None]]) -> bytes:
        """A long or a UUID can open like Avro, so a key stays as it is unless it decodes without loss."""
        with suppress(Unreadable, *AVRO_ERRORS):
            key, schema = self._read(data := framed(given, headers, "key"))
            if key is not None:
                fastavro.schemaless_writer(written := io.BytesIO(), schema, key)
                text = _as_bytes(key).decode()
                # A name is stripped, and JSON replaces bytes that are no text. Either would merge two keys.
                is_distinct = text == text.strip() and r"\ufffd" not in text
                if is_distinct and written.getvalue() == _unframed(data)[1]:
                    return text.encode()
        return given

    def _read(self, data: bytes) -> tuple[object, Any]:
        """The value and its schema. The value is None unless it is Avro."""
        route, payload = _unframed(data)
        if route is None or (schema := self._schema(route)) is None:
            return None, None
        try:
            return fastavro.schemaless_reader(io.BytesIO(payload), schema), schema
        except AVRO_ERRORS:
            problem = f"the record does not follow its Avro schema, {route}"
            raise Unreadable(Reason.MALFORMED, problem) from None

    def _schema(self, route: str) -> Any:
        schema, until = self._schemas.get(route, (None, -math.inf))
        if time.monotonic() >= until:
            if len(self._schemas) >= MOST_SCHEMAS:
                self._schemas.clear()
            schema = self._parsed(route, {})
            until = time.monotonic() + ASK_AGAIN_SECONDS if schema is None else math.inf
            self._schemas[route] = schema, until
        return schema

    def _parsed(self, route: str, named: dict[str, Any]) -> Any:
        found = self._get(route)
        if found is None or found.get("schemaType", "AVRO") != "AVRO":
            return None
        for other in found.get("references", ()):
            if other["name"] not in named:
                subject = quote(other["subject"], safe="")
                # Old records outlive the soft deletion of a version that their schema refers to.
                self._parsed(f"/subjects/{subject}/versions/{other['version']}?deleted=true", named)
        try:
            return fastavro.parse_schema(json.loads(found["schema"]), named)
        except (*AVRO_ERRORS, fastavro.schema.SchemaParseException):
            raise Unreadable(Reason.BINARY, f"the registry's schema at {route} is not valid Avro") from None

    def _get(self, route: str) -> Any:
        import requests

        where = self._url.rpartition("@")[2]
        try:
            answer = self._request(self._url + route)
            # A proxy whose registry is away may answer 404 too, but with a page and not with JSON.
            if answer.status_code in (400, 404, 422) and answer.content.lstrip().startswith(b"{"):
                return None
            answer.raise_for_status()
            return answer.json()
        except requests.RequestException as error:
            status = None if error.response is None else error.response.status_code
            cause = type(error).__name__ if status is None else f"it answered {status}"
            advice = _CHECK_ACCESS if status in (401, 403) else ""
            raise Unavailable(f"Cannot use the Schema Registry at {where} ({cause}){advice}.") from None


def framed(data: bytes, headers: Iterable[tuple[str, bytes | None]], part: str) -> bytes:
    """A key or value with its schema's id in front, also where the producer put the id in a header."""
    header = dict(headers).get(f"__{part}_schema_id") or b""
    # Protobuf's header is longer, and its value stays bare, as OTLP is read.
    return header + data if data and header and FRAME_BYTES.get(header[0]) == len(header) else data


def _unframed(data: bytes) -> tuple[str | None, bytes]:
    """The registry's route to the schema that the bytes name, if any, and their payload."""
    # Ids are positive and have 32 bits.
    if data[:1] == b"\x00" and len(data) > 5 and (number := int.from_bytes(data[1:5], signed=True)) > 0:
        return f"/schemas/ids/{number}", data[5:]
    if data[:1] == b"\x01" and len(data) > 17:
        return f"/schemas/guids/{uuid.UUID(bytes=data[1:17])}", data[17:]
    return None, data


def _as_bytes(value: object) -> bytes:
    return value.encode() if isinstance(value, str) else row_as_json(value)
