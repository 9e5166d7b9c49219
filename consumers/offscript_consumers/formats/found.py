"""What a reader finds in a record. A part that it does not understand may be a lost turn, so is counted."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event

# A type comes from the log and becomes a metric's label, so only a few plain words are kept.
MOST_TYPES = 32
OTHER = "other"
_TYPE = re.compile(r"[A-Za-z_](?!.*[0-9]{4})[A-Za-z0-9_.:-]{0,47}")
# A context variable spares passing the counter through every function of every reader.
_counts: ContextVar[Counter[str]] = ContextVar("unknown parts")


class Skipped(str):
    """Names a kind of data that is understood, and says nothing about a conversation."""


class Inner(NamedTuple):
    """A nested payload whose format is still to be recognised: parsed JSON, or a line of text."""

    payload: object
    # Used if the payload has no timestamp.
    timestamp: float | None = None
    # Logs carry all kinds of lines, so an unrecognised line is skipped and not rejected.
    from_log: bool = False


# Yielding an Unreadable rejects one item of a batch. Raising it rejects the rest of the batch.
Found = Event | Skipped | Inner | Unreadable

LOG_LINE = Skipped("ordinary log lines")


def guarded(read: Callable[..., Found | Iterable[Found]], *arguments: object) -> Iterator[Found]:
    """What a reader returns or yields, and then any error that stopped it."""
    try:
        found = read(*arguments)
        yield from [found] if isinstance(found, Found) else found
    except Unreadable as error:
        yield error
    # Readers assume their format's shape, so these errors mean that the record departs from it.
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        kind = type(error).__name__
        yield Unreadable(Reason.INVALID_FIELD, f"a field has the wrong type for its format ({kind})")


def not_understood(kind: object) -> None:
    """Any reader calls this with the type of a part that it leaves out without knowing what it is."""
    name = kind if isinstance(kind, str) and _TYPE.fullmatch(kind) else OTHER
    counts = _counts.get(Counter())
    counts[bounded_type(name, counts)] += 1


@contextmanager
def counted_in(counts: Counter[str]) -> Iterator[None]:
    token = _counts.set(counts)
    try:
        yield
    finally:
        _counts.reset(token)


def bounded_type(name: str, known: Collection[str]) -> str:
    return name if name in known or len(known) < MOST_TYPES else OTHER
