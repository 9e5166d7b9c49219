"""Values that every format has: names, roles, text and flags."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from offscript_consumers import limits
from offscript_consumers.conversation import Role, Turn
from offscript_consumers.errors import Reason, Unreadable

Json = Mapping[str, Any]

# None marks a role that is known and is not a turn: prompts and tool results.
ROLES: Mapping[str, Role | None] = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("agent", "assistant", "bot", "ai", "model", "gpt"), "agent"),
    **dict.fromkeys(("tool_call", "function_call"), "tool_call"),
    **dict.fromkeys(("system", "developer", "tool", "tool_result", "function", "observation"), None),
}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and UTF-8 has no lone surrogates."""
    return _UNSTORABLE.sub("\ufffd", text)


def quoted(value: object) -> str:
    """A short, safe rendering of a user's value for a message."""
    shown = ascii(value) if not isinstance(value, str) else repr(storable(value[:200]))
    return shown if len(shown) <= 60 else shown[:57] + "..."


def first(data: Json, *keys: str) -> Any:
    """The first of these keys that holds something."""
    return next((data[key] for key in keys if data.get(key) not in (None, "")), None)


def read_name(value: object, field: str) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise Unreadable(Reason.INVALID_FIELD, f"{field} must be text or a number, not {quoted(value)}")
    name = storable(str(value).strip())
    if len(name) > limits.NAME_CHARACTERS:
        raise Unreadable(Reason.TOO_LARGE, f"{field} is longer than {limits.NAME_CHARACTERS} characters")
    return name or None


def read_flag(value: object, field: str, *, default: bool) -> bool:
    if value is None or value == "":
        return default
    flag = _FLAGS.get(str(value).strip().lower())
    if flag is None:
        raise Unreadable(Reason.INVALID_FIELD, f"{field} must be true or false, not {quoted(value)}")
    return flag


def read_role(value: object) -> Role | None:
    if value is None or value == "":
        raise Unreadable(Reason.MISSING_FIELD, "a turn has no role")
    spelling = re.sub(r"[\s-]+", "_", str(value).strip().lower())
    if spelling not in ROLES:
        raise Unreadable(Reason.UNKNOWN_ROLE, f"the role {quoted(value)} is not user, agent or tool_call")
    return ROLES[spelling]


def spoken(role: Role | None, text: object) -> list[Turn]:
    """The turn, or none if nothing was said or the role takes no turns."""
    if role is None or text is None:
        return []
    if isinstance(text, bool) or not isinstance(text, str | int | float):
        raise Unreadable(Reason.INVALID_FIELD, f"a turn's text must be text, not {type(text).__name__}")
    said = storable(str(text))
    if len(said) > limits.TURN_CHARACTERS:
        raise Unreadable(Reason.TOO_LARGE, f"a turn is longer than {limits.TURN_CHARACTERS:,} characters")
    return [Turn(role, said)] if said.strip() else []


def bounded(turns: Iterable[Turn]) -> tuple[Turn, ...]:
    collected = tuple(turns)
    if len(collected) > limits.CONVERSATION_TURNS:
        raise Unreadable(
            Reason.TOO_LARGE, f"a conversation has more than {limits.CONVERSATION_TURNS:,} turns"
        )
    return collected
