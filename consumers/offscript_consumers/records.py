"""Raw input, and where it came from."""

from dataclasses import dataclass

from offscript_consumers.errors import Reason, Unreadable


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


@dataclass(frozen=True, slots=True)
class Subject:
    """What can be told of something that could not be read."""

    conversation_id: str | None = None
    # False if the id was only spotted in damaged bytes, which no mapping or resend could ever mend.
    holds_back: bool = False
    # By these the turn is known again when it is sent in a mended record.
    text: str | None = None
    timestamp: float | None = None
    # The part of the record to show, where the rest may be of other conversations.
    quote: str | None = None


@dataclass(frozen=True, slots=True)
class Reject:
    reason: Reason
    detail: str
    record: Record
    subject: Subject = Subject()

    def __str__(self) -> str:
        return f"{self.record.position}: {self.detail}"
