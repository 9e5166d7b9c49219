"""Chat messages. The model APIs and their tracers differ in spelling more than in meaning."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice

from offscript_consumers.conversation import Role, Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.details import Item, call_in, gathered, result_in
from offscript_consumers.formats.fields import Json, at, first, objects, spoken
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.pairing import Result

_TEXT_PARTS = {"text", "input_text", "output_text", "refusal", None}
_TOOL_PARTS = {
    "tool_use",
    "server_tool_use",
    "mcp_tool_use",
    "tool_call",
    "server_tool_call",
    "function_call",
}
_REDACTED = "redacted-by-litellm"


def read_messages(
    messages: Iterable[Json], mapping: LogMapping
) -> tuple[tuple[Turn, ...], tuple[Result, ...]]:
    return gathered(item for message in messages for item in message_items(message, mapping))


def message_items(message: Json, mapping: LogMapping) -> Sequence[Item]:
    kind = message.get("type")
    if message.get("role") is None and isinstance(kind, str) and kind != "message":
        # A Responses item. Built-in tools have only a type.
        if kind.endswith("_call"):
            own = {"arguments": message.get("action"), "result": message.get("results"), **message}
            return call_in(own, message.get("name") or kind.removesuffix("_call"))
        return result_in(message) if kind.endswith("_call_output") else []
    role = mapping.read_role(message.get("role"))
    parts = objects(first(message, "content", "parts"))
    results = [result for part in parts if _is_result(part) for result in result_in(part)]
    if role is None:
        return (results or result_in(message, is_row=True)) if mapping.is_result(message["role"]) else []
    by_user, listed = role == "user" or message.get("requestor") == "user", listed_calls(message)
    # LangChain lists a call both as a content block and under `tool_calls`, where a streamed one is whole.
    whole = {str(call["id"]): call for call in listed if call.get("id")}
    turns = []
    for is_call, run in groupby(_parts(message, role), key=lambda part: isinstance(part, dict)):
        if is_call:
            for part in objects(list(run)):
                turns += call_in(whole.get(str(part.get("id")), part), str(part["name"]), by_user=by_user)
        else:
            turns += spoken(role, "\n".join(map(str, run)))
    if not any(turn.role == "tool_call" for turn in turns):
        turns += [turn for call in listed for turn in call_in(call, call["name"], by_user=by_user)]
    return [*turns, *results]


def _is_result(part: Json) -> bool:
    return str(part.get("type")).endswith(("tool_result", "tool_call_response"))


def listed_calls(message: Json) -> list[Json]:
    """Each with its name and arguments beside its id."""
    calls = objects(message.get("tool_calls")) or objects([message.get("function_call")])
    flat: list[Json] = []
    for call in calls:
        own = (part for part in objects([call.get("function"), call.get("custom"), call]) if part.get("name"))
        flat += [{**call, **part} for part in islice(own, 1)]
    return flat


def text_of(content: object) -> str:
    """All the text in a prompt, whether it is a string or parts."""
    return "\n".join(part for part in _parts({"content": content}, "agent") if isinstance(part, str))


def maybe_json(value: object) -> object:
    """Tracers often write structured values as JSON strings."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def _parts(message: Json, role: Role) -> Iterator[str | Json]:
    """Texts, and the fields of tool calls."""
    content = first(message, "content", "parts", "text", "refusal") or at(message, "audio", "transcript")
    for part in content if isinstance(content, list) else [content]:
        if part == _REDACTED:
            raise Unreadable(
                Reason.NO_CONTENT, "LiteLLM redacted the messages: unset turn_off_message_logging"
            )
        if isinstance(part, str | int | float):
            yield {"name": part} if role == "tool_call" else str(part)
        elif not isinstance(part, dict):
            continue
        elif part.get("type") in _TOOL_PARTS and part.get("name"):
            yield part
        elif part.get("type") in _TEXT_PARTS and not part.get("thought"):
            text = first(part, "text", "content", "refusal")
            if isinstance(text, str):
                yield {"name": text} if role == "tool_call" else text
