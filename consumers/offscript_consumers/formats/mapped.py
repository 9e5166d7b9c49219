"""In-house shapes, rewritten as plain ones by the paths in the config."""

from typing import Any

from offscript_consumers.formats.dialect import Dialect, look_up
from offscript_consumers.formats.fields import Json


def as_plain(data: Json, dialect: Dialect) -> dict[str, Any] | None:
    """None if the mapping does not describe this record."""
    turns = look_up(data, dialect.turns)
    if isinstance(turns, list):
        mapped = [
            _renamed(turn, dialect, "role", "text") if isinstance(turn, dict) else turn for turn in turns
        ]
        return _renamed(data, dialect, "timestamp", "event_id") | {"turns": mapped}
    if any(look_up(data, path) is not None for path in (dialect.role, dialect.text, dialect.end)):
        return _renamed(data, dialect, "role", "text", "timestamp", "event_id", "end")
    return None


def _renamed(data: Json, dialect: Dialect, *names: str) -> dict[str, Any]:
    renamed = dict(data)
    for name in names:
        if (path := getattr(dialect, name)) is not None:
            renamed.pop(name, None)
            if (value := look_up(data, path)) is not None:
                renamed[name] = value
    return renamed
