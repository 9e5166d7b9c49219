"""What tracing platforms share: a trace has model calls, and an input and an output of its own."""

from collections import Counter
from dataclasses import replace

from offscript_consumers.errors import Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats.calls import call_event
from offscript_consumers.formats.chat import read_call
from offscript_consumers.formats.fields import Json, at, first, maybe_json
from offscript_consumers.formats.histories import messages_in
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.replies import reply_in, responses_in
from offscript_consumers.formats.unknown import counted_in, not_understood

_ASKED = ("messages", "question", "input", "query", "user_message", "user_input", "message", "text", "prompt")
_ANSWERED = ("answer", "reply", "result")


def model_call(given: object, output: object, mapping: LogMapping) -> Event:
    """Its input is a whole request, or only the messages or the prompt."""
    request = maybe_json(given)
    if not isinstance(request, dict) or "role" in request:
        request = {"prompt" if isinstance(request, str) else "messages": given}
    call = read_call(request, responses_in(output), mapping)
    if not (call.history or call.results) and (names := [name for name in request if request[name]]):
        not_understood(f"input.{names[0]}")
    # The platform's ids replace the vendor's, and a stream is whole by the time that it is traced.
    return replace(call, conversation_id=None, event_id=None, aliases=(), part_of=call.part_of and "")


def outline(given: object, output: object, mapping: LogMapping) -> Event:
    """What a trace's own input and output say. They have any shape, so one that is unknown is no fault."""
    given, state = maybe_json(given), at(maybe_json(output), "messages")
    # A decorated function's arguments.
    given = at(given, "kwargs") or at(given, "args", -1) or given
    if isinstance(given, dict) and "role" not in given:
        given = first(given, *_ASKED)
    if isinstance(answer := maybe_json(output), dict):
        output = first(answer, *_ANSWERED) or answer
    try:
        with counted_in(Counter()):
            event = call_event(messages_in(state), [], mapping)
            # A graph's state has the input in it.
            if not any(turn.role == "user" for turn in event.history):
                event = call_event(messages_in(given), reply_in(responses_in(output)), mapping)
    except Unreadable:
        return Event(None)
    return replace(event, is_outline=True) if event.history else Event(None)


def json_fields(run: Json, *names: str) -> Json:
    """Bulk exports hold these as strings."""
    return {**run, **{name: maybe_json(run[name]) for name in names if name in run}}
