"""Chat messages. The model APIs and their tracers differ in spelling more than in meaning."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice

from offscript_consumers.conversation import Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.details import Item, call_in, gathered, result_in
from offscript_consumers.formats.fields import Json, at, first, maybe_json, objects, spelling, spoken
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.parts import SILENT, CallPart, Part, ResultPart, UnknownPart, parts_in
from offscript_consumers.formats.reprs import revived
from offscript_consumers.formats.unknown import not_understood
from offscript_consumers.pairing import Result

_KEYED_BLOCKS = (
    "toolUse",
    "toolResult",
    "function_call",
    "function_response",
    "thought",
    "thought_signature",
)
_REDACTED = "redacted-by-litellm"


def read_messages(
    messages: Iterable[Json], mapping: LogMapping
) -> tuple[tuple[Turn, ...], tuple[Result, ...]]:
    return gathered(item for message in messages for item in message_items(message, mapping))


def message_items(message: Json, mapping: LogMapping) -> Sequence[Item]:
    kind = message.get("type")
    if message.get("role") is None and isinstance(kind, str) and kind != "message":
        return _of_an_item(message, kind)
    role = mapping.read_role(message.get("role"))
    if role is None and not mapping.is_result(message["role"]):
        return []
    parts = list(parts_in(_content(message) if role is None else blocks_in(_content(message))))
    results = [result for part in parts if isinstance(part, ResultPart) for result in result_in(part.fields)]
    if role is None:
        return results or result_in(message, is_row=True)
    by_user, listed = role == "user" or message.get("requestor") == "user", listed_calls(message)
    # LangChain lists a call both as a content block and under `tool_calls`, where a streamed one is whole.
    whole = {str(call["id"]): call for call in listed if call.get("id")}
    turns, said = [], _said(_as_spoken(parts))
    for is_text, run in groupby(said, key=lambda part: isinstance(part, str) and role != "tool_call"):
        if is_text:
            turns += spoken(role, "\n".join(map(str, run)))
            continue
        for part in run:
            own: Json = {"name": part} if isinstance(part, str) else part.fields
            turns += call_in(whole.get(str(own.get("id")), own), str(own["name"]), by_user=by_user)
    if not any(turn.role == "tool_call" for turn in turns):
        turns += [turn for call in listed for turn in call_in(call, call["name"], by_user=by_user)]
    return [*turns, *results]


def _as_spoken(parts: list[Part]) -> list[Part]:
    """OpenTelemetry's OpenAI instrumentation lists a reply's text after its calls, which had yet to run."""
    is_pending = (
        isinstance(part, CallPart)
        and part.fields.get("type") == "tool_call"
        and part.fields.keys() <= {"type", "id", "name", "arguments"}
        for part in parts[:-1]
    )
    return [parts[-1], *parts[:-1]] if parts and isinstance(parts[-1], str) and all(is_pending) else parts


def _of_an_item(item: Json, kind: str) -> Sequence[Item]:
    """Of the Responses API. Built-in tools have only a type."""
    if kind.endswith("_call"):
        own = {"arguments": item.get("action"), "result": item.get("results"), **item}
        return call_in(own, item.get("name") or kind.removesuffix("_call"))
    if kind.endswith(("_call_output", "_call_result", "tool_search_output")):
        return result_in(item)
    if spelling(kind) not in SILENT:
        not_understood(kind)
    return []


def _content(message: Json) -> object:
    # A UI message of Vercel's may have its text alone beside all of its parts.
    if message.get("parts") and isinstance(message["parts"], list):
        return message["content"] if isinstance(message.get("content"), list) else message["parts"]
    return first(message, "content", "parts", "text", "refusal") or at(message, "audio", "transcript")


def _said(parts: Iterable[Part]) -> Iterator[str | CallPart]:
    for part in parts:
        if part == _REDACTED:
            raise Unreadable(
                Reason.NO_CONTENT, "LiteLLM redacted the messages: unset turn_off_message_logging"
            )
        if isinstance(part, UnknownPart):
            not_understood(part.kind)
        elif not isinstance(part, ResultPart):
            yield part


def listed_calls(message: Json) -> list[Json]:
    """Each with its name and arguments beside its id."""
    listed = structured(first(message, "tool_calls", "toolCalls", "toolInvocations"))
    calls = objects([structured(call) for call in listed] if isinstance(listed, list) else None)
    calls = calls or objects([structured(message.get("function_call"))])
    flat: list[Json] = []
    for call in calls:
        if "toolName" in call:
            call = {**call, "name": call["toolName"], "id": call.get("toolCallId")}
        own = (part for part in objects([call.get("function"), call.get("custom"), call]) if part.get("name"))
        flat += [{**call, **part} for part in islice(own, 1)]
    return flat


def text_of(content: object) -> str:
    """All the text in a prompt, whether it is a string or parts."""
    return "\n".join(part for part in parts_in(content) if isinstance(part, str))


def structured(value: object) -> object:
    """What a string holds as JSON, or as the repr of an SDK's object."""
    return revived(maybe_json(value))


def blocks_in(content: object) -> object:
    """With its blocks as objects. A user may paste JSON or code, so each must be a known block."""
    if isinstance(content, list):
        return [block if _is_block(block := revived(item)) else item for item in content]
    blocks = structured(content) if isinstance(content, str) and content.startswith("[") else None
    return (
        blocks
        if isinstance(blocks, list) and all(map(_is_block, blocks)) and any(parts_in(blocks))
        else content
    )


def _is_block(value: object) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("type", ""), str):
        return False
    is_marked = "type" in value or value.keys() == {"text"} or not value.keys().isdisjoint(_KEYED_BLOCKS)
    return is_marked and not any(isinstance(part, UnknownPart) for part in parts_in(value))
