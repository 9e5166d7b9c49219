"""A raw record with its position, and the events that are read from a record of any format."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import msgspec
from msgspec.structs import asdict, replace

from offscript_consumers import limits
from offscript_consumers.conversation import Metadata, Turn
from offscript_consumers.errors import Reason, Subject, Unreadable
from offscript_consumers.masking import mask_arguments, mask_metadata, mask_result, mask_turns
from offscript_consumers.pairing import Call, Result, is_by_user, sure_id_of

# "new": turns not told before. "whole": a finished conversation. "call": a model call, whose `history`
# may repeat known turns and whose `turns` are the reply. "so_far": a conversation marked as unfinished.
Extent = Literal["new", "whole", "call", "so_far"]


@dataclass(frozen=True, slots=True)
class Position:
    """A topic, partition and offset; or, without a partition, a file or request and a line."""

    source: str
    offset: int
    partition: int | None = None

    def __str__(self) -> str:
        if self.partition is None:
            return f"{self.source}, line {self.offset}" if self.offset else self.source
        return f"topic {self.source}, partition {self.partition}, offset {self.offset}"


@dataclass(frozen=True, slots=True)
class Record:
    value: bytes
    position: Position
    # Equal for two deliveries of one record, and for nothing else.
    origin: str
    # When the broker or the server took it, in seconds. Orders turns that carry no time.
    received_at: float = 0.0
    key: bytes | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()
    # Set by a source that could not make a record of these bytes.
    problem: Unreadable | None = None
    # Also after decompression.
    most_bytes: int = limits.RECORD_BYTES


class Reject(NamedTuple):
    reason: Reason
    detail: str
    record: Record
    subject: Subject = Subject()

    def __str__(self) -> str:
        return f"{self.record.position}: {self.detail}"


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    conversation_id: str | None
    turns: tuple[Turn, ...] = ()
    extent: Extent = "new"
    history: tuple[Turn, ...] = ()
    timestamp: float | None = None
    # The time has no seconds, so two equal turns may share it.
    coarse_time: bool = False
    # The emitter's own count, which orders events better than any clock.
    sequence: float | None = None
    # A row's number in its table. It may count in any direction, so it only orders rows that share a time.
    row: int | None = None
    received_at: float = 0.0
    event_id: str | None = None
    workflow: str | None = None
    agent: str | None = None
    agent_version: str | None = None
    handed_to: tuple[str, ...] = ()
    # Other names of the same conversation, such as a trace or an earlier response.
    aliases: tuple[str, ...] = ()
    # From this timestamp on, the id names a new conversation.
    begins: bool = False
    ends: bool = False
    # A call's system prompt as a hash, and whether it reads like that of a router or a guardrail.
    prompt: str | None = None
    auxiliary: bool = False
    # The id of the streamed reply that this event is a fragment of.
    part_of: str | None = None
    # The id of the call, if each of its messages is logged as a separate event.
    piece_of: str | None = None
    # A span's start. `timestamp` is its end.
    started: float | None = None
    # An agent's or a trace's own input and output. It counts only if the calls inside it are not logged.
    is_outline: bool = False
    # Results of tool calls that are in other records.
    results: tuple[Result, ...] = ()
    # Who recorded a tool's span, as a hash. A client, a gateway and a server may each record one call.
    observer: str | None = None
    # The record's place in its partition, request or file. Orders events that were received together.
    rank: int = 0
    # In storage only: the hash of the whole history, and the hash of the prefix that is left out.
    history_mark: str | None = None
    history_after: str | None = None
    # Not part of the key, so a record that was stored without metadata is still a duplicate.
    metadata: Metadata = msgspec.field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        return self.aliases if self.conversation_id is None else (self.conversation_id, *self.aliases)

    @property
    def has_turns(self) -> bool:
        return bool(self.turns or self.history)

    @property
    def is_only_results(self) -> bool:
        return bool(self.results) and self.extent == "new" and not (self.turns or self.begins or self.ends)

    @property
    def is_keyed_by_place(self) -> bool:
        return self.event_id is None and (self.timestamp is None or self.coarse_time)

    def key(self, place: str, secret: bytes = b"") -> str:
        """Equal for two deliveries of one event. Take it before masking.

        `place` is the event's position in its source. Text alone is never a key, because people say
        "Yes" twice; nor is an id alone, because some emitters repeat ids. The secret keeps masked
        values from being guessed by trying hashes.
        """
        if self.is_keyed_by_place or self.part_of is not None:
            return digest(place, secret)
        when = self.timestamp if self.event_id is None else self.event_id
        said = [[(t.role, t.text) for t in self.history], [(t.role, t.text) for t in self.turns]]
        # Release 0.1 stored an agent's span only for its names.
        said = [[], []] if self.is_outline and self.started else said
        # Parallel calls of one tool share a time and a name, and so do their results.
        details: list[Any] = []
        if self.is_only_results:
            details = [asdict(result) for result in self.results]
        elif self.extent == "new" and self.event_id is None:
            details = [own for t in self.turns if (own := (t.arguments, sure_id_of(t))) != (None, None)]
        distinctions = [json.dumps(details, sort_keys=True)] if details else []
        return digest([self.names[:1], when, said, self.begins, self.ends, *distinctions], secret)

    def earlier_key(self, secret: bytes) -> str | None:
        """The key that release 0.1, which read no details, may have stored this event under."""
        has_call = self.extent == "new" and "tool_call" in [turn.role for turn in self.turns]
        return self.without_details().key("", secret) if has_call else None

    def masked(self, key: bytes) -> Self:
        results = [
            replace(r, text=r.text and mask_result(r.text, key), arguments=mask_arguments(r.arguments, key))
            for r in self.results
        ]
        turns, history = mask_turns(self.turns, key), self.history and mask_turns(self.history, key)
        metadata = mask_metadata(self.metadata)
        return replace(self, turns=turns, history=history, results=tuple(results), metadata=metadata)

    def without_details(self) -> Self:
        def bare(turns: tuple[Turn, ...]) -> tuple[Turn, ...]:
            return tuple(Call(t.role, t.text, by_user=True) if is_by_user(t) else t.bare() for t in turns)

        ran = tuple(Result(name=result.name, kind="trace") for result in self.results if self.observer)
        return replace(self, turns=bare(self.turns), history=bare(self.history), results=ran)

    def as_json(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(replace(self, turns=(), history=()))
        told = (("turns", self.turns), ("history", self.history))
        return data | {name: [turn.as_json() for turn in turns] for name, turns in told if turns}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        event = msgspec.convert(data, cls)
        if "tool_call" not in [turn.role for turn in event.turns + event.history]:
            return event
        return replace(event, turns=_with_calls(data, "turns"), history=_with_calls(data, "history"))


def _with_calls(data: dict[str, Any], name: str) -> tuple[Turn, ...]:
    """msgspec cannot tell a Call from a Turn, and a Call has more fields."""
    return tuple([Call(**turn) if len(turn) > 2 else Turn(**turn) for turn in data.get(name, ())])


def digest(value: object, secret: bytes = b"") -> str:
    return hashlib.blake2b(json.dumps(value).encode(), key=secret, digest_size=16).hexdigest()


def shortened(event: Event, stored: set[str | None]) -> Event:
    """Drop the longest prefix of the history whose hash is in `stored`, and add the history's hash there."""
    # Each call repeats the history of the call before, so storing them whole would cost quadratic space.
    running, marks = hashlib.blake2b(digest_size=8), []
    for turn in event.history:
        running.update(msgspec.json.encode(turn))
        marks.append(running.hexdigest())
    # One turn always stays, so that the event still reads as a call.
    shared = next((count for count in range(len(marks) - 1, 0, -1) if marks[count - 1] in stored), 0)
    stored.add(marks[-1])
    after = marks[shared - 1] if shared else None
    return replace(event, history=event.history[shared:], history_mark=marks[-1], history_after=after)


def restored(events: Iterable[Event]) -> Iterator[Event]:
    """One conversation's events, in the order in which they were shortened."""
    histories: dict[str | None, tuple[Turn, ...]] = {}
    for event in events:
        if event.history_mark is None:
            yield event
            continue
        history = histories[event.history_mark] = histories.get(event.history_after, ()) + event.history
        yield replace(event, history=history, history_mark=None, history_after=None)
