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

Meaning = Role | Literal["tool_result", "skip"]
ROLES: Mapping[str, Meaning] = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("agent", "assistant", "bot", "ai", "model", "gpt", "chatbot"), "agent"),
    **dict.fromkeys(("tool_call", "function_call"), "tool_call"),
    **dict.fromkeys(("tool", "tool_result", "function", "observation"), "tool_result"),
    **dict.fromkeys(("system", "developer"), "skip"),
}
LABELS = ("conversation_id", "workflow", "agent_version")
TURN_PATHS = ("role", "text", "arguments", "result", "error", "call_id")
RECORD_PATHS = ("timestamp", "event_id", "end")
_PATHS = (*LABELS, "turns", *TURN_PATHS, "user_text", "agent_text", *RECORD_PATHS, "skip")

# Control characters other than white space, and bytes that are not UTF-8.
_BINARY = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\udc80-\udcff]")
# A name is stripped, its NULs become U+FFFD, and its bytes that are not UTF-8 are written \xNN.
_LOST_IN_A_NAME = re.compile(r"\A\s|\s\Z|\ufffd|\\(?=x)")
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
    roles: Mapping[str, Meaning] = field(default_factory=dict)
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
    # Set by the guard: an agent's empty message is read as a turn without text, which assembly removes.
    empty_replies: bool = False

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

    def read_role(self, value: object) -> Meaning:
        if value is None or value == "":
            raise Unreadable(Reason.MISSING_FIELD, "a turn has no role")
        name = spelling(str(value))
        named = self.roles and [meaning for given, meaning in self.roles.items() if spelling(given) == name]
        if (role := named[0] if named else ROLES.get(name)) is None:
            problem = f"the role {quoted(value)} is not user, agent or tool_call: name it in mapping.roles"
            raise Unreadable(Reason.UNKNOWN_ROLE, problem)
        return role

    def read_time(self, value: object) -> float | None:
        return read_time(value, self.date_order)

    def labels(self, data: object, record: Record) -> dict[str, Any]:
        if not (self.conversation_id or self.workflow or self.agent_version):
            return {}
        return values_at({label: getattr(self, label) for label in LABELS}, data, record)


def values_at(paths: Mapping[str, str | None], data: object, record: Record | None = None) -> dict[str, Any]:
    """What each path finds in a record's JSON, or in its key, topic and headers."""
    found = {name: _value_at(path, data, record) for name, path in paths.items() if path}
    return {name: value for name, value in found.items() if value not in (None, "")}


def _value_at(path: str, data: object, record: Record | None) -> Any:
    if record is None or not (path in ("$topic", "$key") or path.startswith("$header.")):
        return look_up(data, path)
    if path == "$topic":
        return record.position.source if record.position.partition is not None else None
    headers = (value for name, value in record.headers if f"$header.{name.lower()}" == path.lower())
    text = ((record.key if path == "$key" else next(headers, None)) or b"").decode(errors="surrogateescape")
    if _BINARY.search(text):
        # Different bytes must give different names.
        text = _LOST_IN_A_NAME.sub(lambda lost: "".join(f"\\x{byte:02x}" for byte in lost[0].encode()), text)
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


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
