"""Recognise a record's format and read it."""

import json
from dataclasses import dataclass, field, replace

from offscript_consumers import limits
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event, digest
from offscript_consumers.formats import plain
from offscript_consumers.records import Record, Reject


@dataclass(slots=True)
class Decoded:
    """What a record held. With neither events nor rejects, it was skipped."""

    record: Record
    events: list[Event] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)

    def keyed_events(self, secret: bytes = b"") -> list[tuple[str, Event]]:
        return [(e.key(f"{self.record.origin}#{n}", secret), e) for n, e in enumerate(self.events)]


def decode(record: Record) -> Decoded:
    """Never raises: whatever cannot be read becomes a reject."""
    decoded = Decoded(record)
    try:
        items = _parse(record.value)
    except Unreadable as error:
        return Decoded(record, rejects=[Reject(error.reason, str(error), record)])
    for index, item in enumerate(items):
        try:
            event = replace(_read(item), received_at=record.received_at)
        except Unreadable as error:
            decoded.rejects.append(Reject(error.reason, str(error), record))
            continue
        if not event.names:
            event = replace(event, conversation_id=f"unnamed-{digest([record.origin, index])[:16]}")
        decoded.events.append(event)
    return decoded


def _parse(value: bytes) -> list[object]:
    if len(value) > limits.RECORD_BYTES:
        raise Unreadable(Reason.TOO_LARGE, f"the record is larger than {limits.RECORD_BYTES >> 20} MiB")
    if not value.strip():
        return []
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError) as error:
        raise Unreadable(Reason.MALFORMED, f"the record is not JSON ({error})") from None
    return parsed if isinstance(parsed, list) else [parsed]


def _read(item: object) -> Event:
    if isinstance(item, dict) and "turns" in item:
        return plain.read_conversation(item)
    if isinstance(item, dict) and item.keys() & {"role", "text", "end"}:
        return plain.read_turn(item)
    raise Unreadable(Reason.UNKNOWN_FORMAT, "the record is neither a turn nor a conversation")
