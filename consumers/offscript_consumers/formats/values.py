"""Names, times, metadata and SDK objects, as logs and spreadsheets spell them."""

import ast
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

from dateutil import parser

from offscript_consumers import limits
from offscript_consumers.conversation import TRACE_ID, Metadata, Scalar
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.fields import maybe_json
from offscript_consumers.masking import cut

DateOrder = Literal["dmy", "mdy"]

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
LONGEST_TIME = 80
_ZONE_HOURS = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "BST": 1, "JST": 9}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d\d?)?")
_NUMERIC_DATE = re.compile(r"(\d\d?)([./-])(\d\d?)\2\d{2,4}\b")
# As epochs these would lie in 1970 or 1976, or centuries ahead.
_COMPACT = re.compile(r"(20\d\d[01]\d[0-3]\d)(?:(\d{4}|\d{6})(?:(?<=\d{14})[.,]?(\d{3}|(?<=[.,])\d+))?)?")
_NO_SECONDS = re.compile(r"(?!.*\d:\d\d:\d\d)(?!.*T\d{6}).*[-/:A-Za-z]|\d\d?\.\d\d?\.\d")

ID_LABELS = (
    *("conversation_id", "conversationId", "session_id", "sessionId"),
    *("thread_id", "chat_id", "threadId", "chatId"),
)
# Labels have their own fields in an event.
_LABELS = frozenset((*ID_LABELS, "workflow", "agent_version", "end"))

# The repr of these classes leaves out their `type`, which is their role.
_LANGCHAIN = re.compile("(Human|AI|System|Tool|Function|Chat|Remove)Message(Chunk)?")
# `Message(role=...`, a list of such, or a dict. Pydantic's `str` has only the fields: `role=...`.
_OPENING = re.compile(
    r"""\[*(?:[A-Z]\w*\(\s*\w+=|\{'|\('|['"][A-Z]\w*\(\w+=)|(?P<bare>[a-z_]+=(?:['"\[N]|True|False))"""
)
_LITERAL = re.compile(rf"""{_OPENING.pattern}|[(\[{{]\s*[(\[{{]*\s*(?:True|False|['"\d])""")
_LENIENT = json.JSONDecoder(strict=False)
_CONSTANTS = {"True": True, "False": False, "None": None}
_TOKEN = re.compile(
    r'''"""(?:[^\\]|\\.)*?(?:"""|\Z)|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?'''
    r"|<[\w.]+: (?P<enum>'\w*'|\d+)>|(?<![,(\s])(?P<gap> )(?=\w+=)",
    re.DOTALL,
)


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and UTF-8 has no lone surrogates."""
    return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)


def quoted(value: object) -> str:
    """A short, safe rendering of a user's value for a message."""
    shown = ascii(value) if not isinstance(value, str) else repr(storable(value[:400]))
    return shown if len(shown) <= 60 else cut(shown, 57) + "..."


def read_name(value: object, field: str) -> str | None:
    if value is None:
        return None
    if type(value) is not str and (isinstance(value, bool) or not isinstance(value, str | int | float)):
        raise Unreadable(Reason.INVALID_FIELD, f"{field} must be text or a number, not {quoted(value)}")
    name = storable(str(int(value) if isinstance(value, float) and value.is_integer() else value).strip())
    if len(name) > limits.NAME_CHARACTERS:
        raise Unreadable(Reason.TOO_LARGE, f"{field} is longer than {limits.NAME_CHARACTERS} characters")
    return name or None


def read_time(value: object, date_order: DateOrder | None = None) -> float | None:
    """An epoch from seconds to nanoseconds, or a date and time. Without a zone it is UTC."""
    # Seconds from 1973 on, which is what most logs have.
    if isinstance(value, int | float) and 1e8 <= value < 1e11:
        return float(value)
    if value is None or not (text := str(value).strip()):
        return None
    try:
        if len(text) > LONGEST_TIME:
            raise ValueError(text)
        if compact := _COMPACT.fullmatch(text):
            text = "{}T{}.{}".format(compact[1], (compact[2] or "").ljust(6, "0"), compact[3] or "0")
        elif _NUMBER.fullmatch(text):
            return _as_seconds(float(text.replace(",", ".")))
        moment = _as_moment(text, date_order)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, ArithmeticError):
        problem = f"the time {quoted(value)} is not a date and time or an epoch"
        raise Unreadable(Reason.INVALID_FIELD, problem) from None


def is_coarse(value: object) -> bool:
    """Whether a time is written without seconds, as spreadsheets tend to save it."""
    if isinstance(value, str) and _NO_SECONDS.match(value):
        return True
    return isinstance(value, str | int) and len(text := str(value)) < 14 and bool(_COMPACT.fullmatch(text))


def _as_seconds(epoch: float) -> float:
    """1e11 seconds is in the year 5138 and 1e11 milliseconds in 1973, so the unit is never in doubt."""
    return epoch if abs(epoch) < 1e11 else _as_seconds(epoch / 1000)


def _as_moment(text: str, date_order: DateOrder | None) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    day_first = False
    if date := _NUMERIC_DATE.match(text):
        one, other = int(date[1]), int(date[3])
        # Only day-first locales write dots.
        day_first = date_order == "dmy" or (date_order is None and date[2] == ".")
        if date_order is None and date[2] != "." and one != other and max(one, other) <= 12:
            problem = f"{quoted(text)} can be day first or month first: set mapping.date_order to dmy or mdy"
            raise Unreadable(Reason.INVALID_FIELD, problem)
    # The parser fills in what is missing, so a placeholder year shows that there was no date.
    moment = parser.parse(text, default=datetime(1, 1, 1), dayfirst=day_first, tzinfos=_zone)  # noqa: DTZ001
    if moment.year == 1:
        raise ValueError(text)
    return moment


def _zone(name: str | None, offset: int | None) -> int:
    if offset is None and name is not None and name not in _ZONE_HOURS:
        raise ValueError(name)
    return offset if offset is not None else 3600 * _ZONE_HOURS[name or "UTC"]


def read_metadata(*places: object, without: tuple[str, ...] = ()) -> dict[str, Scalar]:
    """Each key from the first of these objects that has it. `without` has key prefixes to leave out."""
    # Metadata is cut to size, and never causes a reject.
    found: dict[str, Scalar] = {}
    for place in places:
        for key, value in flattened(maybe_json(place)):
            if key not in _LABELS and not key.startswith(without):
                found.setdefault(key, value)
            if len(found) == limits.METADATA_KEYS:
                return found
    return found


def flattened(data: object, prefix: str = "") -> Iterator[tuple[str, Scalar]]:
    """Nested objects give dotted keys. Lists, empty values and overlong keys are left out."""
    for name, value in data.items() if isinstance(data, Mapping) else ():
        key = prefix + storable(str(name))
        if not key or len(key) > limits.METADATA_KEY_CHARACTERS:
            continue
        if isinstance(value, Mapping):
            yield from flattened(value, f"{key}.")
        elif isinstance(value, str) and (text := cut(value.strip(), limits.METADATA_VALUE_CHARACTERS)):
            yield key, storable(text)
        elif isinstance(value, int | float) and abs(value) < (2**64 if isinstance(value, int) else math.inf):
            yield key, value


def merged(parts: Sequence[Metadata]) -> dict[str, Scalar]:
    """A later value replaces an earlier value, as an outcome must. Only `trace_id` keeps its first value."""
    values: dict[str, Scalar] = {}
    places: dict[str, int] = {}
    for part in parts:
        for place, (key, value) in enumerate(part.items()):
            if key != TRACE_ID or key not in values:
                values[key] = value
            places[key] = min(place, places.get(key, place))
    # Each record lists what matters most first, so a record with many keys cannot crowd out the others.
    kept = set(sorted(places, key=places.__getitem__)[: limits.METADATA_KEYS])
    return {key: value for key, value in values.items() if key in kept}


def parsed_result(text: str) -> Any:
    """JSON or a Python literal as its value, and anything else as text."""
    if not isinstance(value := json_value(text), str):
        return value
    return _CONSTANTS[text] if (text := value.strip()) in _CONSTANTS else revived(text, _LITERAL)


def json_value(value: object) -> Any:
    """The value that a string holds as JSON. Some loggers encode the string once more."""
    with suppress(ValueError, RecursionError):
        while isinstance(value, str):
            value = _LENIENT.decode(value)
    return value


def structured(value: object) -> Any:
    """The value that a string holds as JSON, or as the repr of an SDK's object."""
    return revived(maybe_json(value))


def revived(value: object, openings: re.Pattern[str] = _OPENING) -> Any:
    """An object's repr as a dict of its fields, and anything else as it is. Nothing in the repr is run."""
    if not isinstance(value, str) or len(value) > limits.REPR_CHARACTERS:
        return value
    if (opening := openings.match(value)) is None:
        return value
    source = _TOKEN.sub(lambda token: ", " if token["gap"] else token["enum"] or token[0], value)
    try:
        return _value(ast.parse(f"_({source})" if opening["bare"] else source, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return value


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_value(key)): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(func=ast.Name(id=name), args=[], keywords=fields):
            kind = {"type": name} if _LANGCHAIN.fullmatch(name) else {}
            return kind | {str(field.arg): _value(field.value) for field in fields}
    # None, bytes, times and whatever else holds no speech.
    return None
