"""Batches of spans and log records, which mix conversations with everything else."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event, digest
from offscript_consumers.formats.fields import Json, at, guarded, objects
from offscript_consumers.formats.interface import Found, Inner, Skipped, UnreadableItem
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.otel.items import Item, attributes_in, is_message_event
from offscript_consumers.formats.otel.labels import metadata_of, with_labels
from offscript_consumers.formats.otel.model_calls import read_call, read_outline, read_piece
from offscript_consumers.formats.otel.tools import read_tool_span
from offscript_consumers.pairing import id_of
from offscript_consumers.records import Subject

NAME = "OpenTelemetry"
_SIGNALS = (("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords"))
_WITHOUT_CONTENT = {
    "call": Skipped("model calls without content (its capture is off, or it goes to log events)"),
    "agent": Skipped("agent spans without messages"),
    "tool": Skipped("tool spans whose result is absent or not kept"),
    "chain": Skipped("spans around model calls"),
    None: Skipped("unrelated spans"),
}


def recognises(data: Json) -> bool:
    return bool(data.keys() & {"resourceSpans", "resourceLogs", "resourceMetrics"})


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    if "resourceMetrics" in data:
        yield Skipped("metrics")
    calls: dict[tuple[str | None, str | None], list[Item]] = {}

    def read_or_gather(fields: Json, resource: Json, scope: object) -> Iterator[Found]:
        item = Item.read(fields, resource, scope)
        if is_message_event(item.event_name) and not item.message_events:
            calls.setdefault((item.trace, item.span), []).append(item)
            return
        try:
            yield from _read_item(item, mapping)
        except Unreadable as error:
            # It holds nothing back, since the next call's history often has its turns.
            name = with_labels(Event(None), item.attributes, item.resource).conversation_id
            subject = Subject(name, timestamp=mapping.read_time(item.time()), quote="")
            yield UnreadableItem(error.reason, str(error), subject) if name else error

    for resources, scopes, items in _SIGNALS:
        for source in objects(data.get(resources)):
            resource = attributes_in(source.get("resource"))
            for scope in objects(source.get(scopes)):
                for fields in objects(scope.get(items)):
                    yield from guarded(read_or_gather(fields, resource, at(scope, "scope", "name")))
    for messages in calls.values():
        yield from guarded(_read_messages(messages, mapping))


def _read_item(item: Item, mapping: LogMapping) -> Iterator[Found]:
    time, kind, event = mapping.read_time(item.time()), item.kind, None
    if kind == "call":
        event = read_call(item, mapping)
    elif item.body is not None:
        yield Inner(item.body, time, from_log=True)
        return
    elif kind == "agent":
        event = read_outline(item, mapping)
    elif kind == "tool" and mapping.tool_details and (results := read_tool_span(item)):
        # As a part of a call log, it leaves the fallback for calls without an id in force.
        event = Event(None, extent="call", results=results)
    if event is None:
        yield _WITHOUT_CONTENT[kind]
    started = None if event is None else mapping.read_time(item.time("startTimeUnixNano"))
    event = _labelled(replace(event or Event(None), timestamp=time, started=started), item, mapping)
    # The id may be only on the root span, which is exported last. Such a span names its trace.
    names_trace = event.conversation_id and event.aliases and item.body is None
    if event.has_turns or (event.results and event.names) or names_trace:
        yield replace(event, event_id=item.span)


def _read_messages(items: Sequence[Item], mapping: LogMapping) -> Iterator[Found]:
    """Those log events of one call that this record has."""
    opening = items[0]
    if opening.trace is None or opening.span is None:
        raise Unreadable(
            Reason.MISSING_FIELD,
            "a message's log event names no span: turn on tracing, or put content on spans",
        )
    timed = sorted(((mapping.read_time(item.time()), item) for item in items), key=lambda pair: pair[0] or 0)
    if (event := read_piece([item for _, item in timed], mapping)) is None:
        yield Skipped("message events without content (its capture is off, or they are other choices)")
        return
    # All messages of a call share its span, and may share their time and their text.
    ids = [*map(id_of, event.history), *(result.call_id for result in event.results)]
    own = digest([opening.span, opening.time(), opening.time("observedTimeUnixNano"), ids])
    event = replace(event, piece_of=opening.span, event_id=own, started=timed[0][0], timestamp=timed[-1][0])
    yield _labelled(event, opening, mapping)


def _labelled(event: Event, item: Item, mapping: LogMapping) -> Event:
    event = with_labels(event, item.attributes, item.resource)
    event = replace(event, aliases=(f"trace-{item.trace}",) if item.trace else ())
    if event.extent == "new" and event.conversation_id is None:
        return event
    return replace(event, metadata=metadata_of({**item.resource, **item.attributes}, item.trace, mapping))
