"""A file's bytes as lines of text, in whatever encoding it was saved."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, NamedTuple

from offscript_consumers.errors import Reason, Unreadable

Warn = Callable[[str], None]
# A longer line comes in parts, so that a file without line breaks still streams.
BLOCK_BYTES = 1 << 16
_UNDECODED = re.compile("[\ud800-\udfff]")
_WRONG_ENCODING = "the line is not in its file's encoding: name that with --encoding"
_ESCAPED = "offscript-undecoded"
codecs.register_error(_ESCAPED, lambda error: ("\udcff", error.end))

# Letters beyond ASCII with the words around them. It ends at a byte that is part of no longer character.
_PASSAGE = re.compile(rb"[^\n\x80-\xff]{0,60}[\x80-\xff].{0,60}[^\x00-/]{0,200}")
_PASSAGES_SAMPLED = 60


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
        # Plain ASCII says nothing about the encoding.
        if decoder is None and (encoding or not block.isascii() or 0 in block):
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


def encoding_of(data: bytes) -> str:
    """Unicode is never left to chardet, which takes short UTF-8 for a code page."""
    # A log that was truncated while it was open starts with NULs.
    name, text = json.detect_encoding(data if any(data[:4]) else b""), data.decode(errors="ignore")
    # Most of the bytes beyond ASCII are valid in UTF-8 that is damaged or cut off, and few in a code page.
    if name != "utf-8" or len(text) - len(text.encode("ascii", "ignore")) >= len(data) - len(text.encode()):
        return name
    # Its tables take 12 MB, and most files are Unicode.
    import chardet

    sample = b"\n".join(passage[0] for passage in islice(_PASSAGE.finditer(data), _PASSAGES_SAMPLED))
    return chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"] or name


def file_text(data: bytes) -> str:
    return data.decode(encoding_of(data))
