"""What everything is read into."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Literal, Self

import msgspec

Role = Literal["user", "agent", "tool_call"]
# What stands for the agent's version where the log has none.
NO_VERSION = "unknown"

Scalar = str | int | float | bool
Metadata = Mapping[str, Scalar]
# Keys of metadata that every format spells alike.
TRACE_ID, MODEL = "trace_id", "model"


@dataclass(frozen=True, slots=True)
class Turn:
    """User text, agent text, or the name of a tool that the agent called."""

    role: Role
    text: str
    # A tool call's details. `arguments` is a JSON value, which must not be changed in place.
    arguments: Any = field(default=None, hash=False)
    result: str | None = None
    # Only if the log itself says that the call failed.
    error: bool = False

    def as_json(self) -> dict[str, Any]:
        return without_defaults(self)

    def bare(self) -> "Turn":
        """Without a tool call's details."""
        return Turn(self.role, self.text) if self.role == "tool_call" else self


@dataclass(frozen=True, slots=True)
class Conversation:
    conversation_id: str
    turns: tuple[Turn, ...]
    workflow: str | None = None
    agent_version: str | None = None
    finished: bool = True
    # What the log calls the agent or its service. Unlike `workflow`, it need not name a reference.
    agent: str | None = None
    # What else the log says about it, such as a channel or an outcome. It never moves a score.
    metadata: Metadata = field(default_factory=dict, hash=False)
    # The other workflows or agents that took it over, in order.
    handed_to: tuple[str, ...] = ()
    # If a record was rejected: how many turns are known to precede the lost one.
    gap: int | None = None

    def as_json(self) -> dict[str, Any]:
        own = without_defaults(self) | {"handed_to": [*self.handed_to]}
        names = ("conversation_id", "workflow", "agent", "agent_version", "handed_to", "finished", "metadata")
        labels = {name: own[name] for name in names if own.get(name, []) != []}
        return labels | {"turns": [turn.as_json() for turn in self.turns]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return msgspec.convert(data, cls)


def without_defaults(item: Any) -> dict[str, Any]:
    """A dataclass's fields that differ from their defaults. msgspec omits defaults only for its Structs."""
    defaults = _defaults(item.__class__)
    return {name: value for name, default in defaults if (value := getattr(item, name)) != default}


@cache
def _defaults(kind: type) -> list[tuple[str, Any]]:
    return [(f.name, f.default_factory() if callable(f.default_factory) else f.default) for f in fields(kind)]
