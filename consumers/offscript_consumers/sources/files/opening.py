"""Tell what a file is from its content, and hand it to the right reader."""

import base64
import binascii
import gzip
import io
import logging
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import IO

from offscript_consumers import limits
from offscript_consumers.errors import OffscriptError, Reason, Unreadable
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.payloads import GZIP_MAGIC, JSON_OPENING
from offscript_consumers.formats.split_lines import rejoined
from offscript_consumers.records import Position, Record
from offscript_consumers.sources.avro import avro_rows
from offscript_consumers.sources.files.json_values import json_values
from offscript_consumers.sources.files.parquet import parquet_rows
from offscript_consumers.sources.files.tables import find_header, table_rows
from offscript_consumers.sources.files.text import Piece, lines_of, whole_lines

log = logging.getLogger(__name__)

Warn = Callable[[str], None]
STANDARD_INPUT = "-"
HEAD_BYTES, HEAD_LINES = 4096, 30
_LOG_SUFFIXES = {
    ".json",
    ".jsonl",
    ".ndjson",
    ".log",
    ".txt",
    ".csv",
    ".tsv",
    ".parquet",
    ".avro",
    ".b64",
    ".pb",
    ".gz",
}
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
    visible = (
        p for p in path.rglob("*") if not any(part.startswith(".") for part in p.relative_to(path).parts)
    )
    files = sorted(p for p in visible if p.is_file())
    logs = [p for p in files if _LOG_SUFFIXES.intersection(suffix.lower() for suffix in p.suffixes)]
    return logs, len(files) - len(logs)


def read_file(path: Path, mapping: LogMapping, warn: Warn = log.warning) -> Iterator[Record]:
    label = "standard input" if str(path) == STANDARD_INPUT else str(path)
    try:
        with ExitStack() as stack:
            stream = sys.stdin.buffer if str(path) == STANDARD_INPUT else stack.enter_context(path.open("rb"))
            yield from read_stream(stream, label, mapping, origin=str(path.resolve()), warn=warn)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "its gzip data is damaged or cut off"
        raise OffscriptError(f"Cannot read {label}: {cause}.") from None


def read_stream(
    stream: IO[bytes], label: str, mapping: LogMapping, *, origin: str, warn: Warn = log.warning
) -> Iterator[Record]:
    """`label` is the name in messages, and its ending is a hint where content does not tell."""
    records = (
        Record(piece.value, Position(label, piece.line), f"{origin}/{number}", problem=piece.problem)
        for number, piece in enumerate(_pieces(stream, label, mapping, warn))
    )
    return rejoined(records)


def _pieces(stream: IO[bytes], label: str, mapping: LogMapping, warn: Warn) -> Iterator[Piece]:
    head, stream = _peeked(stream)
    if head.startswith(GZIP_MAGIC):
        head, stream = _peeked(gzip.GzipFile(fileobj=stream))  # type: ignore[arg-type]
    for magic, what in _OTHER_KINDS.items():
        if head.startswith(magic):
            raise OffscriptError(f"Cannot read {label}: it is {what}.")
    kind = label.lower().removesuffix(".gz").rpartition(".")[2]
    if head.startswith(b"PAR1"):
        return parquet_rows(stream, label)
    if head.startswith(b"Obj\x01"):
        return avro_rows(stream, label)
    if head[:2] != b"\n\x00" and re.match(rb"\n.{1,4}[\n\x12].*[\x00-\x08\x12\x1a]", head, re.DOTALL):
        return iter([Piece(1, stream.read(limits.RECORD_BYTES + 1))])

    def guessed(encoding: str) -> None:
        warn(
            f"{label} is not Unicode, and was read as {encoding}; if its letters look wrong, pass --encoding."
        )

    lines = lines_of(stream, mapping.encoding, guessed)
    opening = []
    for line in islice(lines, HEAD_LINES):
        opening.append(line)
        if len(line) > HEAD_BYTES:
            break
    lines = chain(opening, lines)
    if kind == "b64":
        whole = enumerate(whole_lines(lines, 2 * limits.RECORD_BYTES), 1)
        return (_from_base64(number, line) for number, line in whole if line.strip())
    is_json = JSON_OPENING.match("".join(opening)) or not "".join(opening).strip()
    if not is_json and (header := find_header(opening, mapping, is_table=kind in ("csv", "tsv"))):
        return table_rows(lines, header)
    if not is_json and kind in ("csv", "tsv"):
        raise OffscriptError(
            f"Cannot read {label}: none of its first {HEAD_LINES} lines is a header with several columns."
        )
    return json_values(lines)


def _peeked(stream: IO[bytes]) -> tuple[bytes, IO[bytes]]:
    """The first bytes, and a stream that still has them. A pipe cannot seek back."""
    head = stream.read(HEAD_BYTES)
    if stream.seekable() and not isinstance(stream, gzip.GzipFile):
        stream.seek(-len(head), io.SEEK_CUR)
        return head, stream
    return head, io.BufferedReader(_Rejoined(head, stream))


class _Rejoined(io.RawIOBase):
    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _from_base64(number: int, line: str) -> Piece:
    try:
        return Piece(number, base64.b64decode(line.strip(), validate=True))
    except (binascii.Error, ValueError):
        return Piece(
            number, line[:200].encode(errors="replace"), Unreadable(Reason.MALFORMED, "it is not base64")
        )
