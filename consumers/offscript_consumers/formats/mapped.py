"""In-house shapes, rewritten as plain ones by the paths of a mapping."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from offscript_consumers.formats import plain
from offscript_consumers.formats.fields import Json, maybe_json, quoted
from offscript_consumers.formats.interface import Found, Skipped
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.paths import look_up

NAME = "mapped"
_OF_A_TURN = ("role", "text", "arguments", "result", "error", "call_id")
_SIDES = {"user": "user_text", "agent": "agent_text"}


def describes(data: Json, mapping: LogMapping) -> bool:
    if _listed(data, mapping) is not None:
        return True
    paths = (mapping.role, mapping.text, mapping.end, mapping.user_text, mapping.agent_text)
    return any(look_up(data, path) not in (None, []) for path in paths)


def empty_paths(data: Json, mapping: LogMapping) -> list[str]:
    """For an error, whose likely cause is one of them."""
    turns = _listed(data, mapping)
    places = dict.fromkeys(("conversation_id", "turns", "user_text", "agent_text"), (data,))
    inner = dict.fromkeys(("role", "text"), (data,) if turns is None else turns)
    return [
        f"mapping.{name} ({quoted(path)}) finds nothing"
        for name, own in {**places, **inner}.items()
        if (path := getattr(mapping, name))
        and not path.startswith("$")
        and any(look_up(place, path) in (None, []) for place in own)
    ]


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    if mapping.skip is not None and look_up(data, mapping.skip):
        yield Skipped("records that are no turns")
        return
    turns, holds = _listed(data, mapping), mapping.holds or "conversation"
    if turns is not None:
        turns = [_turn(turn, mapping) for turn in turns]
    elif mapping.user_text or mapping.agent_text:
        said = ((role, look_up(data, getattr(mapping, name))) for role, name in _SIDES.items())
        turns = [{"role": role, "text": text} for role, texts in said for text in _texts(texts)]
        holds = mapping.holds or "new_turns"
    else:
        yield from plain.read(_renamed(data, mapping, *_OF_A_TURN, "timestamp", "event_id", "end"), mapping)
        return
    fields = plain.respelled(_renamed(data, mapping, "timestamp", "event_id", "end") | {"turns": turns})
    if holds == "conversation":
        yield plain.read_conversation(fields, mapping)
        return
    event = plain.read_turns(fields, mapping)
    if not (event.turns or event.results or event.ends):
        yield Skipped("prompts and empty turns")
    elif holds == "snapshot":
        yield replace(event, extent="call", history=event.turns, turns=())
    else:
        yield event


def _listed(data: Json, mapping: LogMapping) -> list[Any] | None:
    turns = maybe_json(look_up(data, mapping.turns))
    return _flat(turns) if isinstance(turns, list) else None


def _flat(items: list[Any]) -> list[Any]:
    """Lists within lists are opened, but for a turn such as [speaker, text]."""
    nested = (_flat(item) if _holds_turns(item) else [item] for item in items if item not in (None, []))
    return [item for own in nested for item in own]


def _texts(said: object) -> list[object]:
    return [text for item in said for text in _texts(item)] if isinstance(said, list) else [said]


def _holds_turns(item: object) -> bool:
    return isinstance(item, list) and not any(isinstance(part, str) for part in item)


def _turn(turn: Any, mapping: LogMapping) -> Any:
    if isinstance(turn, list) and mapping.role and mapping.text:
        return {name: look_up(turn, getattr(mapping, name)) for name in _OF_A_TURN}
    return _renamed(turn, mapping, *_OF_A_TURN) if isinstance(turn, dict) else turn


def _renamed(data: Json, mapping: LogMapping, *names: str) -> dict[str, Any]:
    renamed = dict(data)
    if "timestamp" in names and (name := look_up(data, mapping.conversation_id)) is not None:
        # It comes before any field that only looks like the id, such as a whole `conversation`.
        renamed["conversation_id"] = name
    for name in names:
        if (path := getattr(mapping, name)) is not None:
            renamed.pop(name, None)
            # A table has an empty cell where there is no result.
            if (value := look_up(data, path)) is not None and (name, value) != ("result", ""):
                renamed[name] = value
    return renamed
