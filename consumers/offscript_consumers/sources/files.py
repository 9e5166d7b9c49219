"""Records from files, as people save them: the content tells the kind, and everything streams."""

import base64
import gzip
import io
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from offscript_consumers import limits
from offscript_consumers.errors import OffscriptError, Reason, Unreadable
from offscript_consumers.events import Position, Record
from offscript_consumers.formats.envelopes import rejoined
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.payloads import GZIP_ERRORS, GZIP_MAGIC, JSON_OPENING
from offscript_consumers.sources import tables
from offscript_consumers.sources.json_values import json_values
from offscript_consumers.sources.text import Piece, Warn, as_piece, lines_of, whole_lines

log = logging.getLogger(__name__)

STANDARD_INPUT = "-"
HEAD_BYTES, HEAD_LINES = 4096, 30
_LOG_SUFFIX = re.compile(r".\.(jsonl?|ndjson|log|txt|[ct]sv|parquet|avro|b64|pb|gz)(\.|$)", re.IGNORECASE)
_OTLP_OPENING = re.compile(rb"\n(?!\x00).{1,4}[\n\x12].*[\x00-\x08\x12\x1a]", re.DOTALL)
# tau2-bench's results are one object, which is often larger than a record may be.
_TAU2_OPENING = re.compile(r'\s*\{\s*"timestamp":[^,]*,\s*"info":\s*\{\s*"git_commit"')
_OTHER_KINDS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet: unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel file: save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz: unpack it, or use gzip",
    b"BZh91": "compressed with bzip2: unpack it, or use gzip",
}


def files_under(path: Path) -> tuple[list[Path], int]:
    """The file itself, or a folder's logs in order of name and the number of its other files."""
    if not path.is_dir():
        return [path], 0
    files = [p for p in path.rglob("*") if p.is_file() and "/." not in f"/{p.relative_to(path).as_posix()}"]
    logs = sorted(file for file in files if _LOG_SUFFIX.search(file.name))
    return logs, len(files) - len(logs)


def read_file(path: Path, mapping: LogMapping, warn: Warn = log.warning) -> Iterator[Record]:
    label = "standard input" if str(path) == STANDARD_INPUT else str(path)
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == STANDARD_INPUT else path.open("rb") as stream:
            yield from read_stream(stream, label, mapping, origin=str(path.resolve()), warn=warn)
    except OSError as error:
        raise OffscriptError(f"Cannot read {label}: {error.strerror or error}.") from None


def read_stream(
    stream: IO[bytes], label: str, mapping: LogMapping, *, origin: str, warn: Warn = log.warning
) -> Iterator[Record]:
    """`label` is the name in messages, and its suffix is a hint where the content does not tell."""
    return rejoined(
        Record(piece.value, Position(label, piece.line), f"{origin}/{number}", problem=piece.problem)
        for number, piece in enumerate(_pieces(stream, label, mapping, warn))
    )


def _pieces(source: Any, label: str, mapping: LogMapping, warn: Warn) -> Iterator[Piece]:
    # The buffer lets the head of a pipe be seen before it is read.
    stream = buffer = io.BufferedReader(source, HEAD_BYTES)
    try:
        if is_gzipped := stream.peek().startswith(GZIP_MAGIC):
            stream = io.BufferedReader(gzip.GzipFile(fileobj=stream), HEAD_BYTES)
        head = stream.peek()
        for magic, what in _OTHER_KINDS.items():
            if head.startswith(magic):
                raise OffscriptError(f"Cannot read {label}: it is {what}.")
        if head.startswith(b"PAR1"):
            yield from tables.parquet_rows(stream, label, can_seek=source.seekable() and not is_gzipped)
        elif head.startswith(b"Obj\x01"):
            yield from tables.avro_rows(stream, label)
        elif _OTLP_OPENING.match(head):
            yield Piece(1, stream.read(limits.RECORD_BYTES + 1))
        else:
            yield from _text_pieces(lines_of(stream, label, mapping.encoding, warn), label, mapping)
    except GZIP_ERRORS:
        raise OffscriptError(f"Cannot read {label}: its gzip data is damaged or cut off.") from None
    finally:
        # Otherwise the buffer would close the caller's stream.
        if not source.closed:
            buffer.detach()


def _text_pieces(lines: Iterator[str], label: str, mapping: LogMapping) -> Iterator[Piece]:
    suffix = label.lower().removesuffix(".gz").rpartition(".")[2]
    if suffix == "b64":
        whole = enumerate(whole_lines(lines, 2 * limits.RECORD_BYTES), 1)
        return (_from_base64(number, line) for number, line in whole if line.strip())
    opening = []
    for line in islice(lines, HEAD_LINES):
        opening.append(line)
        if len(line) > HEAD_BYTES:
            break
    lines, is_table = chain(opening, lines), suffix in ("csv", "tsv")
    if (text := "".join(opening)).strip() and not JSON_OPENING.match(text):
        if header := tables.find_header(opening, mapping, is_table=is_table):
            return tables.csv_rows(lines, header)
        if is_table:
            problem = f"none of its first {HEAD_LINES} lines is a header with several columns"
            raise OffscriptError(f"Cannot read {label}: {problem}.")
    return json_values(lines, under="simulations" if _TAU2_OPENING.match(text) else None)


def _from_base64(number: int, line: str) -> Piece:
    try:
        return Piece(number, base64.b64decode(line.strip(), validate=True))
    except ValueError:
        return as_piece(number, line[:200], Unreadable(Reason.MALFORMED, "it is not base64"))
