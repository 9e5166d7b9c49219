"""Bytes to text."""

from itertools import islice

import chardet

# Unicode, and the code pages in which Windows saves text.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "cp949", "gb18030"),
)
_LINES_SAMPLED = 200


def is_plain(data: bytes) -> bool:
    """Plain ASCII says nothing about a file's encoding."""
    return data.isascii() and 0 not in data


def encoding_of(data: bytes) -> str:
    """Plain lines are left out of the guess, because they would outweigh the others."""
    telling = islice((line for line in data.splitlines(True) if not is_plain(line)), _LINES_SAMPLED)
    return chardet.detect(b"".join(telling), include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def file_text(data: bytes) -> str:
    return data.decode(encoding_of(data))
