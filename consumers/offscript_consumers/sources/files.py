"""Records from files, as people save them: the content tells the kind, and everything streams.

Each row of a table, Avro or Parquet becomes a JSON object.
"""

import base64
import codecs
import csv
import gzip
import io
import json
import logging
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from importlib.util import find_spec
from itertools import chain, islice, product
from pathlib import Path
from typing import IO, Any, NamedTuple

import fastavro

from offscript_consumers import limits
from offscript_consumers.errors import OffscriptError, Reason, Unreadable
from offscript_consumers.events import Position, Record
from offscript_consumers.formats import plain
from offscript_consumers.formats.decoding import is_bare_message
from offscript_consumers.formats.details import RESULT_FIELDS
from offscript_consumers.formats.envelopes import rejoined
from offscript_consumers.formats.fields import maybe_json, spelling
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.payloads import GZIP_MAGIC, JSON_OPENING, encoding_of, is_plain
from offscript_consumers.formats.values import quoted, storable

Warn = Callable[[str], None]
# A longer line comes in parts, so that a file without line breaks still streams.
BLOCK_BYTES = 1 << 16
_UNDECODED = re.compile("[\ud800-\udfff]")
_WRONG_ENCODING = "the line is not in its file's encoding: name that with --encoding"
_ESCAPED = "offscript-undecoded"
codecs.register_error(_ESCAPED, lambda error: ("\udcff", error.end))

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"[\s,:\x1e]*")
_ARRAY_OPENING = re.compile(r"\[\s*(?=[{\[\]])")
# tau2-bench's results are one object, which is often larger than a record may be.
_TAU2_OPENING = re.compile(r'\s*\{\s*"timestamp":[^,]*,\s*"info":\s*\{\s*"git_commit"')
_LONGEST_LITERAL = len("-Infinity")

DELIMITERS = ",;\t|"
# Columns whose cells hold JSON.
_NESTED = ("turns", "messages", "conversations", "request", "response", "message_data")
_ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)

log = logging.getLogger(__name__)

STANDARD_INPUT = "-"
HEAD_BYTES, HEAD_LINES = 4096, 30
_LOG_SUFFIX = re.compile(r".\.(jsonl?|ndjson|log|txt|[ct]sv|parquet|avro|b64|pb|gz)(\.|$)", re.IGNORECASE)
_OTLP_OPENING = re.compile(rb"\n(?!\x00).{1,4}[\n\x12].*[\x00-\x08\x12\x1a]", re.DOTALL)
_OTHER_KINDS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet: unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel file: save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz: unpack it, or use gzip",
    b"BZh91": "compressed with bzip2: unpack it, or use gzip",
}

BATCH_ROWS = 256
# What fastavro raises on bytes that do not follow their schema.
AVRO_ERRORS = (ArithmeticError, EOFError, LookupError, MemoryError, RecursionError, TypeError, ValueError)


class Piece(NamedTuple):
    """The bytes of one record, with the line on which they start."""

    line: int
    value: bytes
    problem: Unreadable | None = None


def lines_of(stream: IO[bytes], label: str, encoding: str | None, warn: Warn) -> Iterator[str]:
    """Lines that end in a line feed, whatever line breaks the file has."""
    newlines, decoder, rest = io.IncrementalNewlineDecoder(None, translate=True), None, ""
    while True:
        block = stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES)
        if decoder is None and (encoding or not is_plain(block)):
            name = encoding or encoding_of(block)
            decoder = codecs.getincrementaldecoder(name)(_ESCAPED)
            if encoding is None and not name.lower().startswith("utf"):
                advice = "if its letters look wrong, pass --encoding"
                warn(f"{label} is not Unicode, and was read as {name}; {advice}.")
        text = block.decode() if decoder is None else decoder.decode(block, not block)
        *lines, rest = (rest + newlines.decode(text, not block)).split("\n")
        # Files that were joined keep their byte-order marks.
        yield from (line.removeprefix("\ufeff") + "\n" for line in lines)
        if rest and (not block or len(rest) > BLOCK_BYTES):
            yield rest.removeprefix("\ufeff")
            rest = ""
        if not block:
            return


def whole_lines(parts: Iterator[str], most: int) -> Iterator[str]:
    """Joins what `lines_of` gave in parts. A line is cut a little after `most` characters."""
    line = ""
    for part in parts:
        line += part if len(line) <= most else "\n" * part.endswith("\n")
        if part.endswith("\n"):
            yield line
            line = ""
    if line:
        yield line


def as_piece(line: int, text: str, problem: Unreadable | None = None) -> Piece:
    if problem is None and _UNDECODED.search(text):
        problem = Unreadable(Reason.MALFORMED, _WRONG_ENCODING)
    return Piece(line, text.encode(errors="replace"), problem)


def json_values(lines: Iterator[str], *, under: str | None = None) -> Iterator[Piece]:
    """JSON Lines, pretty-printed JSON and arrays, one value at a time. A bad value costs only itself.

    With `under`, the values are in the array that an object has under this key.
    """
    scanner, in_array = _Scanner(lines), False
    while (character := scanner.skip_blanks()) is not None:
        if under and not in_array and character != "[":
            scanner.skip_field(unless=under)
        elif character == "]" if in_array else character == "[" and scanner.opens_batch():
            scanner.take(1)
            in_array = not in_array
        else:
            yield scanner.value()
    if in_array:
        problem = Unreadable(Reason.MALFORMED, "the array is not closed: is the file cut off?")
        yield Piece(scanner.line, b"", problem)


class _Scanner:
    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, self._text, self._at = lines, "", 0
        self.line, self._column = 1, 0

    def skip_blanks(self) -> str | None:
        while True:
            self.take(_BETWEEN.match(self._text, self._at).end() - self._at)  # type: ignore[union-attr]
            if self._at < len(self._text):
                return self._text[self._at]
            if not self._read_more():
                return None

    def opens_batch(self) -> bool:
        """Whether this array holds records. An array of bare messages is itself a record."""
        while not self._text[self._at + 1 : self._at + 1000].strip() and self._read_more():
            pass
        opening = _ARRAY_OPENING.match(self._text, self._at)
        return opening is not None and not is_bare_message(self._parse(len(opening[0]))[0])

    def skip_field(self, unless: str) -> None:
        """Passes a brace, or a key with its value. The value of `unless` is left to be read."""
        key, length = self._parse(0) if self._text[self._at] == '"' else (None, 1)
        self.take(length or 1)
        if key not in (None, unless) and self.skip_blanks():
            self.take(self._parse(0)[1] or 1)

    def value(self) -> Piece:
        line = self.line
        length = self._parse(0)[1] if self._text[self._at] in "{[" else None
        return self._damaged() if length is None else as_piece(line, self.take(length))

    def take(self, length: int) -> str:
        taken, self._at = self._text[self._at : self._at + length], self._at + length
        self.line += taken.count("\n")
        self._column = length - taken.rfind("\n") - 1 if "\n" in taken else self._column + length
        return taken

    def _parse(self, offset: int) -> tuple[object, int | None]:
        """The value at this offset, and its end. More text is read while the value may be incomplete."""
        while True:
            try:
                parsed, end = _DECODER.raw_decode(self._text, self._at + offset)
                return parsed, end - self._at
            except json.JSONDecodeError as error:
                is_at_end = error.pos >= len(self._text) - _LONGEST_LITERAL
                is_cut = is_at_end or error.msg.startswith("Unterminated")
            except (RecursionError, ValueError):
                is_cut = False
            if not (is_cut and len(self._text) - self._at <= limits.RECORD_BYTES and self._read_more()):
                return None, None

    def _damaged(self) -> Piece:
        """The rest of the line. A pretty-printed object goes on to its closing brace."""
        line, indent = self.line, self._column
        kept = self._rest_of_line()
        if kept.strip() == "{":
            while self._at < len(self._text) or self._read_more():
                upcoming = self._text[self._at : self._at + indent + 1]
                if upcoming.lstrip() == "{":
                    break
                following = self._rest_of_line()
                kept += following if len(kept) <= limits.RECORD_BYTES else ""
                if upcoming.strip():
                    break
        return as_piece(line, kept)

    def _rest_of_line(self) -> str:
        """Text past the size limit is dropped. Enough is kept for the record to be refused as too large."""
        kept = ""
        while True:
            end = self._text.find("\n", self._at)
            part = self.take((len(self._text) if end < 0 else end + 1) - self._at)
            kept += part if len(kept) <= limits.RECORD_BYTES else ""
            if end >= 0 or not self._read_more():
                return kept

    def _read_more(self) -> bool:
        """At least doubles what is held, so that retrying a long value costs linear time in all."""
        parts, wanted = [self._text[self._at :]], len(self._text) - self._at
        for line in self._lines:
            parts.append(line)
            if (wanted := wanted - len(line)) < 0:
                break
        self._text, self._at = "".join(parts), 0
        return len(parts) > 1


class Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]


def find_header(opening: Sequence[str], mapping: LogMapping, *, is_table: bool) -> Header | None:
    """The first line with known columns, as titles may precede it. A table falls back on its widest line."""
    named = {spelling(re.split(r"[.\[]", path)[0]) for path in mapping.paths.values()}
    roles = {*plain.ROLE_FIELDS, spelling(mapping.role or "role")}
    texts = {*plain.TEXT_FIELDS, spelling(mapping.text or "text")}
    candidates = []
    for (index, line), delimiter in product(enumerate(opening), DELIMITERS):
        with suppress(csv.Error):
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            candidates += [Header(index, delimiter, list(map(spelling, cells)))] if len(cells) > 1 else []
    for header in candidates:
        columns = set(header.columns)
        has_turn = columns & roles and columns & texts
        has_json = columns & {*_NESTED} or (columns & texts and columns & {*plain.ID_FIELDS})
        if has_turn or has_json or len(columns & named) > 1:
            return header
    # Names are short and distinct, and a row that is split at the wrong mark has a cell that is neither.
    plausible = (h for h in candidates if all(len(c) < 50 for c in h.columns) and is_table)
    return max(plausible, key=lambda header: len({*header.columns} - {""}), default=None)


def table_rows(lines: Iterator[str], header: Header) -> Iterator[Piece]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_BYTES))
    number, raw = header.line + 2, list[str]()

    def recorded() -> Iterator[str]:
        for line in whole_lines(islice(lines, header.line + 1, None), limits.RECORD_BYTES):
            raw.append(line)
            yield line

    rows = csv.reader(recorded(), delimiter=header.delimiter, skipinitialspace=True, strict=True)
    while True:
        try:
            cells = next(rows, None)
        except csv.Error:
            # TSV is often written without any quoting.
            cells = (text := "".join(raw)).split(header.delimiter)
            cells = cells if text.count("\n") <= 1 and len(cells) == len(header.columns) else [text]
        if cells is None:
            return
        cells = [cell.strip() for cell in cells]
        if any(cells) and [spelling(cell) for cell in cells] != header.columns:
            yield _piece(number, cells, "".join(raw), header)
        number += len(raw)
        raw.clear()


def _piece(number: int, cells: list[str], raw: str, header: Header) -> Piece:
    # Some programs leave out empty cells at the end of a row, so only the essential cells must be there.
    needed = (*plain.ROLE_FIELDS, *plain.TEXT_FIELDS, *plain.TIME_FIELDS, *_NESTED)
    if any(cells[len(header.columns) :]) or set(needed).intersection(header.columns[len(cells) :]):
        problem = f"the row has {len(cells)} cells and the header {len(header.columns)}: check its quotes"
        return as_piece(number, raw, Unreadable(Reason.MALFORMED, problem))
    row: dict[str, object] = {}
    for column, cell in zip(header.columns, cells, strict=False):
        if column in (*plain.ID_FIELDS, *plain.TIME_FIELDS) and _ROUNDED_NUMBER.fullmatch(cell):
            problem = f"a spreadsheet has rounded the {column} to {quoted(cell)}: format the column as text"
            return as_piece(number, raw, Unreadable(Reason.INVALID_FIELD, problem))
        if row.get(column) in (None, "") and (cell or column not in RESULT_FIELDS):
            row[column] = maybe_json(cell) if column in _NESTED else cell
    text = json.dumps(row, ensure_ascii=False)
    # An escape in a JSON cell can stand for half a character, which has no UTF-8.
    return as_piece(number, raw)._replace(value=storable(text).encode())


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
            yield from parquet_rows(stream, label, can_seek=source.seekable() and not is_gzipped)
        elif head.startswith(b"Obj\x01"):
            yield from avro_rows(stream, label)
        elif _OTLP_OPENING.match(head):
            yield Piece(1, stream.read(limits.RECORD_BYTES + 1))
        else:
            yield from _text_pieces(lines_of(stream, label, mapping.encoding, warn), label, mapping)
    except (gzip.BadGzipFile, EOFError, zlib.error):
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
        if header := find_header(opening, mapping, is_table=is_table):
            return table_rows(lines, header)
        if is_table:
            problem = f"none of its first {HEAD_LINES} lines is a header with several columns"
            raise OffscriptError(f"Cannot read {label}: {problem}.")
    return json_values(lines, under="simulations" if _TAU2_OPENING.match(text) else None)


def _from_base64(number: int, line: str) -> Piece:
    try:
        return Piece(number, base64.b64decode(line.strip(), validate=True))
    except ValueError:
        return as_piece(number, line[:200], Unreadable(Reason.MALFORMED, "it is not base64"))


def avro_rows(stream: IO[bytes], label: str) -> Iterator[Piece]:
    try:
        yield from (Piece(number, row_as_json(row)) for number, row in enumerate(fastavro.reader(stream), 1))
    except AVRO_ERRORS as error:
        raise OffscriptError(f"Cannot read {label} as Avro: {str(error).rstrip('.')}.") from None


def parquet_rows(stream: IO[bytes], label: str, *, can_seek: bool) -> Iterator[Piece]:
    if find_spec("pyarrow") is None:
        advice = "run pip install '.[parquet]' in Offscript's folder"
        raise OffscriptError(f"Reading {label} needs the parquet extra: {advice}.")
    from pyarrow import ArrowException, parquet

    with tempfile.TemporaryFile() as copy:
        # Parquet's index is at the end, so a pipe must be saved first.
        if not can_seek:
            shutil.copyfileobj(stream, copy)
        try:
            batches = parquet.ParquetFile(stream if can_seek else copy).iter_batches(BATCH_ROWS)
            rows = (row for batch in batches for row in batch.to_pylist())
            yield from (Piece(number, row_as_json(row)) for number, row in enumerate(rows, 1))
        except (ArrowException, OSError, ValueError) as error:
            raise OffscriptError(f"Cannot read {label} as Parquet: {str(error).rstrip('.')}.") from None


def row_as_json(row: object) -> bytes:
    """Leaves out nulls, which a typed row has in every column that it does not use."""
    present = {k: v for k, v in row.items() if v is not None} if isinstance(row, dict) else row
    text = json.dumps(present, default=lambda v: v.decode(errors="replace") if type(v) is bytes else str(v))
    return text.encode()
