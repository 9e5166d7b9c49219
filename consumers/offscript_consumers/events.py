"""What one record says about one conversation, whatever its format."""

import hashlib
import json
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from offscript_consumers.conversation import Turn

# "new": turns not told before. "so_far": the conversation up to now. "whole": all of it.
Extent = Literal["new", "so_far", "whole"]


@dataclass(frozen=True, slots=True)
class Event:
    conversation_id: str | None
    turns: tuple[Turn, ...] = ()
    extent: Extent = "new"
    timestamp: float | None = None
    received_at: float = 0.0
    event_id: str | None = None
    workflow: str | None = None
    agent: str | None = None
    agent_version: str | None = None
    # Other names of the same conversation, such as a trace or an earlier response.
    aliases: tuple[str, ...] = ()
    # From this timestamp on, the id names a new conversation.
    begins: bool = False
    ends: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return self.aliases if self.conversation_id is None else (self.conversation_id, *self.aliases)

    def key(self, place: str, secret: bytes = b"") -> str:
        """Equal for two deliveries of one event. Take it before masking.

        `place` is the event's position in its source. Text alone is never a key, because people say
        "Yes" twice. The secret keeps masked values from being guessed by trying hashes.
        """
        identity: list[object]
        if self.event_id is not None:
            identity = ["id", self.names, self.event_id]
        elif self.timestamp is not None:
            said = [(turn.role, turn.text) for turn in self.turns]
            identity = ["content", self.names, self.timestamp, said, self.begins, self.ends]
        else:
            identity = ["place", place]
        return digest(identity, secret)

    def as_json(self) -> dict[str, Any]:
        values = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}
        return {**values, "turns": [[turn.role, turn.text] for turn in self.turns]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        turns = tuple(Turn(role, text) for role, text in data["turns"])
        return cls(**{**data, "turns": turns, "aliases": tuple(data.get("aliases", ()))})


def digest(value: object, secret: bytes = b"") -> str:
    return hashlib.blake2b(json.dumps(value).encode(), key=secret, digest_size=16).hexdigest()
