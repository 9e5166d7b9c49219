"""Recognise a record's format and read it, or find out what the rejected record was about."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from msgspec.structs import replace

from offscript_consumers import limits
from offscript_consumers.errors import Reason, Subject, Unreadable
from offscript_consumers.events import Event, Record, Reject
from offscript_consumers.formats import apis, envelopes, frameworks, mapped, otel, plain, platforms
from offscript_consumers.formats.calls import generated_name
from offscript_consumers.formats.fields import Json, at, first, has_any, maybe_json, objects, respelled
from offscript_consumers.formats.found import LOG_LINE, Found, Inner, Skipped, counted_in, guarded
from offscript_consumers.formats.mapping import LogMapping, look_up, values_at
from offscript_consumers.formats.messages import framework_message, is_responses_item
from offscript_consumers.formats.payloads import parse_bytes, parse_text
from offscript_consumers.formats.values import quoted, read_metadata, read_name

Reader = Callable[[Json, LogMapping], Iterable[Found]]

# Each format's name, test and reader. The first match wins, so specific formats precede general ones.
FORMATS: tuple[tuple[str, Callable[[Json], bool], Reader], ...] = (
    ("OpenTelemetry", otel.is_otlp, otel.read_otlp),
    ("Rasa", frameworks.is_rasa, frameworks.read_rasa),
    ("LiteLLM", apis.is_litellm, apis.read_litellm),
    ("ShareGPT", frameworks.is_sharegpt, frameworks.read_sharegpt),
    ("tau-bench", frameworks.is_tau, frameworks.read_tau),
    ("sdialog", frameworks.is_sdialog, frameworks.read_sdialog),
    ("agent state", apis.is_state, apis.read_state),
    ("LangChain", apis.is_langchain, apis.read_state),
    ("Langfuse", apis.is_langfuse, apis.read_langfuse),
    ("Bedrock", apis.is_bedrock, apis.read_bedrock),
    ("Google ADK", frameworks.is_adk, frameworks.read_adk),
    *((platform.name, platform.recognises, platform.read) for platform in platforms.PLATFORMS),
    ("model API", apis.is_api_call, apis.read_api_call),
    ("wrapped messages", frameworks.is_wrapped, frameworks.read_wrapped),
    ("plain", plain.is_plain, plain.read_plain),
    ("envelope", envelopes.is_envelope, envelopes.read_envelope),
)
MOST_ENVELOPES = 6
_MESSAGE_FIELDS = {"role", "content", "text", "name", "tool_calls", "tool_call_id"}
_MESSAGE_FIELDS |= {"arguments", "result", "error", "is_error", "call_id", "requestor"}
# SDKs add these when they dump a message.
_MESSAGE_FIELDS |= {"parts", "refusal", "annotations", "audio", "function_call", "provider_specific_fields"}
_MESSAGE_FIELDS |= {"index", "status", "type", "phase", "provider_data", "reasoning", "reasoning_content"}
# A line of an application's log opens with a time or a level.
_LOG_OPENING = re.compile(r".{0,40}?(\d\d:\d\d:\d\d|\b(TRACE|DEBUG|INFO|WARN(ING)?|ERROR|CRITICAL|FATAL)\b)")
_CUT_OFF = " (a shipper may have split a long line: enable its multiline parser for Docker)"

QUOTED_CHARACTERS = 10_000
NOBODY = Subject(quote="")
# Finds an id in JSON that is damaged, or that an envelope has escaped.
_ID = re.compile(
    r"""(?:conversation|session|thread|chat|dialogue|sender)_?id\\*["']\s*:\s*"""
    r"""(?:\\*["']([^"'\\]{1,512})\\*["']|(\d{1,64})\s*[,}])""",
    re.IGNORECASE,
)


@dataclass(slots=True)
class Decoded:
    record: Record
    events: list[Event] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    # What was understood and is not about a conversation, by kind.
    skipped: Counter[str] = field(default_factory=Counter)
    # Parts that were left out because no reader knows them, by type.
    unknown_parts: Counter[str] = field(default_factory=Counter)
    formats: set[str] = field(default_factory=set)
    keeps_details: bool = True

    def keyed_events(self, secret: bytes = b"") -> list[tuple[str, Event]]:
        """Tool details are dropped after the keys are taken, so that the setting changes no key."""
        keyed, numbers = [], count()
        for index, event in enumerate(self.events):
            # Keys stored by release 0.1 do not count results, so results are numbered apart.
            place = f"r{index}" if event.is_only_results else next(numbers)
            key = event.key(f"{self.record.origin}#{place}", secret)
            keyed.append((key, event if self.keeps_details else event.without_details()))
        return keyed


def decode(record: Record, mapping: LogMapping, *, rank: int = 0) -> Decoded:
    """Never raises: whatever cannot be read becomes a reject."""
    decoded = Decoded(record, keeps_details=mapping.tool_details)
    reading = _Reading(record, mapping, rank, decoded.formats)
    findings = guarded(lambda: reading.walk(Inner(parse_bytes(record.value, record.most_bytes)), {}, 0))
    with counted_in(decoded.unknown_parts):
        for found in [record.problem] if record.problem else findings:
            if isinstance(found, Event):
                decoded.events.append(found)
            elif isinstance(found, Skipped):
                decoded.skipped[str(found)] += 1
            elif isinstance(found, Unreadable):
                # A batch's bytes may name other conversations than the rejected item's.
                subject = found.subject or (NOBODY if reading.is_batch else subject_of({}, record, mapping))
                decoded.rejects.append(Reject(found.reason, str(found), record, subject))
            if len(decoded.rejects) > limits.RECORD_REJECTS or len(decoded.events) > limits.RECORD_EVENTS:
                most = f"{limits.RECORD_EVENTS:,} items, or {limits.RECORD_REJECTS:,} that cannot be read"
                detail = f"the record has more than {most}"
                return Decoded(record, rejects=[Reject(Reason.TOO_LARGE, detail, record, NOBODY)])
    if not (decoded.events or decoded.rejects or decoded.skipped):
        decoded.skipped["empty records"] += 1
    return decoded


def is_bare_message(item: object) -> bool:
    """A list of bare messages is one conversation, and not a batch of turns."""
    if not isinstance(item, dict):
        return False
    if framework_message(item) is not None or ("role" not in item and is_responses_item(item)):
        return not has_any(respelled(item), *plain.ID_FIELDS)
    if "role" not in item:
        return False
    # Vercel's and the Responses API's messages have an id, which does not name a conversation.
    own = {"id", "metadata", "createdAt"} if "parts" in item or item.get("type") == "message" else set()
    return item.keys() - own <= _MESSAGE_FIELDS


@dataclass(slots=True)
class _Reading:
    """The walk through one record's envelopes and batches. `labels` are what the mapping found so far."""

    record: Record
    mapping: LogMapping
    rank: int
    formats: set[str]
    # How many events were found, numbered as in `Decoded.keyed_events`.
    numbered: int = 0
    is_batch: bool = False

    def walk(self, inner: Inner, labels: dict[str, Any], depth: int) -> Iterator[Found]:
        if depth > MOST_ENVELOPES:
            raise Unreadable(Reason.TOO_LARGE, f"the record has more than {MOST_ENVELOPES} envelopes")
        if isinstance(payload := inner.payload, str):
            found = _parsed_line(payload, inner)
            yield from self.walk(found, labels, depth + 1) if isinstance(found, Inner) else [found]
        elif isinstance(payload, dict):
            findings = guarded(self._object, inner, payload, labels, depth)
            yield from self._with_subject(findings, payload, depth)
        elif not isinstance(payload, list):
            if not inner.from_log:
                raise Unreadable(Reason.UNKNOWN_FORMAT, f"{quoted(payload)} is not an object")
            yield LOG_LINE
        elif payload and all(map(is_bare_message, payload)) and self.mapping.conversation_id is None:
            yield from self._object(inner, {"turns": payload}, labels, depth)
        else:
            self.is_batch = True
            for item in payload:
                yield from guarded(self.walk, inner._replace(payload=item), labels, depth + 1)

    def _with_subject(self, findings: Iterable[Found], data: Json, depth: int) -> Iterator[Found]:
        """Adds to each error its conversation, and the mapping's paths that are its likely cause."""
        subject = None
        for found in findings:
            if isinstance(found, Unreadable) and found.subject is None:
                subject = subject or subject_of(data, self.record, self.mapping, is_alone=depth == 0)
                details = [str(found)]
                if found.reason in (Reason.UNKNOWN_FORMAT, Reason.MISSING_FIELD):
                    with suppress(Unreadable):
                        details += mapped.empty_paths(data, self.mapping)
                found = Unreadable(found.reason, "; ".join(details), subject)
            yield found

    def _object(self, inner: Inner, data: Json, labels: dict[str, Any], depth: int) -> Iterator[Found]:
        if data.get("source") == "offscript" and "specversion" in data:
            yield Skipped("Offscript's own events")
            return
        labels = labels | self.mapping.labels(data, self.record)
        if paths := self.mapping.metadata:
            labels["metadata"] = labels.get("metadata", {}) | values_at(paths, data, self.record)
        if mapped.is_mapped(data, self.mapping):
            known: tuple[str, Reader] | None = "mapped", mapped.read_mapped
        # Most traffic is simple turns, which need no other format's test.
        elif "role" in data and "text" in data and data.keys() <= plain.TURN_FIELDS:
            known = "plain", plain.read_plain
        else:
            known = next(((name, read) for name, recognises, read in FORMATS if recognises(data)), None)
        if known is None:
            # Skipping a log line that has a turn's fields would hide that it needs a mapping.
            is_a_turn = has_any(respelled(data), *plain.ID_FIELDS, *plain.ROLE_FIELDS)
            if inner.from_log and not (is_a_turn or envelopes.holds_a_conversation(data)):
                yield LOG_LINE
                return
            raise Unreadable(Reason.UNKNOWN_FORMAT, _why_unknown(data))
        name, read = known
        self.formats.add(name)
        for found in read(data, self.mapping):
            if isinstance(found, Inner):
                timed = found._replace(timestamp=found.timestamp or inner.timestamp)
                yield from guarded(self.walk, timed, labels, depth + 1)
            else:
                yield self._completed(found, inner.timestamp, labels) if isinstance(found, Event) else found

    def _completed(self, event: Event, timestamp: float | None, labels: dict[str, Any]) -> Found:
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
            key = event.key(f"{self.record.origin}#{self.numbered}")
            changes["aliases"] = (generated_name(event.part_of or key),)
        self.numbered += not event.is_only_results
        return replace(event, received_at=self.record.received_at, rank=self.rank, **changes)


def _why_unknown(data: Json) -> str:
    for name, value in data.items():
        if isinstance(value, str) and value.startswith('{"') and maybe_json(value) is value:
            return f"the JSON in the field {quoted(name)} is damaged or cut off"
    return f"no format has these fields ({', '.join(map(quoted, list(data)[:6])) or 'none'}): set a mapping"


def _parsed_line(text: str, inner: Inner) -> Inner | Skipped:
    try:
        parsed = parse_text(text)
    except Unreadable as error:
        if text.lstrip().startswith('{"'):
            raise Unreadable(error.reason, str(error) + _CUT_OFF) from None
        parsed = text
    is_log = inner.from_log or _LOG_OPENING.match(text) is not None
    if parsed is text and is_log and text.rstrip().endswith("}"):
        # A logger may have put the time and the level before the JSON.
        parsed = maybe_json(text[text.find("{") :])
    if not isinstance(parsed, str):
        return Inner(parsed, inner.timestamp, is_log)
    if text.strip() and not is_log:
        raise Unreadable(Reason.MALFORMED, "the record is not JSON")
    return LOG_LINE if text.strip() else Skipped("empty records")


def subject_of(data: Json, record: Record, mapping: LogMapping, *, is_alone: bool = True) -> Subject:
    """Finds a reject's conversation, to hold it back or delete it. A damaged record has empty `data`."""
    if otel.is_otlp(data):
        # A batch of spans has many conversations, and their ids may be in other batches.
        return NOBODY
    fields, name, text, time = respelled(data), None, None, None
    with suppress(Unreadable):
        places = objects([fields, fields.get("metadata"), at(data, "request", "metadata")])
        name = read_name(mapping.labels(data, record).get("conversation_id"), "conversation_id")
        name = name or next(filter(None, (plain.id_in(respelled(place)) for place in places)), None)
        name = name or read_name(data.get("id") if "turns" in data else None, "conversation_id")
        text = look_up(data, mapping.text) or first(fields, *plain.TEXT_FIELDS)
        time = mapping.read_time(plain.time_in(data, mapping))
    is_damaged = is_alone and not data
    written = record.value.decode(errors="replace") if is_damaged else json.dumps(data, ensure_ascii=False)
    if name is None and (spotted := _ID.search(written)):
        name = read_name(spotted[1] or spotted[2], "conversation_id")
    quote = None if is_alone else written[:QUOTED_CHARACTERS]
    return Subject(name, not is_damaged, text if isinstance(text, str) else None, time, quote)
