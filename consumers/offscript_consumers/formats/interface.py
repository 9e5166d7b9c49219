"""What a format is: a module with a name, a test and a reader."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats.fields import Json
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.records import Subject


@dataclass(frozen=True, slots=True)
class Skipped:
    """Something that is understood, and says nothing about a conversation."""

    what: str


@dataclass(frozen=True, slots=True)
class Inner:
    """A payload to be recognised in its turn: parsed JSON, or a line of text."""

    payload: object
    # Used if the payload has no time of its own.
    timestamp: float | None = None
    # Logs carry all kinds of things, so what is not recognised in one is skipped and not rejected.
    from_log: bool = False


class UnreadableItem(Unreadable):
    """With what could be told of the item, such as its conversation."""

    def __init__(self, reason: Reason, detail: str, subject: Subject) -> None:
        super().__init__(reason, detail)
        self.subject = subject


# An Unreadable that is yielded rejects one item of a batch; one that is raised rejects the rest.
Found = Event | Skipped | Inner | Unreadable

LOG_LINE = Skipped("ordinary log lines")


class Reader(Protocol):
    NAME: str

    def read(self, data: Json, mapping: LogMapping) -> Iterable[Found]: ...


class Format(Reader, Protocol):
    def recognises(self, data: Json) -> bool: ...
