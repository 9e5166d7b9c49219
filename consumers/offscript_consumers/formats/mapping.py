"""What the config says about an in-house log, and how its paths find values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.functions import Functions, signature
from jmespath.parser import ParsedResult

from offscript_consumers import limits
from offscript_consumers.conversation import Role
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Record
from offscript_consumers.formats.fields import at, maybe_json, respelled, spelling
from offscript_consumers.formats.values import DateOrder, quoted, read_time

_RESULT_ROLES = ("tool", "tool_result", "function", "observation")
# None marks a role that is known and is not a turn: prompts and tool results.
ROLES: Mapping[str, Role | None] = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("agent", "assistant", "bot", "ai", "model", "gpt", "chatbot"), "agent"),
    **dict.fromkeys(("tool_call", "function_call"), "tool_call"),
    **dict.fromkeys(("system", "developer", *_RESULT_ROLES), None),
}
LABELS = ("conversation_id", "workflow", "agent_version")
TURN_PATHS = ("role", "text", "arguments", "result", "error", "call_id")
RECORD_PATHS = ("timestamp", "event_id", "end")
_PATHS = (*LABELS, "turns", *TURN_PATHS, "user_text", "agent_text", *RECORD_PATHS, "skip")

_INDEX = re.compile(r"\[(\d+)\]")
# A column may be called "Customer's text (raw)", so only these marks cannot be part of a name.
_SURELY_AN_EXPRESSION = re.compile(r"\[[?*\]]|\|\||&&|`|\.[{\[]|^\{|from_json\(")
_PERHAPS_AN_EXPRESSION = re.compile(r"""['"]|\[-|:\d*\]|^\[.*,| \| |^@$|\w\(|[=!]=|\*""")


@dataclass(frozen=True)
class LogMapping:
    """Fields are dotted paths or JMESPath. A label may also be `$key`, `$topic` or `$header.NAME`."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    conversation_id: str | None = None
    workflow: str | None = None
    agent_version: str | None = None
    # With `turns`, a record is a whole conversation, and `role` and `text` are paths inside each turn.
    turns: str | None = None
    role: str | None = None
    text: str | None = None
    timestamp: str | None = None
    event_id: str | None = None
    end: str | None = None
    roles: Mapping[str, Role | Literal["tool_result", "skip"]] = field(default_factory=dict)
    date_order: DateOrder | None = None
    # A tool call's details. Like `role`, they are paths inside each turn.
    arguments: str | None = None
    result: str | None = None
    error: str | None = None
    call_id: str | None = None
    # Set from the setting `keep_tool_details`.
    tool_details: bool = True
    # Extra metadata: each key with its path, which is written like a label's.
    metadata: Mapping[str, str] = field(default_factory=dict)
    # For a record that has both the user's text and the answer. Each may be a list.
    user_text: str | None = None
    agent_text: str | None = None
    # What a record's turns are. By default `turns` is a conversation, and the two texts are new turns.
    holds: Literal["conversation", "new_turns", "snapshot"] | None = None
    # A record is skipped if this path finds a value, or true.
    skip: str | None = None
    # The encoding of files, from the setting `encoding`.
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name, path in [*self.paths.items(), *self.metadata.items()]:
            try:
                _expression(path)
            except JMESPathError as error:
                cause = str(error).splitlines()[0].rstrip(":")
                raise ValueError(f"the path of {name}, {quoted(path)}, is not JMESPath ({cause})") from None
        keys, length = limits.METADATA_KEYS, limits.METADATA_KEY_CHARACTERS
        if len(self.metadata) > keys or not all(0 < len(key) <= length for key in self.metadata):
            raise ValueError(f"metadata may have {keys} keys, of 1 to {length} characters")

    @property
    def paths(self) -> dict[str, str]:
        return {name: path for name in _PATHS if (path := getattr(self, name)) is not None}

    def read_role(self, value: object) -> Role | None:
        if value is None or value == "":
            raise Unreadable(Reason.MISSING_FIELD, "a turn has no role")
        if (role := self._translated(value)) not in ROLES and role not in self.roles.values():
            problem = f"the role {quoted(value)} is not user, agent or tool_call: name it in mapping.roles"
            raise Unreadable(Reason.UNKNOWN_ROLE, problem)
        return ROLES.get(role)

    def is_result(self, role: object) -> bool:
        return self._translated(role) in _RESULT_ROLES

    def _translated(self, role: object) -> str:
        if not self.roles and isinstance(role, str) and role in ROLES:
            return role
        name = spelling(str(role))
        return next((meaning for given, meaning in self.roles.items() if spelling(given) == name), name)

    def read_time(self, value: object) -> float | None:
        return read_time(value, self.date_order)

    def labels(self, data: object, record: Record) -> dict[str, Any]:
        """The labels that the mapping finds in a record, or in its key, topic and headers."""
        if not (self.conversation_id or self.workflow or self.agent_version):
            return {}
        found = {label: _label(path, data, record) for label in LABELS if (path := getattr(self, label))}
        return {label: value for label, value in found.items() if value not in (None, "")}

    def metadata_in(self, data: object, record: Record | None = None) -> dict[str, Any]:
        """Not yet cut to size."""
        found = {key: _label(path, data, record) for key, path in self.metadata.items()}
        return {key: value for key, value in found.items() if value not in (None, "")}


def usual_role(name: object) -> Role | None:
    return ROLES.get(spelling(str(name)))


def _label(path: str, data: object, record: Record | None) -> Any:
    if record is None or not (path in ("$topic", "$key") or path.startswith("$header.")):
        return look_up(data, path)
    if path == "$topic":
        return record.position.source if record.position.partition is not None else None
    headers = (value for name, value in record.headers if f"$header.{name.lower()}" == path.lower())
    raw = record.key if path == "$key" else next(headers, None)
    return None if raw is None else raw.decode(errors="backslashreplace")


class _Functions(Functions):
    @signature({"types": []})
    def _func_from_json(self, value: object) -> object:
        return maybe_json(value)


_OPTIONS = jmespath.Options(custom_functions=_Functions())


@lru_cache(1024)
def _expression(path: str) -> ParsedResult | None:
    """None for a dotted path. Raises JMESPathError for an expression with a mistake in it."""
    is_sure = _SURELY_AN_EXPRESSION.search(path)
    if not (is_sure or _PERHAPS_AN_EXPRESSION.search(path)):
        return None
    try:
        compiled = jmespath.compile(path)
        compiled.search({}, _OPTIONS)
    # A type error depends on the record, so it is no mistake in the expression.
    except JMESPathTypeError:
        pass
    except JMESPathError:
        if is_sure:
            raise
        return None
    return compiled


def look_up(data: Any, path: str | None) -> Any:
    """The value at a dotted path or of a JMESPath expression, or None."""
    if path is None:
        return None
    if (compiled := _expression(path)) is None:
        return _at_dotted_path(data, path)
    try:
        return compiled.search(respelled(data) if isinstance(data, Mapping) else data, _OPTIONS)
    except JMESPathTypeError as error:
        if error.current_value is None:
            return None
        problem = f"the path {quoted(path)} gives {error.function_name}() a value of the wrong type"
        raise Unreadable(Reason.INVALID_FIELD, problem) from None


def _at_dotted_path(data: Any, path: str) -> Any:
    """A key may itself hold dots, and differ in letter case. A string of JSON is looked into."""
    parts = _INDEX.sub(r".\1", path).removeprefix("." if path.startswith("[") else "").split(".")
    while parts and isinstance(data := maybe_json(data), list | dict):
        if isinstance(data, list):
            index = parts.pop(0)
            data = at(data, int(index)) if index.isdecimal() else None
        else:
            values = respelled(data)
            prefixes = ((".".join(parts[:n]), parts[n:]) for n in range(len(parts), 0, -1))
            keys = ((key, rest) for prefix, rest in prefixes for key in (prefix, spelling(prefix)))
            data, parts = next(((values[key], rest) for key, rest in keys if key in values), (None, []))
    return None if parts else data
