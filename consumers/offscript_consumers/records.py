"""Raw input, and where it came from."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from offscript_consumers import limits
from offscript_consumers.errors import Reason, Subject, Unreadable

# Control characters other than white space, and bytes that are not UTF-8.
_BINARY = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\udc80-\udcff]")
# A name is stripped, its NULs become U+FFFD, and its bytes that are not UTF-8 are written \xNN.
_LOST_IN_A_NAME = re.compile(r"\A\s|\s\Z|\ufffd|\\(?=x)")


@dataclass(frozen=True, slots=True)
class Position:
    """A topic, partition and offset; or, without a partition, a file or request and a line."""

    source: str
    offset: int
    partition: int | None = None

    def __str__(self) -> str:
        if self.partition is None:
            return f"{self.source}, line {self.offset}" if self.offset else self.source
        return f"topic {self.source}, partition {self.partition}, offset {self.offset}"


@dataclass(frozen=True, slots=True)
class Record:
    value: bytes
    position: Position
    # Equal for two deliveries of one record, and for nothing else.
    origin: str
    # When the broker or the server took it, in seconds. Orders turns that carry no time.
    received_at: float = 0.0
    key: bytes | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()
    # Set by a source that could not make a record of these bytes.
    problem: Unreadable | None = None
    # Also after decompression.
    most_bytes: int = limits.RECORD_BYTES

    def with_distinct_labels(self) -> Self:
        """Escape binary keys and headers, so that different bytes give different names."""
        key, headers = _escaped(self.key), tuple((name, _escaped(value)) for name, value in self.headers)
        return self if (key, headers) == (self.key, self.headers) else replace(self, key=key, headers=headers)


def _escaped(label: bytes | None) -> bytes | None:
    if not label or not _BINARY.search(text := label.decode(errors="surrogateescape")):
        return label
    text = _LOST_IN_A_NAME.sub(lambda lost: "".join(f"\\x{byte:02x}" for byte in lost[0].encode()), text)
    return text.encode(errors="surrogateescape")


class Reject(NamedTuple):
    reason: Reason
    detail: str
    record: Record
    subject: Subject = Subject()

    def __str__(self) -> str:
        return f"{self.record.position}: {self.detail}"
