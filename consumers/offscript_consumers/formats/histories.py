"""A list of messages, however an application kept it, as objects with a role."""

import re
from collections.abc import Iterator

from offscript_consumers.formats.fields import Json, at, first, spelling
from offscript_consumers.formats.messages import structured
from offscript_consumers.formats.parts import SILENT
from offscript_consumers.formats.unknown import not_understood

_CLASS = re.compile(r"([A-Z]\w*)\(")
# How LangChain, Claude, Titan and Llama mark the speakers where a whole history is one prompt.
_SPEAKER = re.compile(
    r"^(System|Human|User|AI|Assistant|Bot|Tool):|<\|(?:start_header_id|im_start)\|>(system|user|assistant)",
    re.MULTILINE,
)
_TEMPLATE_TOKEN = re.compile(r"<\|\w+\|>")


def messages_in(given: object) -> list[Json]:
    """A text that is neither JSON nor a repr is what the user said."""
    value = structured(given)
    if isinstance(given, str) and not _is_message(at(value, 0) or value):
        return [{"role": "user", "content": given}]
    return [] if value is None else list(_messages(value if isinstance(value, list) else [value]))


def prompt_messages(prompt: str) -> list[Json]:
    """Of a completion model, which takes one text."""
    opening, *marked = _SPEAKER.split(prompt)
    said = [
        {"role": (line or token).lower(), "content": _TEMPLATE_TOKEN.sub("", text).strip()}
        for line, token, text in zip(marked[::3], marked[1::3], marked[2::3], strict=True)
    ]
    if not any(message["role"] in ("human", "user") for message in said):
        return [{"role": "user", "content": prompt}]
    return [{"role": "system", "content": opening.strip()}, *said] if opening.strip() else list(said)


def _is_message(value: object) -> bool:
    """A user may paste JSON too."""
    if isinstance(value, list):
        return _is_pair(value) or _is_message(at(value, 0))
    return isinstance(value := structured(value), dict) and (
        not value.keys().isdisjoint(("role", "parts", "kwargs", "additional_kwargs", "call_id"))
        or {"type", "content"} <= value.keys()
    )


def _is_pair(value: list[object]) -> bool:
    return len(value) == 2 and isinstance(value[0], str) and value[0].isalpha()


def _messages(given: list[object]) -> Iterator[Json]:
    items = [structured(item) for item in given]
    for place, item in enumerate(items):
        if isinstance(item, list):
            yield from [{"role": item[0], "content": item[1]}] if _is_pair(item) else _messages(item)
        elif isinstance(item, dict):
            if _is_unlabelled(item):
                is_prompt = place == 0 and _is_prompt(item, at(items, 1))
                item = {**item, "type": "system" if is_prompt else _type_by_fields(item)}
            if (message := message_of(item)).get("role") != "remove":
                yield message
        elif item is not None:
            name = _CLASS.match(item) if isinstance(item, str) else None
            not_understood(name[1] if name else type(item).__name__)


def _is_unlabelled(item: object) -> bool:
    """`str` of a LangChain message names neither its class nor its role."""
    if not isinstance(item, dict) or item.get("role") or item.get("type"):
        return False
    return "additional_kwargs" in item or "tool_call_id" in item


def _type_by_fields(item: Json) -> str:
    if "tool_call_id" in item:
        return "tool"
    return "ai" if "tool_calls" in item or item.get("response_metadata") else "human"


def _is_prompt(opening: Json, second: Json) -> bool:
    """A system prompt has the same fields as a user's message, so its place or its words must tell."""
    precedes_user = _is_unlabelled(second) and _type_by_fields(second) == "human"
    is_addressed = str(opening.get("content")).startswith("You are ")
    return _type_by_fields(opening) == "human" and (precedes_user or is_addressed)


def message_of(item: Json) -> Json:
    """With a role, unless it is an item of the Responses API."""
    kind = item.get("type")
    if item.get("role") is not None:
        return _of_langchain(item) if kind and "additional_kwargs" in item else item
    if at(item, "message", "role") is not None:
        return message_of(item["message"])
    if "parts" in item and kind is None:
        # Gemini's default.
        return {**item, "role": "user"}
    has_body = kind == "remove" or not item.keys().isdisjoint(
        ("content", "data", "kwargs", "tool_calls", "additional_kwargs")
    )
    is_item = not isinstance(kind, str) or kind == "message" or spelling(kind) in SILENT
    return _of_langchain(item) if has_body and not is_item else item


def _of_langchain(message: Json) -> Json:
    """A constructor's `id` is a class path. It is read as data, and never imported."""
    kind = message.get("type")
    if kind == "constructor":
        kind, message = at(message, "id", -1), message.get("kwargs") or {}
    elif isinstance(message.get("data"), dict):
        message = message["data"]
    role = str(kind or "chat").lower().removesuffix("chunk").removesuffix("message")
    extra = message.get("additional_kwargs")
    answer = {name: message.get(name) for name in ("tool_call_id", "name", "status")}
    return {
        **({**answer, "result": message.get("content")} if role in ("tool", "function") else {}),
        "role": message.get("role") if role in ("chat", "") else role,
        "content": message.get("content") or at(extra, "refusal"),
        # One call may stand in all of these places, so only the first counts.
        "tool_calls": first(message, "tool_calls")
        or at(extra, "tool_calls")
        or message.get("tool_call_chunks"),
        "function_call": at(extra, "function_call"),
    }
