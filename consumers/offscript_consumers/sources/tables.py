"""CSV, Avro and Parquet. Each row becomes a JSON object."""

import csv
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice, product
from typing import IO, NamedTuple

import fastavro

from offscript_consumers import limits
from offscript_consumers.errors import OffscriptError, Reason, Unreadable
from offscript_consumers.formats import plain
from offscript_consumers.formats.details import RESULT_FIELDS
from offscript_consumers.formats.fields import maybe_json, spelling
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.values import quoted, storable
from offscript_consumers.sources.text import Piece, as_piece, whole_lines

DELIMITERS = ",;\t|"
# Columns whose cells hold JSON.
_NESTED = ("turns", "messages", "conversations", "request", "response", "message_data")
_ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)

BATCH_ROWS = 256
# What fastavro raises on bytes that do not follow their schema.
AVRO_ERRORS = (ArithmeticError, EOFError, LookupError, MemoryError, RecursionError, TypeError, ValueError)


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


def csv_rows(lines: Iterator[str], header: Header) -> Iterator[Piece]:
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
