"""Parquet, through the extra. Each row becomes a JSON object."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from typing import IO

from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.files.text import Piece

BATCH_ROWS = 256


def parquet_rows(stream: IO[bytes], label: str) -> Iterator[Piece]:
    if find_spec("pyarrow") is None:
        raise OffscriptError(
            f"Reading {label} needs the parquet extra: run pip install '.[parquet]' in Offscript's folder."
        )
    from pyarrow import ArrowException, parquet

    with tempfile.TemporaryFile() as copy:
        # Its index is at the end, so a pipe must be saved first.
        if not stream.seekable():
            shutil.copyfileobj(stream, copy)
            stream = copy
        try:
            rows = (
                row
                for batch in parquet.ParquetFile(stream).iter_batches(BATCH_ROWS)
                for row in batch.to_pylist()
            )
            for number, row in enumerate(rows, 1):
                present = {name: value for name, value in row.items() if value is not None}
                yield Piece(number, json.dumps(present, default=_as_text).encode())
        except (ArrowException, OSError, ValueError) as error:
            raise OffscriptError(f"Cannot read {label} as Parquet: {str(error).rstrip('.')}.") from None


def _as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
