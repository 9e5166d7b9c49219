"""Look up and check the values that every format has: names, text and flags."""

import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from offscript_consumers import limits
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.masking import cut

Json = Mapping[str, Any]

# Most objects have only these keys, which are in snake case already.
_COMMON_KEYS = {"conversation_id", "role", "text", "timestamp", "event_id", "workflow", "agent_version"}
_COMMON_KEYS |= {"end", "arguments", "result", "error", "metadata"}
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and UTF-8 has no lone surrogates."""
    return _UNSTORABLE.sub("\ufffd", text)


def quoted(value: object) -> str:
    """A short, safe rendering of a user's value for a message."""
    shown = ascii(value) if not isinstance(value, str) else repr(storable(value[:400]))
    return shown if len(shown) <= 60 else cut(shown, 57) + "..."


def has_any(data: Json, *keys: str) -> bool:
    return not data.keys().isdisjoint(keys)


def first(data: Json, *keys: str) -> Any:
    """The first value under these keys that is neither null nor an empty text."""
    for key in keys:
        if (value := data.get(key)) is not None and value != "":
            return value
    return None


def at(data: Any, *path: str | int) -> Any:
    """The value down a path of keys and indices, or None if it is not there."""
    for step in path:
        if isinstance(step, str):
            data = data.get(step) if isinstance(data, Mapping) else None
        else:
            data = data[step] if isinstance(data, list) and -len(data) <= step < len(data) else None
    return data


def maybe_json(value: object) -> Any:
    """Tracers often write objects and lists as JSON strings."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def spelling(name: str) -> str:
    """`Conversation ID`, `conversationId` and `conversation_id` are one name."""
    return _snake_case(name[:100])


@lru_cache(4096)
def _snake_case(name: str) -> str:
    name = unicodedata.normalize("NFKC", name)
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def respelled(data: Json) -> Json:
    """Adds each key in snake case. Exact keys win, so that `@timestamp` does not replace `timestamp`."""
    if data.keys() <= _COMMON_KEYS:
        return data
    return {spelling(key): value for key, value in data.items()} | dict(data)


def read_name(value: object, field: str) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise Unreadable(Reason.INVALID_FIELD, f"{field} must be text or a number, not {quoted(value)}")
    name = storable(str(int(value) if isinstance(value, float) and value.is_integer() else value).strip())
    if len(name) > limits.NAME_CHARACTERS:
        raise Unreadable(Reason.TOO_LARGE, f"{field} is longer than {limits.NAME_CHARACTERS} characters")
    return name or None
