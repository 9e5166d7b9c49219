"""What the config says about an in-house way of logging."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from offscript_consumers import limits
from offscript_consumers.conversation import Role
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.fields import quoted, spelling
from offscript_consumers.formats.paths import expression, look_up
from offscript_consumers.formats.times import DateOrder, read_time
from offscript_consumers.records import Record

_RESULT_ROLES = ("tool", "tool_result", "function", "observation")
# None marks a role that is known and is not a turn: prompts and tool results.
ROLES: Mapping[str, Role | None] = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("agent", "assistant", "bot", "ai", "model", "gpt"), "agent"),
    **dict.fromkeys(("tool_call", "function_call"), "tool_call"),
    **dict.fromkeys(("system", "developer", *_RESULT_ROLES), None),
}
LABELS = ("conversation_id", "workflow", "agent_version")
PATHS = (
    *LABELS,
    *("turns", "role", "text", "user_text", "agent_text", "timestamp", "event_id", "end", "skip"),
    *("arguments", "result", "error", "call_id"),
)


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
    # Of a tool call or its result. Like `role`, they are paths inside each turn.
    arguments: str | None = None
    result: str | None = None
    error: str | None = None
    call_id: str | None = None
    # The setting `keep_tool_details` turns it off.
    tool_details: bool = True
    # More metadata than the formats give: each key with its path, which is written like a label's.
    metadata: Mapping[str, str] = field(default_factory=dict)
    # Where one record has both what the user said and the answer. Each may be a list.
    user_text: str | None = None
    agent_text: str | None = None
    # What a record's turns are. By default `turns` is a conversation, and the two above are new turns.
    holds: Literal["conversation", "new_turns", "snapshot"] | None = None
    # A record in which this finds anything, or true, is no turn.
    skip: str | None = None
    # Of files. The setting `encoding` sets it.
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name, path in [*self.paths.items(), *self.metadata.items()]:
            try:
                expression(path)
            except ValueError as error:
                raise ValueError(f"the path of {name}, {quoted(path)}, is not JMESPath ({error})") from None
        keys, length = limits.METADATA_KEYS, limits.METADATA_KEY_CHARACTERS
        if len(self.metadata) > keys or not all(0 < len(key) <= length for key in self.metadata):
            raise ValueError(f"metadata may have {keys} keys, of 1 to {length} characters")

    @property
    def paths(self) -> dict[str, str]:
        return {name: path for name in PATHS if (path := getattr(self, name)) is not None}

    def read_role(self, value: object) -> Role | None:
        if value is None or value == "":
            raise Unreadable(Reason.MISSING_FIELD, "a turn has no role")
        name = spelling(str(value)[:100])
        for own, role in self.roles.items():
            if spelling(own) == name:
                return None if role in ("tool_result", "skip") else ROLES[role]
        if name not in ROLES:
            raise Unreadable(
                Reason.UNKNOWN_ROLE,
                f"the role {quoted(value)} is not user, agent or tool_call: name it in mapping.roles",
            )
        return ROLES[name]

    def is_result(self, role: object) -> bool:
        name = spelling(str(role)[:100])
        own = (meaning for given, meaning in self.roles.items() if spelling(given) == name)
        return next(own, name) in _RESULT_ROLES

    def read_time(self, value: object) -> float | None:
        return read_time(value, self.date_order)

    def labels(self, data: object, record: Record) -> dict[str, Any]:
        """The labels that the mapping finds in a record or around it."""
        paths = ((label, getattr(self, label)) for label in LABELS)
        found = {label: _label(path, data, record) for label, path in paths if path is not None}
        return {label: value for label, value in found.items() if value not in (None, "")}

    def metadata_in(self, data: object, record: Record | None = None) -> dict[str, Any]:
        """As the mapping finds it, not yet cut to size."""
        found = {
            key: look_up(data, path) if record is None else _label(path, data, record)
            for key, path in self.metadata.items()
        }
        return {key: value for key, value in found.items() if value not in (None, "")}


def _label(path: str, data: object, record: Record) -> Any:
    if path == "$topic":
        return record.position.source if record.position.partition is not None else None
    if path == "$key":
        raw = record.key
    elif path.startswith("$header."):
        wanted = path.removeprefix("$header.").lower()
        raw = next((value for name, value in record.headers if name.lower() == wanted), None)
    else:
        return look_up(data, path)
    return None if raw is None else raw.decode(errors="backslashreplace")
