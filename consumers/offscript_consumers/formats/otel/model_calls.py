"""A model call's span as an event. A hidden or dropped turn would pass for a skipped step, so it rejects."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats.calls import call_event, traced_call
from offscript_consumers.formats.fields import Json, has_any, maybe_json
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.otel import conventions
from offscript_consumers.formats.otel.items import Item
from offscript_consumers.formats.unknown import counted_in

# Attributes that have the request and the response in the API's shape.
_BODIES = (
    ("input.value", "output.value"),
    ("langfuse.observation.input", "langfuse.observation.output"),
    ("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"),
    ("gen_ai.prompt", "gen_ai.completion"),
    ("request_data", "response_data"),
)
_WHOLE_INPUTS = (conventions.INPUT, "ai.prompt.messages")
_WHOLE_OUTPUTS = (conventions.OUTPUT, "ai.response.text", "ai.response.toolCalls")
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


def read_call(item: Item, mapping: LogMapping) -> Event | None:
    """None if its content was not captured. Raises Unreadable if some of it was hidden or dropped."""
    history, reply = conventions.messages_of(item)
    instructions = maybe_json(item.attributes.get("gen_ai.system_instructions"))
    event = call_event(history, reply, mapping, instructions=instructions)
    given, output = _bodies(item.attributes)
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
    # An agent that speaks first has an empty input, and a hidden input is absent.
    if not (history or given or instructions or has_any(item.attributes, *_WHOLE_INPUTS)):
        raise Unreadable(Reason.NO_CONTENT, _HIDDEN)
    return event


def read_outline(item: Item, mapping: LogMapping) -> Event | None:
    """The input and output of an agent's span."""
    try:
        event = read_call(item, mapping)
    except Unreadable:
        # Only a remote agent's model calls lack spans that would be read or rejected.
        if item.fields.get("kind") in (3, "SPAN_KIND_CLIENT"):
            raise
        return None
    return replace(event, is_outline=True) if event and event.has_turns else None


def read_piece(items: Sequence[Item], mapping: LogMapping) -> Event | None:
    """Log events that each hold one message of a call."""
    events = ((str(item.event_name), item.body or item.attributes) for item in items)
    event = call_event(*conventions.messages_in_events(events, has_blocks=False), mapping)
    is_only_prompt = event.prompt and not event.has_turns
    return event if (_has_content(event) or is_only_prompt) and not _is_elided(event) else None


def _bodies(attributes: Json) -> tuple[object, object]:
    pairs = ([attributes[n] if maybe_json(attributes.get(n)) else None for n in names] for names in _BODIES)
    return next(((given, output) for given, output in pairs if given or output), (None, None))


def _read_bodies(given: object, output: object, mapping: LogMapping) -> Event:
    conventions.check_not_cut_off(given)
    conventions.check_not_cut_off(output)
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
        for prefixes in (conventions.NUMBERED_INPUT, conventions.NUMBERED_OUTPUT)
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
