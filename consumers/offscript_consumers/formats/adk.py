"""Sessions and events of Google's Agent Development Kit, in camel case or snake case."""

from collections.abc import Iterator
from dataclasses import replace

from offscript_consumers.events import Event
from offscript_consumers.formats.calls import call_event, labelled
from offscript_consumers.formats.fields import Json, at, first, maybe_json, objects, read_name
from offscript_consumers.formats.interface import Found, Skipped
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.messages import read_messages
from offscript_consumers.formats.plain import respelled

NAME = "Google ADK"
_WRAPPERS = ("event", "event_data")


def recognises(data: Json) -> bool:
    if isinstance(data.get("events"), list):
        return bool(data.keys() & {"appName", "app_name"}) or _is_event(at(data, "events", 0))
    return _is_event(data) or _is_event(maybe_json(first(data, *_WRAPPERS)))


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    outer = respelled(data)
    if isinstance(data.get("events"), list):
        own = [respelled(event) for event in objects(data["events"])]
        # A session may be saved again as it grows, so it is a history.
        event = call_event([message for one in own for message in _messages(one)], [], mapping)
        event = replace(event, conversation_id=read_name(data.get("id"), "id"))
        time = outer.get("last_update_time") or at(own, -1, "timestamp")
    else:
        inner = maybe_json(first(data, *_WRAPPERS))
        one = respelled(inner) if isinstance(inner, dict) else outer
        turns, results = read_messages(_messages(one), mapping)
        event = Event(None, turns, results=results, event_id=read_name(one.get("id"), "id"))
        time = one.get("timestamp") or outer.get("timestamp")
    if not (event.has_turns or event.results):
        yield Skipped("partial events and changes of state")
        return
    event = labelled(event, outer, {"agent": outer.get("app_name")})
    yield replace(event, timestamp=mapping.read_time(time))


def _is_event(data: object) -> bool:
    if not isinstance(data, dict) or "author" not in data:
        return False
    if at(maybe_json(data.get("content")), "parts") is not None:
        return True
    has_text = isinstance(maybe_json(first(data, "content", "text", "message", "utterance")), str)
    return bool(data.keys() & {"invocationId", "invocation_id"}) and not has_text


def _messages(event: Json) -> Iterator[Json]:
    # A partial event's text comes again, whole.
    if event.get("partial") in (True, "true", "True", "t"):
        return
    for role, name in (("user", "input_transcription"), ("assistant", "output_transcription")):
        if text := at(maybe_json(event.get(name)), "text"):
            yield {"role": role, "content": text}
    # The author is the user or an agent, by any name. A tool's answer has the role `user` under the agent's.
    if parts := at(maybe_json(event.get("content")), "parts"):
        yield {"role": "user" if event.get("author") == "user" else "assistant", "parts": parts}
