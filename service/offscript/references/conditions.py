"""Choose conversations by a field of their log, as in `outcome=resolved` or `rating>=4`."""

import math
import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from offscript_consumers import limits
from offscript_consumers.conversation import Conversation, Metadata, Scalar
from offscript_consumers.errors import OffscriptError, Unreadable
from offscript_consumers.events import Record
from offscript_consumers.formats.fields import spelling
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.payloads import parse_bytes
from offscript_consumers.formats.values import flattened, quoted

MOST_CONDITIONS, MOST_LABELS = 10, 10
# Limits on the field names and values that an error lists.
RECORDS_SEARCHED, MOST_NAMES, NAMES_SHOWN, VALUES_SHOWN = 200, 1_000, 40, 5
# `rating=>4` is a slip, and `tenant=<none>` is not.
_WRITTEN = re.compile(r"([^=!<>]+)(!=|>=|<=|==?|>|<)\s*(?!=|[<>][\s\d.-])(\S.*)", re.DOTALL)
_ORDERS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_OPPOSITES = (("true", "false"), ("1", "0"), ("yes", "no"))
# A record's field reaches its conversation as metadata, keyed by this prefix and the condition's number.
_CARRIED = "\x1f"


@dataclass(frozen=True, slots=True)
class Condition:
    field: str
    sign: str
    value: str

    def __str__(self) -> str:
        return f"{self.field}{self.sign}{self.value}"

    def holds(self, found: Scalar | None) -> bool:
        """Without the field, only `!=` holds: a log may name just the exceptions."""
        number, wanted = _number(found), _number(self.value)
        if self.sign in _ORDERS:
            return number is not None and wanted is not None and _ORDERS[self.sign](number, wanted)
        if isinstance(found, bool) or self.value.lower() in ("true", "false"):
            is_same = str(found).lower() == self.value.lower()
        else:
            is_same = found == self.value if number is None else number == wanted
        return is_same == (self.sign == "=")


def parse(written: str) -> Condition:
    match = _WRITTEN.fullmatch(written.strip())
    if match is None:
        raise OffscriptError(
            f"Cannot read the condition {quoted(written)}: write a field, one of = != >= <= > <, and a "
            "value, as in 'rating>=4'. In a shell, > and < need the quotes."
        )
    condition = Condition(match[1].strip(), match[2].replace("==", "="), match[3].strip())
    if condition.sign in _ORDERS and _number(condition.value) is None:
        raise OffscriptError(f"The condition {quoted(written)} needs a number after {condition.sign}.")
    return condition


def parse_all(written: Sequence[str]) -> list[Condition]:
    if len(written) > MOST_CONDITIONS:
        raise OffscriptError(f"Give at most {MOST_CONDITIONS} conditions.")
    return list(map(parse, written))


def are_met(conditions: Sequence[Condition], metadata: Metadata) -> bool:
    return all(c.holds(_look_up(metadata, c.field, _CARRIED)) for c in conditions)


class Sieve:
    """Passes the conversations that meet every condition, and remembers enough to explain a mistake."""

    def __init__(self, written: Sequence[str] = ()) -> None:
        self.conditions = parse_all(written)
        self.passed = self.left_out = 0
        self._names: dict[str, None] = {}
        self._values = [Counter[str]() for _ in self.conditions]

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions))

    def widened(self, mapping: LogMapping) -> LogMapping:
        """A mapping with which the conditions also see fields that are not metadata."""
        paths = {f"{_CARRIED}{n}": condition.field for n, condition in enumerate(self.conditions)}
        both = [*paths.items(), *mapping.metadata.items()]
        return replace(mapping, metadata=dict(both[: limits.METADATA_KEYS]))

    def watching(self, records: Iterable[Record]) -> Iterator[Record]:
        """Pass the records through, and note the field names of the first few."""
        for count, record in enumerate(records):
            if self.conditions and count < RECORDS_SEARCHED:
                with suppress(Unreadable, RecursionError):
                    self._note(name for name, _ in flattened(parse_bytes(record.value)))
            yield record

    def passes(self, conversation: Conversation) -> bool:
        holds = True
        self._note(conversation.metadata if self.conditions else ())
        for number, (condition, values) in enumerate(zip(self.conditions, self._values, strict=True)):
            found = _look_up(conversation.metadata, condition.field, f"{_CARRIED}{number}")
            if found is not None and len(values) < MOST_NAMES:
                values[str(found)] += 1
            holds &= condition.holds(found)
        self.passed += holds
        self.left_out += not holds
        return holds

    def check(self) -> None:
        """Call after the last conversation. Raises if a field never occurred, or nothing passed."""
        if not self.passed + self.left_out:
            return
        seen = list(zip(self.conditions, self._values, strict=True))
        for condition, values in seen:
            if not values:
                names = [name for name in self._names if name != condition.field][:NAMES_SHOWN]
                others = f"these occur: {', '.join(sorted(names))}" if names else "they have no metadata"
                raise OffscriptError(f"No conversation has the field {quoted(condition.field)}; {others}.")
        if not self.passed:
            commonest = "; ".join(
                f"{condition.field} is " + " or ".join(quoted(v) for v, _ in values.most_common(VALUES_SHOWN))
                for condition, values in seen
            )
            raise OffscriptError(f"None of {self.left_out:,} conversations has {self}. Mostly, {commonest}.")

    def _note(self, names: Iterable[str]) -> None:
        if len(self._names) < MOST_NAMES:
            fields = (name.removeprefix("metadata.") for name in names if not name.startswith(_CARRIED))
            self._names.update(dict.fromkeys(fields))


class OutcomeField(Sieve):
    """How a conversation ended: a condition, or a field that has a few values."""

    def __init__(self, written: str) -> None:
        self._is_bare = not re.search("[=!<>]", written) and bool(written.strip())
        # Every value meets this condition, so only a missing field is an error.
        super().__init__([f"{written}!=\0" if self._is_bare else written])

    def values_in(self, log: Sequence[Conversation]) -> dict[str, dict[int, bool]]:
        """For each value, whether each conversation has it. Those without the field are left out."""
        for conversation in log:
            self.passes(conversation)
        self.check()
        own = self.conditions[0]
        every = dict(enumerate(_look_up(one.metadata, own.field, f"{_CARRIED}0") for one in log))
        found = {row: value for row, value in every.items() if value not in (None, "")}
        if not self._is_bare:
            counted = every if own.sign == "!=" else found
            return {str(own): {row: own.holds(value) for row, value in counted.items()}}
        named = {row: str(value).lower().removesuffix(".0") for row, value in found.items()}
        if len(labels := set(named.values())) > MOST_LABELS:
            raise OffscriptError(
                f"The field {quoted(own.field)} has {len(labels)} values, and an outcome has at most "
                f"{MOST_LABELS}: write a condition, as in 'rating>=4'."
            )
        # Of two opposites, the second would repeat the first.
        shown = next(([yes] for yes, no in _OPPOSITES if labels <= {yes, no}), sorted(labels))
        return {f"{own.field}={one}": {row: name == one for row, name in named.items()} for one in shown}


def _look_up(metadata: Metadata, field: str, carried: str) -> Scalar | None:
    name = field.removeprefix("metadata.")
    if name in metadata:
        return metadata[name]
    alike = (v for key, v in metadata.items() if key[0] != _CARRIED and spelling(key) == spelling(name))
    return next(alike, metadata.get(carried))


def _number(value: Scalar | None) -> float | None:
    """A table's cells are text. Whole numbers stay exact, since long ids differ in their last digit."""
    if value is None or isinstance(value, bool):
        return None
    with suppress(ValueError):
        return int(str(value))
    with suppress(ValueError):
        return number if math.isfinite(number := float(value)) else None
    return None
