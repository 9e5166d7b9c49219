"""Docker cuts log lines at 16 KiB. This joins the pieces that are read together."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from offscript_consumers import limits
from offscript_consumers.formats.fields import maybe_json
from offscript_consumers.records import Record

# Docker counts bytes, and a character may take four.
PIECE_CHARACTERS = 16 * 1024 // 4
MOST_OPEN = 100
_SOURCES = ("container_id", "container_name", "kubernetes", "file", "host", "stream")


def rejoined(records: Iterable[Record]) -> Iterator[Record]:
    """Only the last piece ends in a newline. Pieces that stay alone pass through, to be rejected."""
    unfinished: dict[str, list[tuple[Record, str]]] = {}
    for record in records:
        could_be_piece = b'"log"' in record.value and (unfinished or len(record.value) > PIECE_CHARACTERS)
        envelope: Any = maybe_json(record.value.decode(errors="replace")) if could_be_piece else None
        if not isinstance(envelope, dict) or not isinstance(line := envelope.get("log"), str):
            yield record
            continue
        source = json.dumps([envelope.get(name) for name in _SOURCES])
        pieces = [*unfinished.pop(source, []), (record, line)]
        joined = "".join(text for _, text in pieces)
        is_cut = not line.endswith("\n") and len(line) >= PIECE_CHARACTERS and joined.startswith("{")
        has_room = len(joined) < limits.RECORD_BYTES and len(unfinished) < MOST_OPEN
        is_whole = (not is_cut or joined.endswith("}")) and maybe_json(joined) is not joined
        if is_whole and len(pieces) > 1:
            yield replace(record, value=json.dumps(envelope | {"log": joined}).encode())
        elif is_cut and has_room and not is_whole:
            unfinished[source] = pieces
        else:
            yield from (piece for piece, _ in pieces)
    yield from (piece for pieces in unfinished.values() for piece, _ in pieces)
