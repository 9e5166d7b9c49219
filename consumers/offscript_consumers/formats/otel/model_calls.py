"""A model call or an agent's run as an event, whichever way its messages are written."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from offscript_consumers.errors import Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats.calls import call_event
from offscript_consumers.formats.fields import Json, maybe_json, objects
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.otel import losses
from offscript_consumers.formats.otel.conventions import are_alternatives, check_not_cut_off, messages_of
from offscript_consumers.formats.otel.items import Item, is_message_event
from offscript_consumers.formats.otel.message_events import messages_in_events
from offscript_consumers.formats.traces import model_call
from offscript_consumers.formats.unknown import counted_in

# Where a request and its response stand as the API has them.
_BODIES = (
    ("input.value", "output.value"),
    ("langfuse.observation.input", "langfuse.observation.output"),
    ("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"),
    ("gen_ai.prompt", "gen_ai.completion"),
    ("request_data", "response_data"),
)
_CLIENT = (3, "SPAN_KIND_CLIENT")


def read_call(item: Item, mapping: LogMapping) -> Event | None:
    """None if its content was not captured. Raises Unreadable if a part of it was hidden or lost."""
    history, reply = _messages(item)
    if len(reply) > 1 and item.kind == "call" and are_alternatives(reply, item.attributes):
        reply = reply[:1]
    instructions = maybe_json(item.attributes.get("gen_ai.system_instructions"))
    event = call_event(history, reply, mapping, instructions=instructions)
    given, output = _bodies(item.attributes)
    losses.check_not_redacted(event, None if history else given, None if reply else output)
    if any(in_doubt := losses.halves_in_doubt(item)):
        event = _mended(event, _of_bodies(given, output, mapping), *in_doubt)
        if not (event.history and event.turns):
            raise losses.dropped(item)
    elif item.scope.startswith("openinference.") and not (history and reply):
        # Told to hide the messages, it still writes the bodies. Reading those would undo that choice.
        with counted_in(Counter()):
            raw = _of_bodies(given, output, mapping)
        if (raw.history and not history) or (raw.turns and not reply):
            raise losses.hidden()
    elif not (history or reply):
        event = _of_bodies(given, output, mapping)
    elif given and not history:
        event = replace(_of_bodies(given, None, mapping), turns=event.turns)
    if not _has_content(event):
        return None
    if not (history or given or instructions) and losses.has_no_input(item):
        raise losses.hidden()
    return event


def read_outline(item: Item, mapping: LogMapping) -> Event | None:
    try:
        event = read_call(item, mapping)
    except Unreadable:
        # A local agent's model calls have spans of their own, which are read or rejected.
        if item.fields.get("kind") in _CLIENT:
            raise
        return None
    return replace(event, is_outline=True) if event and event.has_turns else None


def read_piece(items: Sequence[Item], mapping: LogMapping) -> Event | None:
    """Of log events that each hold one message of a call."""
    events = ((str(item.event_name), item.body or item.attributes) for item in items)
    event = call_event(*messages_in_events(events, has_blocks=False), mapping)
    if losses.is_elided(event):
        return None
    return event if _has_content(event) or (event.prompt and not event.has_turns) else None


def _messages(item: Item) -> tuple[list[Json], list[Json]]:
    history, reply = messages_of(item)
    if history or reply:
        return history, reply
    # Logfire lists the events in an attribute.
    listed = objects(maybe_json(item.attributes.get("events")))
    events = [(event["event.name"], event) for event in listed if is_message_event(event.get("event.name"))]
    return messages_in_events(item.message_events or events, has_blocks=item.is_of_strands)


def _bodies(attributes: Json) -> tuple[object, object]:
    for names in _BODIES:
        given, output = (attributes.get(name) if maybe_json(attributes.get(name)) else None for name in names)
        if given or output:
            return given, output
    return None, None


def _of_bodies(given: object, output: object, mapping: LogMapping) -> Event:
    check_not_cut_off(given)
    check_not_cut_off(output)
    return replace(model_call(given or {}, output, mapping), part_of=None)


def _mended(event: Event, raw: Event, lost_history: bool, lost_reply: bool) -> Event:
    return replace(raw if lost_history else event, turns=raw.turns if lost_reply else event.turns)


def _has_content(event: Event) -> bool:
    """With capture off, some instrumentations still write the roles and the names of the tools."""
    turns = (*event.history, *event.turns)
    return any(t.role != "tool_call" or t.arguments is not None or t.result for t in turns) or any(
        result.text is not None or result.error for result in event.results
    )
