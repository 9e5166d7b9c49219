"""Rows as CSV or JSON Lines."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from offscript.periods import written

Format = Literal["jsonl", "csv"]
MEDIA_TYPES: dict[Format, str] = {"jsonl": "application/x-ndjson", "csv": "text/csv"}
# A spreadsheet would run a cell that begins with one of these.
_FORMULA = ("=", "+", "-", "@")


def json_lines(rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    return (f"{json.dumps(row)}\n" for row in rows)


def csv_line(cells: Sequence[object]) -> str:
    csv.writer(line := io.StringIO()).writerow(map(_as_text, cells))
    return line.getvalue()


def iso_time(seconds: float) -> str:
    return written(seconds, "%Y-%m-%dT%H:%M:%SZ")


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA) else cell
