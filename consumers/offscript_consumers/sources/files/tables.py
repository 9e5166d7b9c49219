"""CSV and TSV. Each row becomes a JSON object."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from offscript_consumers import limits
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats import plain
from offscript_consumers.formats.details import RESULT_FIELDS
from offscript_consumers.formats.fields import maybe_json, quoted, spelling, storable
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.sources.files.text import Piece, as_piece, whole_lines

DELIMITERS = ",;\t|"
# Columns whose cells hold JSON.
_NESTED = ("turns", "messages", "conversations", "request", "response")
_ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)


class Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]


def find_header(opening: Sequence[str], mapping: LogMapping, *, is_table: bool) -> Header | None:
    """The first line with known columns, as titles may precede it. A table falls back on its widest line."""
    named = {spelling(re.split(r"[.\[]", path)[0]) for path in mapping.paths.values()}
    roles = {*plain.ROLE_FIELDS, spelling(mapping.role or "role")}
    texts = {*plain.TEXT_FIELDS, spelling(mapping.text or "text")}
    candidates = [header for index, line in enumerate(opening) for header in _splits(index, line)]
    for header in candidates:
        columns = set(header.columns)
        has_turn = columns & roles and columns & texts
        has_json = columns & {*_NESTED} or (columns & texts and columns & {*plain.ID_FIELDS})
        if has_turn or has_json or len(columns & named) > 1:
            return header
    # Names are short and distinct, and a row that is split at the wrong mark has a cell that is neither.
    plausible = (h for h in candidates if all(len(c) < 50 for c in h.columns) and is_table)
    return max(plausible, key=lambda header: len({*header.columns} - {""}), default=None)


def _splits(index: int, line: str) -> Iterator[Header]:
    for delimiter in DELIMITERS:
        with suppress(csv.Error):
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            if len(cells) > 1:
                yield Header(index, delimiter, [spelling(cell) for cell in cells])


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
