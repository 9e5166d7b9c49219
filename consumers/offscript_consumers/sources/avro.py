"""Avro, in a file or behind a Schema Registry id. Each value becomes a JSON object."""

import io
import json
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any
from urllib.parse import quote

from offscript_consumers.errors import OffscriptError, Reason, Unavailable, Unreadable
from offscript_consumers.records import Record
from offscript_consumers.sources.files.text import Piece, row_as_json

REQUEST_SECONDS = 5
MOST_SCHEMAS = 10_000
# What fastavro raises on bytes that do not follow their schema.
_DAMAGE = (ArithmeticError, EOFError, LookupError, MemoryError, RecursionError, TypeError, ValueError)


def avro_rows(stream: IO[bytes], label: str) -> Iterator[Piece]:
    import fastavro

    try:
        yield from (Piece(number, row_as_json(row)) for number, row in enumerate(fastavro.reader(stream), 1))
    except _DAMAGE as error:
        raise OffscriptError(f"Cannot read {label} as Avro: {str(error).rstrip('.')}.") from None


class SchemaRegistry:
    """Confluent's interface. Its user and password stand in the URL."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._schemas: dict[str, Any] = {}

    def as_json(self, record: Record) -> Record:
        """Raises Unavailable while the registry is away, so that the record waits and is not rejected."""
        try:
            value, key = self._read(record.value), self._read(record.key or b"")
        except Unreadable as problem:
            return replace(record, problem=problem)
        if key is not None:
            record = replace(record, key=key.encode() if isinstance(key, str) else row_as_json(key))
        if value is not None:
            record = replace(record, value=value.encode() if isinstance(value, str) else row_as_json(value))
        return record

    def _read(self, data: bytes) -> object:
        """None unless it is Avro."""
        import fastavro

        if data[:1] == b"\x00" and len(data) > 5:
            route, payload = f"/schemas/ids/{int.from_bytes(data[1:5])}", data[5:]
        elif data[:1] == b"\x01" and len(data) > 17:
            route, payload = f"/schemas/guids/{uuid.UUID(bytes=data[1:17])}", data[17:]
        else:
            return None
        if (schema := self._schema(route)) is None:
            return None
        try:
            return fastavro.schemaless_reader(io.BytesIO(payload), schema)
        except _DAMAGE:
            raise Unreadable(
                Reason.MALFORMED, f"the record does not follow its Avro schema, {route}"
            ) from None

    def _schema(self, route: str) -> Any:
        if route not in self._schemas:
            if len(self._schemas) >= MOST_SCHEMAS:
                self._schemas.clear()
            self._schemas[route] = self._parsed(route, {})
        return self._schemas[route]

    def _parsed(self, route: str, named: dict[str, Any]) -> Any:
        import fastavro

        found = self._get(route)
        if found is None or found.get("schemaType", "AVRO") != "AVRO":
            return None
        for other in found.get("references", ()):
            if other["name"] not in named:
                self._parsed(
                    f"/subjects/{quote(other['subject'], safe='')}/versions/{other['version']}", named
                )
        try:
            return fastavro.parse_schema(json.loads(found["schema"]), named)
        except (*_DAMAGE, fastavro.schema.SchemaParseException):
            raise Unreadable(Reason.BINARY, f"the registry's schema at {route} is not valid Avro") from None

    def _get(self, route: str) -> Any:
        import requests

        where = self._url.rpartition("@")[2]
        try:
            answer = requests.get(self._url + route, timeout=REQUEST_SECONDS)
            # A wrong address answers 404 too, but without the registry's own code.
            if answer.status_code == 404 and 40401 <= answer.json().get("error_code", 0) <= 40403:
                return None
            answer.raise_for_status()
            return answer.json()
        except requests.RequestException as error:
            status = "" if error.response is None else f" (it answered {error.response.status_code})"
            raise Unavailable(f"Cannot use the Schema Registry at {where}{status}.") from None
