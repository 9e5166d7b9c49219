"""Chat messages. The model APIs and their tracers differ in spelling more than in meaning."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby

from offscript_consumers.conversation import Role, Turn
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.fields import Json, at, bounded, first, objects, spoken
from offscript_consumers.formats.mapping import LogMapping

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


def conversation_turns(messages: Iterable[Json], mapping: LogMapping) -> tuple[Turn, ...]:
    return bounded(turn for message in messages for turn in message_turns(message, mapping))


def message_turns(message: Json, mapping: LogMapping) -> list[Turn]:
    kind = message.get("type")
    if message.get("role") is None and isinstance(kind, str) and kind != "message":
        # A Responses item. Built-in tools have only a type.
        is_call = kind.endswith("_call")
        return spoken("tool_call", message.get("name") or kind.removesuffix("_call")) if is_call else []
    role = mapping.read_role(message.get("role"))
    if role is None:
        return []
    turns = []
    for part_role, parts in groupby(_parts(message, role), key=lambda part: part[0]):
        texts = [text for _, text in parts]
        for text in texts if part_role == "tool_call" else ["\n".join(texts)]:
            turns += spoken(part_role, text)
    # LangChain lists a call both as a content block and under `tool_calls`.
    if not any(turn.role == "tool_call" for turn in turns):
        turns += [turn for name in tool_names(message) for turn in spoken("tool_call", name)]
    return turns


def tool_names(message: Json) -> list[str]:
    calls = objects(message.get("tool_calls")) or objects([message.get("function_call")])
    names = (at(call, "function", "name") or at(call, "custom", "name") or call.get("name") for call in calls)
    return [name for name in names if name]


def text_of(content: object) -> str:
    """All the text in a prompt, whether it is a string or parts."""
    return "\n".join(text for role, text in _parts({"content": content}, "agent") if role == "agent")


def maybe_json(value: object) -> object:
    """Tracers often write structured values as JSON strings."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def _parts(message: Json, role: Role) -> Iterator[tuple[Role, str]]:
    content = first(message, "content", "parts", "text", "refusal") or at(message, "audio", "transcript")
    for part in content if isinstance(content, list) else [content]:
        if part == _REDACTED:
            raise Unreadable(
                Reason.NO_CONTENT, "LiteLLM redacted the messages: unset turn_off_message_logging"
            )
        if isinstance(part, str | int | float):
            yield role, str(part)
        elif not isinstance(part, dict):
            continue
        elif part.get("type") in _TOOL_PARTS and part.get("name"):
            yield "tool_call", str(part["name"])
        elif part.get("type") in _TEXT_PARTS and not part.get("thought"):
            text = first(part, "text", "content", "refusal")
            if isinstance(text, str):
                yield role, text
