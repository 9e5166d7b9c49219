"""The parts of a record that no reader understood. Each may be a lost turn, so all are counted."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# A type comes from the log and becomes a metric's label, so only a few plain words are kept.
MOST_TYPES = 32
OTHER = "other"
_TYPE = re.compile(r"[A-Za-z_](?!.*[0-9]{4})[A-Za-z0-9_.:-]{0,47}")
# A context variable spares passing the counter through every function of every reader.
_counts: ContextVar[Counter[str]] = ContextVar("unknown parts")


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
