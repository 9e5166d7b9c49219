"""The formats in which lists leave the service. None holds a whole list in memory."""

import csv
import io
import json
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from offscript.notation import iso_time

Format = Literal["jsonl", "csv", "xlsx"]
MEDIA_TYPES: dict[Format, str] = {
    "jsonl": "application/x-ndjson",
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
Rows = Iterable[Mapping[str, Any]]
# Excel's limit, less the heading.
ROWS_PER_SHEET = 1_048_575
# A spreadsheet would run a CSV cell that begins with one of these.
_FORMULA = ("=", "+", "-", "@")
_TIMES = ("logged_at", "marked_at")


def written(form: Format, columns: Sequence[str], rows: Rows, *, marks_utf8: bool = False) -> Iterator[bytes]:
    """JSON Lines has every key. Without a byte order mark, Excel reads a CSV in the machine's code page."""
    if form == "jsonl":
        return (f"{json.dumps(row)}\n".encode() for row in rows)
    cells = ([iso_time(row[key]) if key in _TIMES else row.get(key) for key in columns] for row in rows)
    if form == "xlsx":
        return _workbook(columns, cells)
    return chain([BOM_UTF8] * marks_utf8, map(_csv_line, chain([columns], cells)))


def _csv_line(cells: Sequence[object]) -> bytes:
    safe = (f"'{c}" if isinstance(c, str) and c.lstrip().startswith(_FORMULA) else c for c in cells)
    csv.writer(line := io.StringIO()).writerow(safe)
    return line.getvalue().encode()


def _workbook(columns: Sequence[str], rows: Iterator[Sequence[object]]) -> Iterator[bytes]:
    """Every cell is text, so that an id keeps its zeros and all of its digits."""
    # Every command imports this module, and few need the library.
    from xlsxwriter import Workbook

    with TemporaryDirectory() as folder:
        path, first = Path(folder, "export.xlsx"), list(islice(rows, 1))
        with Workbook(path, {"constant_memory": True, "tmpdir": folder, "use_zip64": True}) as book:
            as_text = book.add_format({"num_format": "@"})
            while first or not book.worksheets():
                (sheet := book.add_worksheet()).set_column(0, len(columns) - 1, 24)
                for number, row in enumerate(chain([columns], first, islice(rows, ROWS_PER_SHEET - 1))):
                    for column, cell in enumerate(row):
                        if cell not in (None, ""):
                            sheet.write_string(number, column, str(cell), as_text)
                first = list(islice(rows, 1))
        with path.open("rb") as file:
            yield from iter(lambda: file.read(2**16), b"")
