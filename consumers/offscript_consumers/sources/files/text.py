"""A file as lines of text."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.text import encoding_of, is_plain

# A longer line comes in parts, so that a file without line breaks still streams.
BLOCK_BYTES = 1 << 16
_UNDECODED = re.compile("[\ud800-\udfff]")
_WRONG_ENCODING = "the line is not in its file's encoding: name that with --encoding"
_ESCAPED = "offscript-undecoded"
codecs.register_error(_ESCAPED, lambda error: ("\udcff", error.end))


class Piece(NamedTuple):
    """The bytes of one record, with the line on which they start."""

    line: int
    value: bytes
    problem: Unreadable | None = None


def lines_of(
    stream: IO[bytes], label: str, encoding: str | None, warn: Callable[[str], None]
) -> Iterator[str]:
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
