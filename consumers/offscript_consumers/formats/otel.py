"""Read OpenTelemetry's batches of spans and logs, which mix conversations with everything else."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from offscript_consumers.conversation import MODEL, TRACE_ID
from offscript_consumers.errors import Reason, Subject, Unreadable
from offscript_consumers.events import Event, digest
from offscript_consumers.formats import spans
from offscript_consumers.formats.calls import call_event, traced_call
from offscript_consumers.formats.fields import Json, at, first, has_any, maybe_json
from offscript_consumers.formats.found import Found, Inner, Skipped, counted_in, guarded, not_understood
from offscript_consumers.formats.mapping import LogMapping, values_at
from offscript_consumers.formats.payloads import LOGS, SPANS, scopes_in
from offscript_consumers.formats.spans import Item
from offscript_consumers.formats.values import read_metadata, read_name
from offscript_consumers.pairing import id_of

_WITHOUT_CONTENT = {
    "call": Skipped("model calls without content (its capture is off, or it goes to log events)"),
    "agent": Skipped("agent spans without messages"),
    "tool": Skipped("tool spans without a name or a result"),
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
_WORKFLOW_NAME = "gen_ai.workflow.name"
_WORKFLOWS = ("offscript.workflow", "workflow", _VERCEL + "workflow", _WORKFLOW_NAME)
_AGENTS = ("gen_ai.agent.name", "agent.name", "service.name")
_VERSIONS = ("gen_ai.agent.version", _VERCEL + "agent_version", "service.version")
_LANGFUSE_MODEL = "langfuse.observation.model.name"
_METADATA = {
    MODEL: ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", _LANGFUSE_MODEL),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider"),
    "environment": ("deployment.environment.name", "deployment.environment", "langfuse.environment"),
    "prompt_version": ("gen_ai.prompt.version", "llm.prompt_template.version", "traceloop.prompt.version"),
}
_CUSTOM_PREFIXES = ("offscript.metadata.", _TRACELOOP, _VERCEL, "langfuse.trace.metadata.")

# Attributes that have the request and the response in the API's shape.
_BODIES = (
    ("input.value", "output.value"),
    ("langfuse.observation.input", "langfuse.observation.output"),
    ("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"),
    ("gen_ai.prompt", "gen_ai.completion"),
    ("request_data", "response_data"),
)
_WHOLE_INPUTS = (spans.INPUT, "ai.prompt.messages")
_WHOLE_OUTPUTS = (spans.OUTPUT, "ai.response.text", "ai.response.toolCalls")
# OpenInference writes these attributes last, whatever else is dropped.
_PROTECTED = (
    *("openinference.", "llm.system", "llm.provider", "llm.model_name", "llm.prompt_template."),
    *("session.id", "user.id", "metadata", "tag.tags"),
)
_REDACTED = "__REDACTED__"
_HIDDEN = (
    "a model call's messages are redacted or hidden: "
    "turn off the instrumentation's hiding of inputs and outputs"
)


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
            yield Unreadable(error.reason, str(error), subject) if name else error

    for source, scope, items in (*scopes_in(data, SPANS), *scopes_in(data, LOGS)):
        resource = spans.attributes_in(source.get("resource"))
        for fields in items:
            yield from guarded(read_or_gather, fields, resource, scope)
    for messages in calls.values():
        yield from guarded(_read_message_events, messages, mapping)


def _read_item(item: Item, mapping: LogMapping) -> Iterator[Found]:
    time, kind, event = mapping.read_time(item.time()), item.kind, None
    if kind == "call":
        event = _read_call(item, mapping)
    elif item.body is not None:
        yield Inner(item.body, time, from_log=True)
        return
    elif kind == "agent":
        try:
            event = _read_call(item, mapping)
        except Unreadable:
            # Only a remote agent's model calls lack spans that would be read or rejected.
            if item.fields.get("kind") in (3, "SPAN_KIND_CLIENT"):
                raise
        event = replace(event, is_outline=True) if event and event.has_turns else None
    elif kind == "tool" and (results := spans.read_tool_span(item)):
        observer = digest([item.resource.get("service.name"), item.instrumentation, item.fields.get("kind")])
        # With the extent of a call, the result lets calls without an id still be linked by their histories.
        event = Event(None, extent="call", results=results, observer=observer[:8])
    if event is None:
        yield _WITHOUT_CONTENT[kind]
        # A workflow's name may be only on its own span.
        event = Event(None, extent="call") if item.trace and _WORKFLOW_NAME in item.attributes else None
    started = None if event is None else mapping.read_time(item.time("startTimeUnixNano"))
    event = _labelled(replace(event or Event(None), timestamp=time, started=started), item, mapping)
    # The id may be only on the root span, which is exported last. Such a span names its trace.
    names_trace = event.conversation_id and event.aliases and item.body is None
    if event.observer and not event.conversation_id and (session := item.attributes.get("mcp.session.id")):
        # Customers may share a session, so its copy of the call is linked to no trace. See `call_mark`.
        name = read_name(session, "mcp.session.id")
        yield replace(event, conversation_id=name, aliases=(), event_id=item.span)
        event = replace(event, auxiliary=True)
    elif event.observer and not event.names:
        yield Skipped("tool spans without a trace or a conversation id")
    if event.has_turns or (event.extent == "call" and event.names) or names_trace:
        yield replace(event, event_id=item.span)


def _read_message_events(items: Sequence[Item], mapping: LogMapping) -> Found:
    """The log events of one call, or those of them that this record has."""
    if (opening := items[0]).trace is None or opening.span is None:
        problem = "a message's log event names no span: turn on tracing, or put content on spans"
        raise Unreadable(Reason.MISSING_FIELD, problem)
    timed = sorted(((mapping.read_time(item.time()), item) for item in items), key=lambda pair: pair[0] or 0)
    messages = ((str(item.event_name), item.body or item.attributes) for _, item in timed)
    event = call_event(*spans.messages_in_events(messages, has_blocks=False), mapping)
    is_only_prompt = event.prompt and not event.has_turns
    if not (_has_content(event) or is_only_prompt) or _is_elided(event):
        return Skipped("message events without content (its capture is off, or they are other choices)")
    # All messages of a call share its span, and may share their time and their text.
    ids = [*map(id_of, event.history), *(result.call_id for result in event.results)]
    event_id = digest([opening.span, opening.time(), opening.time("observedTimeUnixNano"), ids])
    event = replace(event, piece_of=opening.span, started=timed[0][0], timestamp=timed[-1][0])
    return _labelled(replace(event, event_id=event_id), opening, mapping)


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
    places = (values_at(mapping.metadata, attributes), {TRACE_ID: item.trace}, custom, known)
    # OpenInference keeps the user's metadata in one attribute, as JSON.
    return replace(event, metadata=read_metadata(*places, attributes.get("metadata")))


def _read_call(item: Item, mapping: LogMapping) -> Event | None:
    """None if no content was captured. A hidden or dropped turn raises, lest it pass for a skipped step."""
    history, reply = spans.messages_of(item)
    instructions = maybe_json(item.attributes.get("gen_ai.system_instructions"))
    event = call_event(history, reply, mapping, instructions)
    bodies = ([v if maybe_json(v) else None for v in map(item.attributes.get, names)] for names in _BODIES)
    given, output = next(filter(any, bodies), (None, None))
    texts = [line for turn in (*event.history, *event.turns) for line in turn.text.split("\n")]
    if _REDACTED in (None if history else given, None if reply else output, *texts) or _is_elided(event):
        raise Unreadable(Reason.NO_CONTENT, _HIDDEN)
    lost_history, lost_reply = _possible_losses(item)
    if lost_history or lost_reply:
        raw = _read_bodies(given, output, mapping)
        event = replace(raw if lost_history else event, turns=raw.turns if lost_reply else event.turns)
        if not (event.history and event.turns):
            advice = "raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
            raise Unreadable(Reason.NO_CONTENT, f"a model call lost {item.dropped} attributes: {advice}")
    elif item.instrumentation.startswith("openinference.") and not (history and reply):
        # OpenInference writes the bodies even when told to hide messages. Reading them would undo that.
        with counted_in(Counter()):
            raw = _read_bodies(given, output, mapping)
        if (raw.history and not history) or (raw.turns and not reply):
            raise Unreadable(Reason.NO_CONTENT, _HIDDEN)
    elif not (history or reply):
        event = _read_bodies(given, output, mapping)
    elif given and not history:
        event = replace(_read_bodies(given, None, mapping), turns=event.turns)
    if not _has_content(event):
        return None
    # An agent that speaks first may have no input, but so has a call whose input was not recorded.
    if not (history or given or instructions or has_any(item.attributes, *_WHOLE_INPUTS)):
        not_understood("absent_input")
    return event


def _read_bodies(given: object, output: object, mapping: LogMapping) -> Event:
    spans.check_not_cut_off(given)
    spans.check_not_cut_off(output)
    return replace(traced_call(given or {}, output, mapping), part_of=None)


def _has_content(event: Event) -> bool:
    """With capture off, some instrumentations still write the roles and the names of the tools."""
    turns = (*event.history, *event.turns)
    has_turn = any(t.role != "tool_call" or t.arguments is not None or t.result for t in turns)
    return has_turn or any(result.text is not None or result.error for result in event.results)


def _is_elided(event: Event) -> bool:
    """Strands' and Google's marks. A user's masking may write them too, so all speech must be such marks."""
    speech = {turn.text for turn in (*event.history, *event.turns) if turn.role != "tool_call"}
    return bool(speech) and speech <= {"[REDACTED]", "<elided>"}


def _possible_losses(item: Item) -> tuple[bool, bool]:
    """Whether the SDK's cap on attributes may have dropped some of the history, and some of the reply."""
    if not item.dropped or "gen_ai.choice" in dict(item.message_events):
        return False, False
    if has_any(item.attributes, *_WHOLE_INPUTS):
        return False, not has_any(item.attributes, *_WHOLE_OUTPUTS)
    # Python's SDK drops the oldest attributes before version 1.46. Other SDKs drop the newest.
    language, version = (item.resource.get(f"telemetry.sdk.{name}") for name in ("language", "version"))
    minor = re.match(r"1\.(\d{1,3})", str(version))
    drops_oldest = language == "python" and minor is not None and int(minor[1]) < 46
    # More messages may have lain beyond the attribute at which the SDK stopped, unless it opens the first.
    names = [name for name in item.attributes if not name.startswith(_PROTECTED)] or [""]
    edge = names[0] if drops_oldest else names[-1]
    is_closed = drops_oldest and edge.split(".")[2:3] == ["0"] and edge.endswith(".role")
    history, reply = (
        (edge.startswith(prefixes) and not is_closed) or not _is_complete(item, prefixes)
        for prefixes in (spans.NUMBERED_INPUT, spans.NUMBERED_OUTPUT)
    )
    return history, reply


def _is_complete(item: Item, prefixes: tuple[str, ...]) -> bool:
    """Whether the messages are numbered from 0 without a gap, and each has a role and some content."""
    messages: dict[str, set[str]] = {}
    for name in item.attributes:
        if name.startswith(prefixes) and (path := name.split("."))[2].isdecimal():
            messages.setdefault(path[2], set()).add(path[-1])
    fields = [messages.get(str(number), set()) for number in range(max(1, len(messages)))]
    return all("role" in names and names - {"role", "tool_call_id", "finish_reason"} for names in fields)
