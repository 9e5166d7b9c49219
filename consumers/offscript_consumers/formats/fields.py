"""Look up fields in parsed JSON, however their names are spelled."""

import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

Json = Mapping[str, Any]

# Most objects have only these keys, which are in snake case already.
_COMMON_KEYS = {"conversation_id", "role", "text", "timestamp", "event_id", "workflow", "agent_version"}
_COMMON_KEYS |= {"end", "arguments", "result", "error", "metadata", "turns", "content", "messages", "agent"}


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
            data = data.get(step) if isinstance(data, dict) else None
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
