"""In-house shapes, rewritten as plain records by the paths of a mapping."""

from typing import Any

from offscript_consumers.formats import plain
from offscript_consumers.formats.fields import Json, maybe_json, quoted, respelled
from offscript_consumers.formats.found import Found, Skipped
from offscript_consumers.formats.mapping import RECORD_PATHS, TURN_PATHS, LogMapping, look_up


def is_mapped(data: Json, mapping: LogMapping) -> bool:
    paths = (mapping.role, mapping.text, mapping.end, mapping.user_text, mapping.agent_text)
    return _listed(data, mapping) is not None or any(look_up(data, path) not in (None, []) for path in paths)


def empty_paths(data: Json, mapping: LogMapping) -> list[str]:
    """The paths that find nothing, as hints for an error message."""
    turns = _listed(data, mapping)
    places: dict[str, Any] = dict.fromkeys(("conversation_id", "turns", "user_text", "agent_text"), (data,))
    places |= dict.fromkeys(("role", "text"), (data,) if turns is None else turns)
    return [
        f"mapping.{name} ({quoted(path)}) finds nothing"
        for name in places
        if (path := getattr(mapping, name)) and not path.startswith("$")
        if any(look_up(place, path) in (None, []) for place in places[name])
    ]


def read_mapped(data: Json, mapping: LogMapping) -> list[Found]:
    if look_up(data, mapping.skip):
        return [Skipped("records that are no turns")]
    # The mapping's id comes before any field that only looks like an id, such as a whole `conversation`.
    named = {} if (name := look_up(data, mapping.conversation_id)) is None else {"conversation_id": name}
    if (listed := _listed(data, mapping)) is not None:
        turns, holds = [_turn(turn, mapping) for turn in listed], mapping.holds or "conversation"
    elif mapping.user_text or mapping.agent_text:
        said = {"user": look_up(data, mapping.user_text), "agent": look_up(data, mapping.agent_text)}
        turns = [{"role": role, "text": text} for role in said for text in _texts(said[role])]
        holds = mapping.holds or "new_turns"
    else:
        return plain.read_plain(_renamed(data, mapping, *TURN_PATHS, *RECORD_PATHS) | named, mapping)
    fields = respelled(_renamed(data, mapping, *RECORD_PATHS) | named | {"turns": turns})
    return [plain.read_turns(fields, mapping, holds)]


def _listed(data: Json, mapping: LogMapping) -> list[Any] | None:
    return flat_turns(turns) if isinstance(turns := maybe_json(look_up(data, mapping.turns)), list) else None


def flat_turns(items: list[Any]) -> list[Any]:
    """Opens nested lists, except for a turn such as [speaker, text]."""
    turns = []
    for item in items:
        if isinstance(item, list) and not any(isinstance(part, str) for part in item):
            turns += flat_turns(item)
        elif item is not None:
            turns.append(item)
    return turns


def _texts(said: object) -> list[object]:
    return [text for item in said for text in _texts(item)] if isinstance(said, list) else [said]


def _turn(turn: Any, mapping: LogMapping) -> Any:
    if isinstance(turn, list) and mapping.role and mapping.text:
        return {name: look_up(turn, getattr(mapping, name)) for name in TURN_PATHS}
    return _renamed(turn, mapping, *TURN_PATHS) if isinstance(turn, dict) else turn


def _renamed(data: Json, mapping: LogMapping, *names: str) -> dict[str, Any]:
    found = {name: look_up(data, path) for name in names if (path := getattr(mapping, name)) is not None}
    # A table has an empty cell where there is no result.
    empty = {name for name, value in found.items() if value is None or (name, value) == ("result", "")}
    return {name: value for name, value in {**data, **found}.items() if name not in empty}
