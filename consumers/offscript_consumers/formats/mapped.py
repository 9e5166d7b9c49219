"""An in-house record, rewritten in Offscript's own format by the paths of the user's mapping."""

from typing import Any

from offscript_consumers.formats.fields import Json, maybe_json
from offscript_consumers.formats.found import Found, Skipped
from offscript_consumers.formats.mapping import RECORD_PATHS, TURN_PATHS, LogMapping, look_up
from offscript_consumers.formats.plain import read_plain
from offscript_consumers.formats.values import quoted


def is_mapped(data: Json, mapping: LogMapping) -> bool:
    paths = (mapping.role, mapping.text, mapping.end, mapping.user_text, mapping.agent_text)
    has_turn = any(paths) and any(look_up(data, path) not in (None, []) for path in paths)
    return has_turn or (mapping.turns is not None and _turns(data, mapping) is not None)


def empty_paths(data: Json, mapping: LogMapping) -> list[str]:
    """The paths that find nothing, as hints for an error message."""
    turns = _turns(data, mapping)
    places: dict[str, Any] = dict.fromkeys(("conversation_id", "turns", "user_text", "agent_text"), (data,))
    places |= dict.fromkeys(("role", "text"), (data,) if turns is None else turns)
    paths = {name: path for name in places if (path := getattr(mapping, name)) and not path.startswith("$")}
    empty = (name for name in paths if any(look_up(one, paths[name]) in (None, []) for one in places[name]))
    return [f"mapping.{name} ({quoted(paths[name])}) finds nothing" for name in empty]


def read_mapped(data: Json, mapping: LogMapping) -> list[Found]:
    if look_up(data, mapping.skip):
        return [Skipped("records that are no turns")]
    # The mapping's id comes before any field that only looks like an id, such as a whole `conversation`.
    named = {} if (name := look_up(data, mapping.conversation_id)) is None else {"conversation_id": name}
    if (listed := _turns(data, mapping)) is not None:
        turns = [_mapped_turn(turn, mapping) for turn in listed]
        holds = "conversation"
    elif mapping.user_text or mapping.agent_text:
        said = {"user": look_up(data, mapping.user_text), "agent": look_up(data, mapping.agent_text)}
        turns = [{"role": role, "text": text} for role in said for text in flat_list([said[role]])]
        holds = "new_turns"
    else:
        return read_plain(_renamed(data, mapping, *TURN_PATHS, *RECORD_PATHS) | named, mapping)
    record = _renamed(data, mapping, *RECORD_PATHS) | named | {"turns": turns}
    return read_plain(record, mapping, mapping.holds or holds)


def flat_list(items: list[Any], *, keeps_pairs: bool = False) -> list[Any]:
    """Opens nested lists, and drops nulls. With `keeps_pairs`, a turn such as [speaker, text] stays."""
    flat = []
    for item in items:
        if isinstance(item, list) and not (keeps_pairs and any(isinstance(part, str) for part in item)):
            flat += flat_list(item, keeps_pairs=keeps_pairs)
        elif item is not None:
            flat.append(item)
    return flat


def _turns(data: Json, mapping: LogMapping) -> list[Any] | None:
    turns = maybe_json(look_up(data, mapping.turns))
    return flat_list(turns, keeps_pairs=True) if isinstance(turns, list) else None


def _mapped_turn(turn: Any, mapping: LogMapping) -> Any:
    if isinstance(turn, list) and mapping.role and mapping.text:
        return {name: look_up(turn, getattr(mapping, name)) for name in TURN_PATHS}
    return _renamed(turn, mapping, *TURN_PATHS) if isinstance(turn, dict) else turn


def _renamed(data: Json, mapping: LogMapping, *names: str) -> dict[str, Any]:
    found = {name: look_up(data, path) for name in names if (path := getattr(mapping, name)) is not None}
    # A table has an empty cell where there is no result.
    empty = {name for name, value in found.items() if value is None or (name, value) == ("result", "")}
    return {name: value for name, value in {**data, **found}.items() if name not in empty}
