"""Amazon Bedrock's model invocation logs, of Converse and of InvokeModel, streamed or not."""

from collections.abc import Iterator
from dataclasses import replace

from offscript_consumers.conversation import MODEL
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.calls import labelled
from offscript_consumers.formats.chat import read_call
from offscript_consumers.formats.fields import Json, at, maybe_json, read_name
from offscript_consumers.formats.interface import Found, Skipped
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.metadata import read_metadata
from offscript_consumers.formats.replies import responses_in

NAME = "Bedrock"


def recognises(data: Json) -> bool:
    return data.get("schemaType") == "ModelInvocationLog" or at(data, "input", "inputBodyJson") is not None


def read(data: Json, mapping: LogMapping) -> Iterator[Found]:
    given, answered = maybe_json(data.get("input")), maybe_json(data.get("output"))
    request = maybe_json(at(given, "inputBodyJson"))
    if "embed" in str(data.get("modelId")) or at(request, "taskType") or at(request, "text_prompts"):
        yield Skipped("embedding calls and the like")
        return
    if at(given, "inputBodyS3Path") or at(answered, "outputBodyS3Path"):
        raise Unreadable(Reason.NO_CONTENT, "Bedrock put a large body in S3: log such calls yourself")
    if not isinstance(request, dict):
        if not data.get("errorCode"):
            raise Unreadable(
                Reason.NO_CONTENT, "the invocation has no body: turn on Bedrock's logging of text"
            )
        yield Skipped("failed calls")
        return
    event = read_call(request, responses_in(at(answered, "outputBodyJson")), mapping)
    if not (event.history or event.results):
        raise Unreadable(Reason.UNKNOWN_FORMAT, "the invocation's body has neither messages nor a prompt")
    own = (maybe_json(data.get("requestMetadata")), request.get("requestMetadata"), request.get("metadata"))
    yield replace(
        labelled(event, *own, data),
        timestamp=mapping.read_time(data.get("timestamp")),
        event_id=read_name(data.get("requestId"), "requestId") or event.event_id,
        metadata=read_metadata(*own, {MODEL: data.get("modelId")}),
    )
