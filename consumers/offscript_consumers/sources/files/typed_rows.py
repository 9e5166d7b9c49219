"""Avro and Parquet files. Each row becomes a JSON object."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from typing import IO

import fastavro

from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.files.text import Piece

BATCH_ROWS = 256
# What fastavro raises on bytes that do not follow their schema.
AVRO_ERRORS = (ArithmeticError, EOFError, LookupError, MemoryError, RecursionError, TypeError, ValueError)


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
    return json.dumps(present, default=_as_text).encode()


def _as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
