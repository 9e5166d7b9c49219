"""What everything is read into: turns, conversations, and the placeholders for masked values in them."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import msgspec

Role = Literal["user", "agent", "tool_call"]
# What stands for the agent's version where the log has none.
NO_VERSION = "unknown"

Scalar = str | int | float | bool
Metadata = Mapping[str, Scalar]
# Keys of metadata that every format spells alike.
TRACE_ID, MODEL = "trace_id", "model"

# A masked value is `[email]` in speech, and `[email]#mrkdzqbcfh` in a tool call. The token is equal for
# equal values, so that rules can compare what nobody may read.
_KINDS = "email|phone|card|iban|ssn|ip|secret|cut"
PLACEHOLDER = re.compile(rf"\[(?P<kind>{_KINDS})\](?:#(?P<token>[a-z]{{10}}))?")
# No digit and no vowel, so that a token never looks like a number or a word that is masked in turn.
_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjkmnqrstxz")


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
        said = {"role": self.role, "text": self.text}
        if self.arguments is self.result is None and not self.error:
            return said
        details = {"arguments": self.arguments, "result": self.result, "error": self.error or None}
        return said | without_nulls(details)

    def changed(self, arguments: Any, result: str | None, error: bool) -> "Turn":
        """With these details. Every call is copied several times, and `dataclasses.replace` is slow."""
        return Turn(self.role, self.text, arguments, result, error)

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
    # If a record was rejected: how many turns are known to precede the lost turn.
    gap: int | None = None
    # For the guard: the agent's latest message is empty, and so is no turn.
    has_empty_reply: bool = False

    def as_json(self) -> dict[str, Any]:
        names = ("conversation_id", "workflow", "agent", "agent_version", "handed_to", "finished", "metadata")
        labels = {name: value for name in names if (value := getattr(self, name)) not in (None, (), True, {})}
        labels |= {"handed_to": [*self.handed_to]} if self.handed_to else {}
        return labels | {"turns": [turn.as_json() for turn in self.turns]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return msgspec.convert(data, cls)


def without_nulls(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def placeholder(kind: str, value: str, key: bytes | None) -> str:
    """Without a key it has no token."""
    return f"[{kind}]" if key is None else f"[{kind}]#{token(value, key)}"


def token(value: str, key: bytes) -> str:
    data = value.encode(errors="replace")
    return hashlib.blake2b(data, key=key, digest_size=5, person=b"mask").hexdigest().translate(_LETTERS)


def without_tokens(text: str) -> str:
    return PLACEHOLDER.sub(r"[\g<kind>]", text) if "#" in text else text


def lacks_token(text: str) -> bool:
    """Whether it has a masked value that cannot be compared, as a log that was masked upstream does."""
    return any(found["token"] is None for found in PLACEHOLDER.finditer(text))
