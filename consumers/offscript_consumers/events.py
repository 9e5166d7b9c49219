"""What one record says about one conversation, whatever its format."""

import hashlib
import json
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

from offscript_consumers.conversation import Turn
from offscript_consumers.masking import mask_turns

# "new": turns not told before. "whole": a finished conversation. "call": a model call, whose `history`
# may repeat known turns and whose `turns` are the reply. "so_far": a conversation marked as unfinished.
Extent = Literal["new", "whole", "call", "so_far"]


@dataclass(frozen=True, slots=True)
class Event:
    conversation_id: str | None
    turns: tuple[Turn, ...] = ()
    extent: Extent = "new"
    history: tuple[Turn, ...] = ()
    timestamp: float | None = None
    # The time has no seconds, so two equal turns may share it.
    coarse_time: bool = False
    # The emitter's own count, which orders events better than any clock.
    sequence: float | None = None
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
    # A call's system prompt as a hash, and whether it reads like that of a router or a guardrail.
    prompt: str | None = None
    auxiliary: bool = False
    # The streamed reply that this is a fragment of.
    part_of: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.aliases if self.conversation_id is None else (self.conversation_id, *self.aliases)

    @property
    def has_turns(self) -> bool:
        return bool(self.turns or self.history)

    def key(self, place: str, secret: bytes = b"") -> str:
        """Equal for two deliveries of one event. Take it before masking.

        `place` is the event's position in its source. Text alone is never a key, because people say
        "Yes" twice; and an id alone is none, because some emitters repeat one. The secret keeps masked
        values from being guessed by trying hashes.
        """
        when: object = self.event_id
        if when is None and not self.coarse_time:
            when = self.timestamp
        if when is None or self.part_of is not None:
            return digest(place, secret)
        said = [[(turn.role, turn.text) for turn in turns] for turns in (self.history, self.turns)]
        return digest([self.names[:1], when, said, self.begins, self.ends], secret)

    def masked(self) -> Self:
        turns, history = mask_turns(self.turns), mask_turns(self.history)
        return (
            self
            if (turns, history) == (self.turns, self.history)
            else replace(self, turns=turns, history=history)
        )

    def as_json(self) -> dict[str, Any]:
        values = {name: value for name, default in _DEFAULTS if (value := getattr(self, name)) != default}
        for name in values.keys() & {"turns", "history"}:
            values[name] = [[turn.role, turn.text] for turn in values[name]]
        return values

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        tuples: dict[str, Any] = {
            name: tuple(Turn(*turn) for turn in data.get(name, ())) for name in ("turns", "history")
        }
        return cls(**{**data, **tuples, "aliases": tuple(data.get("aliases", ()))})


_DEFAULTS = [(field.name, field.default) for field in fields(Event)]


def digest(value: object, secret: bytes = b"") -> str:
    return hashlib.blake2b(json.dumps(value).encode(), key=secret, digest_size=16).hexdigest()
