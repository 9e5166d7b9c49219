"""Text in the encodings that editors and spreadsheets save."""

import io
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from offscript_consumers.errors import Reason, Unreadable

# A longer line comes in parts, so that a file without line breaks still streams.
PART_CHARACTERS = 1 << 18
_UNDECODED = re.compile("[\udc80-\udcff]")
# Western European text has few accents in a row. Cyrillic or Japanese in a legacy encoding has many.
_NOT_WESTERN = re.compile("[\udc80-\udcff]{4}|[^\x00-\x7f\udc80-\udcff]")


class Piece(NamedTuple):
    """What will become a record."""

    line: int
    value: bytes
    problem: Unreadable | None = None


def lines_of(stream: IO[bytes], head: bytes) -> Iterator[str]:
    """Lines that end in a line feed whatever the file has. Bytes that are not UTF-8 stay as surrogates."""
    encoding = _encoding(head)
    text = io.TextIOWrapper(stream, encoding, "surrogateescape" if encoding == "utf-8" else "replace")
    try:
        while line := text.readline(PART_CHARACTERS):
            # Files that were joined keep their byte-order marks.
            yield line.removeprefix("\ufeff")
    finally:
        # The stream is the caller's to close.
        if not stream.closed:
            text.detach()


def as_piece(line: int, text: str) -> Piece:
    """Text that is not UTF-8 is read as Windows-1252, where that is plausible."""
    raw = text.encode(errors="surrogateescape")
    if not _UNDECODED.search(text):
        return Piece(line, raw)
    try:
        if not _NOT_WESTERN.search(text):
            return Piece(line, raw.decode("cp1252").encode())
    except UnicodeDecodeError:
        pass
    return Piece(
        line, raw, Unreadable(Reason.MALFORMED, "the text is not UTF-8 or Windows-1252: save it as UTF-8")
    )


def _encoding(head: bytes) -> str:
    if head.startswith((b"\xff\xfe\x00\x00", b"\x00\x00\xfe\xff")):
        return "utf-32"
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "utf-16"
    # Without a mark, UTF-16 shows in the zero byte beside each ASCII character.
    even, odd = head[:200:2].count(0), head[1:200:2].count(0)
    if max(even, odd) > len(head[:200]) / 4 > 4 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"
