"""LiteLLM's StandardLoggingPayload."""

import re
from collections.abc import Iterator
from dataclasses import replace

from offscript_consumers.conversation import MODEL, TRACE_ID
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.calls import labelled
from offscript_consumers.formats.chat import read_call
from offscript_consumers.formats.fields import Json, at, first, objects, read_name
from offscript_consumers.formats.interface import Found, Skipped
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.messages import structured
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.formats.replies import responses_in

NAME = "LiteLLM"
_CHAT_CALL = re.compile("completion|responses|messages")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def recognises(data: Json) -> bool:
    return "call_type" in data and "startTime" in data


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    if not _CHAT_CALL.search(str(data["call_type"])):
        yield Skipped("embedding calls and the like")
        return
    messages, response = structured(data.get("messages")), structured(data.get("response"))
    if any(isinstance(half, str) and half.lstrip().startswith(("[", "{")) for half in (messages, response)):
        raise Unreadable(Reason.NO_CONTENT, "LiteLLM cut the messages off: turn its truncation of logs off")
    replies = [] if data.get("status") == "failure" else responses_in(data.get("response"))
    parameters = next(iter(objects([data.get("model_parameters")])), {})
    event = read_call({**parameters, "messages": messages}, replies, mapping)

    # A trace id that LiteLLM generated looks like a caller's UUID, and groups nothing. As a mere alias,
    # it lets the fallback for calls without an id apply.
    if (trace := read_name(data.get("trace_id"), "trace_id")) is not None:
        is_doubtful = _UUID.fullmatch(trace) is not None
        event = (
            replace(event, aliases=(trace, *event.aliases))
            if is_doubtful
            else replace(event, conversation_id=trace)
        )
    tags = dict(
        tag.split(":", 1) for tag in data.get("request_tags") or () if isinstance(tag, str) and ":" in tag
    )
    metadata = data.get("metadata")
    alias = {"agent": at(metadata, "user_api_key_alias")}
    event = labelled(event, data, at(metadata, "requester_metadata"), tags, alias)
    # The rest of LiteLLM's own metadata is about its keys and budgets.
    named = {TRACE_ID: trace, MODEL: data.get(MODEL)}
    yield replace(
        event,
        timestamp=mapping.read_time(first(data, "endTime", "startTime")),
        metadata=read_metadata(at(metadata, "requester_metadata"), tags, named),
    )
