"""Chat messages, however an API or an application keeps them, as turns and results."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.details import Gathered, Item, call_in, gathered, result_in
from offscript_consumers.formats.fields import Json, at, first, has_any, objects, spelling, spoken
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.parts import SILENT, Part, parts_in, with_blocks
from offscript_consumers.formats.reprs import structured
from offscript_consumers.formats.unknown import not_understood

_CLASS = re.compile(r"([A-Z]\w*)\(")
# How LangChain, Claude, Titan and Llama mark the speakers where a whole history is one prompt.
_SPEAKER = re.compile(
    r"^(System|Human|User|AI|Assistant|Bot|Tool):|<\|(?:start_header_id|im_start)\|>(system|user|assistant)",
    re.MULTILINE,
)


def read_messages(messages: Iterable[Json], mapping: LogMapping) -> Gathered:
    return gathered(item for message in messages for item in message_items(message, mapping))


def message_items(message: Json, mapping: LogMapping) -> Sequence[Item]:
    kind = message.get("type")
    if message.get("role") is None and isinstance(kind, str) and kind != "message":
        return _responses_item(message, kind)
    role = mapping.read_role(message.get("role"))
    if role is None and not mapping.is_result(message["role"]):
        return []
    parts = list(parts_in(_content(message) if role is None else with_blocks(_content(message))))
    results = [r for p in parts if isinstance(p, Part) and p.kind == "result" for r in result_in(p.fields)]
    if role is None:
        return results or result_in(message, is_row=True)
    by_user, listed = role == "user" or message.get("requestor") == "user", listed_calls(message)
    # LangChain has a call both as a block and under `tool_calls`, and only there is a streamed call whole.
    whole = {str(call["id"]): call for call in listed if call.get("id")}
    turns = []
    for is_text, run in groupby(_said(parts), key=lambda part: isinstance(part, str) and role != "tool_call"):
        if is_text:
            turns += spoken(role, "\n".join(map(str, run)))
            continue
        for part in run:
            call: Json = {"name": part} if isinstance(part, str) else part.fields
            turns += call_in(whole.get(str(call.get("id")), call), str(call["name"]), by_user=by_user)
    if not any(turn.role == "tool_call" for turn in turns):
        turns += [turn for call in listed for turn in call_in(call, call["name"], by_user=by_user)]
    return [*turns, *results]


def _responses_item(item: Json, kind: str) -> Sequence[Item]:
    """An item of the Responses API that is no message. Built-in tools have a type and no name."""
    if kind.endswith("_call"):
        fields = {"arguments": item.get("action"), "result": item.get("results"), **item}
        return call_in(fields, item.get("name") or kind.removesuffix("_call"))
    if kind.endswith(("_call_output", "_call_result", "tool_search_output")):
        return result_in(item)
    if spelling(kind) not in SILENT:
        not_understood(kind)
    return []


def _content(message: Json) -> object:
    # Beside its parts, a Vercel UI message may have a `content` that is only their text.
    if message.get("parts") and isinstance(message["parts"], list):
        return message["content"] if isinstance(message.get("content"), list) else message["parts"]
    return first(message, "content", "parts", "text", "refusal") or at(message, "audio", "transcript")


def _said(parts: list[str | Part]) -> Iterator[str | Part]:
    """The texts and the calls, in the order in which they happened."""
    # OpenTelemetry's OpenAI instrumentation lists a reply's text after its calls, which had yet to run.
    if parts and isinstance(parts[-1], str) and all(map(_is_pending_call, parts[:-1])):
        parts = [parts[-1], *parts[:-1]]
    for part in parts:
        if part == "redacted-by-litellm":
            problem = "LiteLLM redacted the messages: unset turn_off_message_logging"
            raise Unreadable(Reason.NO_CONTENT, problem)
        if isinstance(part, str) or part.kind == "call":
            yield part
        elif part.kind == "unknown":
            not_understood(part.fields["type"])


def _is_pending_call(part: str | Part) -> bool:
    call = part.fields if isinstance(part, Part) and part.kind == "call" else {}
    return call.get("type") == "tool_call" and call.keys() <= {"type", "id", "name", "arguments"}


def listed_calls(message: Json) -> list[Json]:
    """The calls beside a message's content, each as a flat object with its name, arguments and id."""
    listed = structured(first(message, "tool_calls", "toolCalls", "toolInvocations"))
    calls = objects([structured(call) for call in listed] if isinstance(listed, list) else None)
    flat: list[Json] = []
    for call in calls or objects([structured(message.get("function_call"))]):
        if "toolName" in call:
            call = {**call, "name": call["toolName"], "id": call.get("toolCallId")}
        bodies = objects([call.get("function"), call.get("custom"), call])
        flat += [{**call, **body} for body in bodies if body.get("name")][:1]
    return flat


def messages_in(history: object) -> list[Json]:
    """A history as a list of messages. A text that holds no messages is what the user said."""
    value = structured(history)
    if isinstance(history, str) and not _is_message(at(value, 0) or value):
        return [{"role": "user", "content": history}]
    return list(_messages(value if isinstance(value, list) else [value]))


def prompt_messages(prompt: str) -> list[Json]:
    """The history in the one text that a completion model takes."""
    opening, *marked = _SPEAKER.split(prompt)
    said: list[Json] = [
        {"role": (line or token).lower(), "content": re.sub(r"<\|\w+\|>", "", text).strip()}
        for line, token, text in zip(marked[::3], marked[1::3], marked[2::3], strict=True)
    ]
    if not any(message["role"] in ("human", "user") for message in said):
        return [{"role": "user", "content": prompt}]
    return [{"role": "system", "content": opening.strip()}, *said] if opening.strip() else said


def _is_message(value: object) -> bool:
    """Tells a message from JSON that a user pasted."""
    if isinstance(value, list):
        return _is_pair(value) or _is_message(at(value, 0))
    keys = ("role", "parts", "kwargs", "additional_kwargs", "call_id")
    value = structured(value)
    return isinstance(value, dict) and (has_any(value, *keys) or {"type", "content"} <= value.keys())


def _is_pair(value: list[object]) -> bool:
    return len(value) == 2 and isinstance(value[0], str) and value[0].isalpha()


def _messages(history: list[object]) -> Iterator[Json]:
    items = [structured(item) for item in history]
    for place, item in enumerate(items):
        if isinstance(item, list):
            yield from [{"role": item[0], "content": item[1]}] if _is_pair(item) else _messages(item)
        elif isinstance(item, dict):
            if kind := _missing_type(item):
                # A system prompt has the fields of a user's message, so its place or its words must tell.
                is_prompt = _missing_type(at(items, 1)) == "human"
                is_prompt |= str(item.get("content")).startswith("You are ")
                item = {**item, "type": "system" if (place, kind) == (0, "human") and is_prompt else kind}
            if (message := message_of(item)).get("role") != "remove":
                yield message
        elif item is not None:
            name = _CLASS.match(item) if isinstance(item, str) else None
            not_understood(name[1] if name else type(item).__name__)


def _missing_type(item: object) -> str | None:
    """`str` of a LangChain message names neither its class nor its role, so its fields must tell."""
    if not isinstance(item, dict) or item.get("role") or item.get("type"):
        return None
    if "additional_kwargs" in item and "tool_call_id" not in item:
        return "ai" if "tool_calls" in item or item.get("response_metadata") else "human"
    return "tool" if "tool_call_id" in item else None


def message_of(item: Json) -> Json:
    """The item as a message with a role, unless it is an item of the Responses API."""
    kind = item.get("type")
    if item.get("role") is not None:
        return _langchain_message(item) if kind and "additional_kwargs" in item else item
    if at(item, "message", "role") is not None:
        return message_of(item["message"])
    if "parts" in item and kind is None:
        # Gemini's default role.
        return {**item, "role": "user"}
    is_class = isinstance(kind, str) and kind != "message" and spelling(kind) not in SILENT
    has_body = has_any(item, "content", "data", "kwargs", "tool_calls", "additional_kwargs")
    return _langchain_message(item) if kind == "remove" or (is_class and has_body) else item


def _langchain_message(message: Json) -> Json:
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
        # A call may stand in all three places, so only the first counts.
        "tool_calls": message.get("tool_calls") or at(extra, "tool_calls") or message.get("tool_call_chunks"),
        "function_call": at(extra, "function_call"),
    }
