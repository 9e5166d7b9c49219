"""A file as lines of text."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.text import encoding_of, is_plain

# A longer line comes in parts, so that a file without line breaks still streams.
BLOCK_BYTES = 1 << 16
_UNDECODED = re.compile("[\ud800-\udfff]")
_ESCAPED = "offscript-undecoded"
codecs.register_error(_ESCAPED, lambda error: ("\udcff", error.end))


class Piece(NamedTuple):
    """What will become a record."""

    line: int
    value: bytes
    problem: Unreadable | None = None


def lines_of(stream: IO[bytes], encoding: str | None, guessed: Callable[[str], None]) -> Iterator[str]:
    """Lines that end in a line feed whatever the file has. `guessed` hears of a code page."""
    newlines, decoder, rest = io.IncrementalNewlineDecoder(None, translate=True), None, ""
    while True:
        block = stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES)
        if decoder is None and (encoding or not is_plain(block)):
            name = encoding or encoding_of(block)
            decoder = codecs.getincrementaldecoder(name)(_ESCAPED)
            if encoding is None and not name.lower().startswith("utf"):
                guessed(name)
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


def as_piece(line: int, text: str) -> Piece:
    problem = Unreadable(
        Reason.MALFORMED, "the line is not in its file's encoding: name that with --encoding"
    )
    return Piece(line, text.encode(errors="replace"), problem if _UNDECODED.search(text) else None)


def row_as_json(row: object) -> bytes:
    """Of a typed file, whose rows have a null in every column that they do not use."""
    present = {k: v for k, v in row.items() if v is not None} if isinstance(row, dict) else row
    return json.dumps(present, default=_as_text).encode()


def _as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
