"""What a format's reader finds in a record."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event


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
