"""sdialog's dialogues. Their tool calls are only in `events`."""

from collections.abc import Iterator
from typing import Any

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats import plain
from offscript_consumers.formats.fields import Json, objects, quoted, spelling
from offscript_consumers.formats.interface import Found
from offscript_consumers.formats.mapping import ROLES, LogMapping

NAME = "sdialog"


def recognises(data: Json) -> bool:
    return isinstance(data.get("turns"), list) and bool(data.keys() & {"personas", "parentId", "complete"})


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    spoken = iter(objects(data["turns"]))
    turns: list[Any] = []
    # `utter` events repeat the turns, and serve only to place the calls between them.
    for event in objects(data.get("events")):
        if event.get("action") == "utter":
            turns += objects([next(spoken, None)])
        elif event.get("action") == "tool" and isinstance(content := event.get("content"), dict):
            own = {**content, "requestor": ROLES.get(spelling(str(event.get("agent"))))}
            if event.get("actionLabel") == "call":
                turns.append(own | {"role": "tool_call", "text": content.get("name")})
            elif event.get("actionLabel") == "output":
                turns.append(own | {"role": "tool"})
    # `version` is the library's.
    try:
        yield plain.read_conversation({**data, "turns": [*turns, *spoken], "version": None}, mapping)
    except Unreadable as error:
        if error.reason != Reason.UNKNOWN_ROLE:
            raise
        names = dict.fromkeys(quoted(turn.get("speaker")) for turn in objects(data["turns"]))
        roles = ", ".join(f"{name}: {role}" for name, role in zip(names, ("user", "agent"), strict=False))
        problem = f"sdialog names its speakers freely: say who is who, as in mapping: {{roles: {{{roles}}}}}"
        raise Unreadable(error.reason, problem) from None
