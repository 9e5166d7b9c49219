"""Read batches of spans and log records, which mix conversations with everything else."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from offscript_consumers.conversation import MODEL, TRACE_ID
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event, digest
from offscript_consumers.formats.fields import Json, at, first, has_any, read_name
from offscript_consumers.formats.found import Found, Inner, Skipped, UnreadableItem, guarded
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.formats.otel.items import LOGS, SPANS, Item, attributes_in, scopes_in
from offscript_consumers.formats.otel.model_calls import read_call, read_outline, read_piece
from offscript_consumers.formats.otel.tools import read_tool_span
from offscript_consumers.pairing import id_of
from offscript_consumers.records import Subject

_WITHOUT_CONTENT = {
    "call": Skipped("model calls without content (its capture is off, or it goes to log events)"),
    "agent": Skipped("agent spans without messages"),
    "tool": Skipped("tool spans whose result is absent or not kept"),
    "chain": Skipped("spans around model calls"),
    None: Skipped("unrelated spans"),
}
_TRACELOOP, _VERCEL = "traceloop.association.properties.", "ai.telemetry.metadata."
_ID_NAMES = ("session_id", "conversation_id", "thread_id", "chat_id")
_IDS = (
    *("gen_ai.conversation.id", "session.id"),
    *(prefix + name for prefix in (_TRACELOOP, "langsmith.metadata.", _VERCEL) for name in _ID_NAMES),
    *(_VERCEL + name.replace("_id", "Id") for name in _ID_NAMES),
    *("langfuse.session.id", "gcp.vertex.agent.session_id"),
)
_WORKFLOWS = ("offscript.workflow", "workflow", _VERCEL + "workflow")
_AGENTS = ("gen_ai.agent.name", "agent.name", "service.name")
_VERSIONS = ("gen_ai.agent.version", _VERCEL + "agent_version", "service.version")
_METADATA = {
    MODEL: (
        "gen_ai.response.model",
        "gen_ai.request.model",
        "llm.model_name",
        "langfuse.observation.model.name",
    ),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider"),
    "environment": ("deployment.environment.name", "deployment.environment", "langfuse.environment"),
    "prompt_version": ("gen_ai.prompt.version", "llm.prompt_template.version", "traceloop.prompt.version"),
}
_CUSTOM_PREFIXES = ("offscript.metadata.", _TRACELOOP, _VERCEL, "langfuse.trace.metadata.")


def is_otlp(data: Json) -> bool:
    return has_any(data, "resourceSpans", "resourceLogs", "resourceMetrics")


def read_otlp(data: Json, mapping: LogMapping) -> Iterator[Found]:
    if "resourceMetrics" in data:
        yield Skipped("metrics")
    # The log events that each hold one message, by the span of their call.
    calls: dict[tuple[str | None, str | None], list[Item]] = {}

    def read_or_gather(fields: Json, resource: Json, scope: Json) -> Iterator[Found]:
        item = Item(fields, resource, at(scope, "scope", "name"))
        if item.is_one_message:
            calls.setdefault((item.trace, item.span), []).append(item)
            return
        try:
            yield from _read_item(item, mapping)
        except Unreadable as error:
            # The reject holds no conversation back, since the next call's history often has its turns.
            name = read_name(first({**resource, **item.attributes}, *_IDS), "the conversation id")
            subject = Subject(name, timestamp=mapping.read_time(item.time()), quote="")
            yield UnreadableItem(error.reason, str(error), subject) if name else error

    for source, scope, items in (*scopes_in(data, SPANS), *scopes_in(data, LOGS)):
        resource = attributes_in(source.get("resource"))
        for fields in items:
            yield from guarded(read_or_gather(fields, resource, scope))
    for messages in calls.values():
        yield from guarded(_read_message_events(messages, mapping))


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
        # With the extent of a call, the result lets calls without an id still be linked by their histories.
        event = Event(None, extent="call", results=results)
    if event is None:
        yield _WITHOUT_CONTENT[kind]
    started = None if event is None else mapping.read_time(item.time("startTimeUnixNano"))
    event = _labelled(replace(event or Event(None), timestamp=time, started=started), item, mapping)
    # The id may be only on the root span, which is exported last. Such a span names its trace.
    names_trace = event.conversation_id and event.aliases and item.body is None
    if event.has_turns or (event.results and event.names) or names_trace:
        yield replace(event, event_id=item.span)


def _read_message_events(items: Sequence[Item], mapping: LogMapping) -> Iterator[Found]:
    """The log events of one call, or those of them that this record has."""
    if (opening := items[0]).trace is None or opening.span is None:
        problem = "a message's log event names no span: turn on tracing, or put content on spans"
        raise Unreadable(Reason.MISSING_FIELD, problem)
    timed = sorted(((mapping.read_time(item.time()), item) for item in items), key=lambda pair: pair[0] or 0)
    if (event := read_piece([item for _, item in timed], mapping)) is None:
        yield Skipped("message events without content (its capture is off, or they are other choices)")
        return
    # All messages of a call share its span, and may share their time and their text.
    ids = [*map(id_of, event.history), *(result.call_id for result in event.results)]
    event_id = digest([opening.span, opening.time(), opening.time("observedTimeUnixNano"), ids])
    event = replace(event, piece_of=opening.span, started=timed[0][0], timestamp=timed[-1][0])
    yield _labelled(replace(event, event_id=event_id), opening, mapping)


def _labelled(event: Event, item: Item, mapping: LogMapping) -> Event:
    attributes = {**item.resource, **item.attributes}
    event = replace(
        event,
        conversation_id=read_name(first(attributes, *_IDS), "the conversation id"),
        workflow=read_name(first(attributes, *_WORKFLOWS), "workflow"),
        agent=read_name(first(attributes, *_AGENTS), "the agent's name"),
        agent_version=read_name(first(attributes, *_VERSIONS), "the agent's version"),
        aliases=(f"trace-{item.trace}",) if item.trace else (),
    )
    if event.extent == "new" and event.conversation_id is None:
        return event
    known = {key: first(attributes, *names) for key, names in _METADATA.items()}
    prefixed = ((prefix, key) for prefix in _CUSTOM_PREFIXES for key in attributes if key.startswith(prefix))
    custom = {key.removeprefix(prefix): attributes[key] for prefix, key in prefixed}
    places = (mapping.metadata_in(attributes), {TRACE_ID: item.trace}, custom, known)
    # OpenInference keeps the user's metadata in one attribute, as JSON.
    return replace(event, metadata=read_metadata(*places, attributes.get("metadata")))
