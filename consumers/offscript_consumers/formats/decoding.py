"""Recognise a record's format and read it."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from offscript_consumers import limits
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats import (
    adk,
    bedrock,
    chat,
    envelopes,
    langchain,
    langfuse,
    litellm,
    mapped,
    plain,
    rasa,
    sdialog,
    sharegpt,
    subjects,
    wrapped,
)
from offscript_consumers.formats.calls import own_name
from offscript_consumers.formats.fields import Json, guarded, maybe_json, quoted, read_name
from offscript_consumers.formats.interface import (
    LOG_LINE,
    Format,
    Found,
    Inner,
    Reader,
    Skipped,
    UnreadableItem,
)
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.formats.otel import otlp
from offscript_consumers.formats.payloads import parse_bytes, parse_text
from offscript_consumers.formats.platforms import PLATFORMS
from offscript_consumers.formats.speech import holds_a_conversation
from offscript_consumers.formats.unknown import counted_in
from offscript_consumers.records import Record, Reject, Subject

# The first that recognises a record reads it, so the particular come before the general.
FORMATS: tuple[Format, ...] = (
    *(otlp, rasa, litellm, sharegpt, sdialog, langchain, langfuse, bedrock, adk),
    *PLATFORMS,
    *(chat, wrapped, plain, envelopes),
)
MOST_ENVELOPES = 6
_MESSAGE_FIELDS = {"role", "content", "text", "name", "tool_calls", "tool_call_id"}
_MESSAGE_FIELDS |= {"arguments", "result", "error", "is_error", "call_id", "requestor"}
# As SDKs dump them.
_MESSAGE_FIELDS |= {"parts", "refusal", "annotations", "audio", "function_call", "provider_specific_fields"}
# A line of an application's own log opens with a time or a level.
_LOG_OPENING = re.compile(
    r".{0,40}?(\d\d:\d\d:\d\d|\b(TRACE|DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL|FATAL)\b)"
)
_CUT_OFF = " (a shipper may have split a long line: enable its multiline parser for Docker)"


@dataclass(slots=True)
class Decoded:
    record: Record
    events: list[Event] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    # Of each event in the record.
    places: list[str] = field(default_factory=list)
    # What was understood and is not about a conversation, by kind.
    skipped: Counter[str] = field(default_factory=Counter)
    # Parts that were left out because no reader knows them, by type.
    unknown_parts: Counter[str] = field(default_factory=Counter)
    formats: set[str] = field(default_factory=set)
    keeps_details: bool = True

    def keyed_events(self, secret: bytes = b"") -> list[tuple[str, Event]]:
        """Details are left out only here, so that the setting changes no key."""
        keyed = [
            (event.key(f"{self.record.origin}#{place}", secret), event)
            for place, event in zip(self.places, self.events, strict=True)
        ]
        return keyed if self.keeps_details else [(key, event.without_details()) for key, event in keyed]


def decode(record: Record, mapping: LogMapping, *, rank: int = 0) -> Decoded:
    """Never raises: whatever cannot be read becomes a reject."""
    reading = _Reading(Decoded(record, keeps_details=mapping.tool_details), mapping, rank)
    with counted_in(reading.decoded.unknown_parts):
        for found in guarded(reading.whole()):
            if isinstance(found, Event):
                reading.add(found)
            elif isinstance(found, Skipped):
                reading.decoded.skipped[found.what] += 1
            elif isinstance(found, Unreadable):
                reading.reject(found)
            if (
                len(reading.decoded.rejects) > limits.RECORD_REJECTS
                or len(reading.decoded.events) > limits.RECORD_EVENTS
            ):
                most = f"{limits.RECORD_EVENTS:,} items, or {limits.RECORD_REJECTS:,} that cannot be read"
                refusal = Reject(
                    Reason.TOO_LARGE, f"the record has more than {most}", record, Subject(quote="")
                )
                return Decoded(record, rejects=[refusal])
    if not (reading.decoded.events or reading.decoded.rejects or reading.decoded.skipped):
        reading.decoded.skipped["empty records"] += 1
    return reading.decoded


def is_bare_message(item: object) -> bool:
    """A list of these is one conversation, and not a batch of turns."""
    if not isinstance(item, dict) or "role" not in item:
        return False
    # Vercel's UI messages have an id of their own.
    return item.keys() - ({"id", "metadata", "createdAt"} if "parts" in item else set()) <= _MESSAGE_FIELDS


@dataclass(slots=True)
class _Reading:
    decoded: Decoded
    mapping: LogMapping
    rank: int
    # Release 0.1 skipped results, so they are counted apart, and the other events keep their keys.
    numbered: int = 0
    is_batch: bool = False

    def add(self, event: Event) -> None:
        self.decoded.places.append(
            f"r{len(self.decoded.events)}" if event.is_only_results else str(self.numbered)
        )
        self.decoded.events.append(event)
        self.numbered += not event.is_only_results

    def reject(self, error: Unreadable) -> None:
        record, rejects = self.decoded.record, self.decoded.rejects
        if isinstance(error, UnreadableItem):
            subject = error.subject
        else:
            # Of a batch's items, only the objects have a subject of their own.
            subject = Subject(quote="") if self.is_batch else subjects.of_bytes(record, self.mapping)
        rejects.append(Reject(error.reason, str(error), record, subject))

    def whole(self) -> Iterator[Found]:
        record = self.decoded.record
        if record.problem is not None:
            raise record.problem
        yield from self._payload(Inner(parse_bytes(record.value, record.most_bytes)), {}, 0)

    def _payload(self, inner: Inner, labels: dict[str, Any], depth: int) -> Iterator[Found]:
        payload = inner.payload
        if depth > MOST_ENVELOPES:
            raise Unreadable(Reason.TOO_LARGE, f"the record has more than {MOST_ENVELOPES} envelopes")
        if isinstance(payload, str):
            yield from self._text(inner, payload, labels, depth)
        elif isinstance(payload, dict):
            subject = None
            for found in guarded(self._object(inner, payload, labels, depth)):
                if isinstance(found, Unreadable) and not isinstance(found, UnreadableItem):
                    record = self.decoded.record
                    subject = subject or subjects.of_object(
                        payload, record, self.mapping, is_alone=depth == 0
                    )
                    found = UnreadableItem(found.reason, self._explained(found, payload), subject)
                yield found
        elif (
            isinstance(payload, list) and payload and all(map(is_bare_message, payload)) and not self._has_id
        ):
            yield from self._object(inner, {"turns": payload}, labels, depth)
        elif isinstance(payload, list):
            self.is_batch = True
            for item in payload:
                yield from guarded(self._payload(replace(inner, payload=item), labels, depth + 1))
        elif inner.from_log:
            yield LOG_LINE
        else:
            raise Unreadable(Reason.UNKNOWN_FORMAT, f"{quoted(payload)} is not an object")

    def _explained(self, error: Unreadable, data: Json) -> str:
        """With the mapping's paths that are its likely cause."""
        if error.reason in (Reason.UNKNOWN_FORMAT, Reason.MISSING_FIELD):
            with suppress(Unreadable):
                return "; ".join([str(error), *mapped.empty_paths(data, self.mapping)])
        return str(error)

    @property
    def _has_id(self) -> bool:
        return self.mapping.conversation_id is not None

    def _text(self, inner: Inner, text: str, labels: dict[str, Any], depth: int) -> Iterator[Found]:
        try:
            parsed = parse_text(text)
        except Unreadable as error:
            if text.lstrip().startswith('{"'):
                raise Unreadable(error.reason, str(error) + _CUT_OFF) from None
            parsed = text
        is_log = inner.from_log or _LOG_OPENING.match(text) is not None
        if parsed is text and is_log:
            # A logger may have put the time and the level before the JSON.
            parsed = maybe_json(text[text.find("{") :]) if text.rstrip().endswith("}") else text
        if not isinstance(parsed, str):
            yield from self._payload(Inner(parsed, inner.timestamp, is_log), labels, depth + 1)
        elif is_log or not text.strip():
            yield LOG_LINE if text.strip() else Skipped("empty records")
        else:
            raise Unreadable(Reason.MALFORMED, "the record is not JSON")

    def _object(self, inner: Inner, data: Json, labels: dict[str, Any], depth: int) -> Iterator[Found]:
        labels = labels | self.mapping.labels(data, self.decoded.record)
        if self.mapping.metadata:
            own = self.mapping.metadata_in(data, self.decoded.record)
            labels["metadata"] = labels.get("metadata", {}) | own
        is_plain = "role" in data and "text" in data and data.keys() <= plain.TURN_FIELDS
        known: Reader | None = mapped if mapped.describes(data, self.mapping) else None
        known = known or (plain if is_plain else next((f for f in FORMATS if f.recognises(data)), None))
        if known is None:
            if inner.from_log and not _looks_like_a_turn(data):
                yield LOG_LINE
                return
            fields = ", ".join(map(quoted, list(data)[:6])) or "none"
            raise Unreadable(Reason.UNKNOWN_FORMAT, f"no format has these fields ({fields}): set a mapping")
        self.decoded.formats.add(known.NAME)
        for found in known.read(data, self.mapping):
            if isinstance(found, Inner):
                timed = replace(found, timestamp=found.timestamp or inner.timestamp)
                yield from guarded(self._payload(timed, labels, depth + 1))
            elif isinstance(found, Event):
                yield self._completed(found, inner.timestamp, labels)
            else:
                yield found

    def _completed(self, event: Event, timestamp: float | None, labels: dict[str, Any]) -> Found:
        record = self.decoded.record
        changes: dict[str, Any] = {
            label: read_metadata(value, event.metadata) if label == "metadata" else read_name(value, label)
            for label, value in labels.items()
        }
        if event.timestamp is None:
            changes["timestamp"] = timestamp
        is_unnamed = not event.names and not changes.get("conversation_id")
        if event.is_only_results and (is_unnamed or not self.mapping.tool_details):
            return Skipped("tool results")
        if is_unnamed:
            if event.extent == "new":
                raise Unreadable(Reason.MISSING_FIELD, "a turn has no conversation_id")
            key = event.key(f"{record.origin}#{self.numbered}")
            changes["aliases"] = (own_name(event.part_of or key),)
        return replace(event, received_at=record.received_at, rank=self.rank, **changes)


def _looks_like_a_turn(data: Json) -> bool:
    """Then it is in an in-house shape that needs a mapping, and skipping it would hide that."""
    names = plain.respelled(data).keys()
    return not names.isdisjoint((*plain.ID_FIELDS, *plain.ROLE_FIELDS)) or holds_a_conversation(data)
