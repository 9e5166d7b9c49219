"""Records from files and request bodies."""

import json
from collections.abc import Iterator
from pathlib import Path

from offscript_consumers.errors import OffscriptError
from offscript_consumers.records import Position, Record


def split_body(body: bytes) -> Iterator[tuple[int, bytes]]:
    """The records of one JSON document or of JSON Lines, each with its line number."""
    try:
        json.loads(body)
    except (ValueError, RecursionError):
        yield from ((number, line) for number, line in enumerate(body.splitlines(), 1) if line.strip())
    else:
        yield 1, body


def read_file(path: Path) -> Iterator[Record]:
    try:
        body = path.read_bytes()
    except OSError as error:
        raise OffscriptError(f"Cannot read {path}: {error.strerror}.") from None
    for line, value in split_body(body):
        yield Record(value, Position(str(path), line), origin=f"{path}:{line}")
