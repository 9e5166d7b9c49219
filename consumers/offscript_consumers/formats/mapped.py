"""In-house shapes, rewritten as plain ones by the paths in the config."""

from typing import Any

from offscript_consumers.formats.fields import Json
from offscript_consumers.formats.mapping import LogMapping, look_up

_OF_A_TURN = ("role", "text", "arguments", "result", "error", "call_id")


def as_plain(data: Json, mapping: LogMapping) -> dict[str, Any] | None:
    """None if the mapping does not describe this record."""
    turns = look_up(data, mapping.turns)
    if isinstance(turns, list):
        mapped = [_renamed(turn, mapping, *_OF_A_TURN) if isinstance(turn, dict) else turn for turn in turns]
        return _renamed(data, mapping, "timestamp", "event_id") | {"turns": mapped}
    if any(look_up(data, path) is not None for path in (mapping.role, mapping.text, mapping.end)):
        return _renamed(data, mapping, *_OF_A_TURN, "timestamp", "event_id", "end")
    return None


def _renamed(data: Json, mapping: LogMapping, *names: str) -> dict[str, Any]:
    renamed = dict(data)
    for name in names:
        if (path := getattr(mapping, name)) is not None:
            renamed.pop(name, None)
            # A table has an empty cell where there is no result.
            if (value := look_up(data, path)) is not None and (name, value) != ("result", ""):
                renamed[name] = value
    return renamed
