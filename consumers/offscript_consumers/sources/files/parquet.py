"""Parquet, through the extra. Each row becomes a JSON object."""

import shutil
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from typing import IO

from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.files.text import Piece, row_as_json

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
                yield Piece(number, row_as_json(row))
        except (ArrowException, OSError, ValueError) as error:
            raise OffscriptError(f"Cannot read {label} as Parquet: {str(error).rstrip('.')}.") from None
