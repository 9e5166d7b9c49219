"""Chat messages and their parts, however an API or an application keeps them, as turns and results."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from offscript_consumers.conversation import Turn, without_nulls
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.details import Gathered, Item, call_in, compact, gathered, result_in, spoken
from offscript_consumers.formats.fields import (
    Json,
    at,
    first,
    has_any,
    maybe_json,
    objects,
    respelled,
    spelling,
)
from offscript_consumers.formats.found import not_understood
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.values import revived, structured

_PENDING_CALL = {"type", "id", "name", "arguments"}
_REDACTED = "redacted-by-litellm"
# A message with no other fields than these is in the usual form.
_USUAL_FIELDS = {"role", "content", "tool_calls", "tool_call_id", "name", "refusal"}
_CLASS = re.compile(r"([A-Z]\w*)\(")
# How LangChain, Claude, Titan and Llama mark the speakers where a whole history is one prompt.
_SPEAKER = re.compile(
    r"^(System|Human|User|AI|Assistant|Bot|Tool):|<\|(?:start_header_id|im_start)\|>(system|user|assistant)",
    re.MULTILINE,
)
# Where LlamaIndex, Microsoft Agent Framework, Semantic Kernel and Spring AI keep a message's parts.
_PART_LISTS = ("blocks", "contents", "items", "responses")
_SPRING_ROLES = ("USER", "ASSISTANT", "SYSTEM", "TOOL")
_AUTOGEN_ROLES = {"UserMessage": "user", "AssistantMessage": "assistant", "SystemMessage": "system"}
_AUTOGEN_ROLES |= dict.fromkeys(("ToolCallExecutionEvent", "FunctionExecutionResultMessage"), "tool")
# AutoGen names its speakers freely.
_AUTOGEN_USER = re.compile("user|human|customer|user_agent|.*(user|human)_?proxy.*")
_AUTOGEN_SPEECH = re.compile(r"(Text|MultiModal|Structured)Message|ToolCallRequestEvent")
# Reasoning, bookkeeping, and what repeats a result or a streamed reply.
_AUTOGEN_NOTES = re.compile(
    "(Thought|ModelClientStreamingChunk|MemoryQuery|UserInputRequested|SelectSpeaker|Selector)Event"
    "|(ToolCallSummary|Handoff|Stop)Message"
)


class Part(NamedTuple):
    """A part that is not text, with the fields that `call_in` or `result_in` reads, or else its `type`."""

    kind: Literal["call", "result", "unknown"]
    fields: Json


_TEXTS = {"text", "input_text", "output_text", "refusal"}
_CALLS = ("tool_use", "tool_call", "function_call")
_RESULTS = ("tool_result", "tool_call_response", "function_result")
_RESULT_ITEMS = ("_call_output", "_call_result", "tool_search_output")
_AUDIO = {"audio", "input_audio", "output_audio"}
_MEDIA = re.compile("image|audio|video|file|document|data|blob|uri", re.IGNORECASE)
_BLOCK_KEYS = ("toolUse", "toolResult", "function_call", "function_response", "thought", "thought_signature")
# Types of part that are known to hold no turn.
SILENT = {
    *("thinking", "redacted_thinking", "reasoning", "reasoning_content", "thought", "thought_signature"),
    *("image", "image_url", "image_file", "input_image", "video", "video_url", "video_metadata", "media"),
    *("document", "file", "input_file", "file_data", "inline_data", "blob", "uri", "text_plain", "binary"),
    *("source", "source_url", "source_document", "search_result", "container_upload", "media_resolution"),
    *("step_start", "cache_point", "cache_control", "compaction", "item_reference", "mcp_list_tools"),
    *("tool_approval_request", "tool_approval_response", "mcp_approval_request", "mcp_approval_response"),
    *("reasoning_deadline", "current_time_reminder", "additional_tools", "configuration_update"),
    *("tool_addition", "tool_removal", "function_approval_request", "function_approval_response", *_AUDIO),
    *("text_reasoning", "data", "usage", "hosted_file", "file_reference", "annotation", "cache", "citable"),
}


def parts_in(content: object) -> Iterator[str | Part]:
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, str | int | float):
            yield str(part)
        elif isinstance(part, dict):
            yield from _typed_part(part, part["type"]) if part.get("type") else _keyed_part(part)
        elif part:
            yield Part("unknown", {"type": type(part).__name__})


def text_of(content: object) -> str:
    return "\n".join(part for part in parts_in(content) if isinstance(part, str))


def with_blocks(content: object) -> object:
    """Parses blocks that were logged as text. A user may paste JSON or code, so each block must be known."""
    if isinstance(content, list):
        return [block if _is_block(block := revived(item)) else item for item in content]
    blocks = structured(content) if isinstance(content, str) and content.startswith("[") else None
    are_blocks = isinstance(blocks, list) and all(map(_is_block, blocks)) and any(parts_in(blocks))
    return blocks if are_blocks else content


def _is_block(value: object) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("type", ""), str):
        return False
    is_marked = value.keys() == {"text"} or has_any(value, "type", *_BLOCK_KEYS)
    return is_marked and all(isinstance(part, str) or part.kind != "unknown" for part in parts_in(value))


def _typed_part(part: Json, kind: str) -> Iterator[str | Part]:
    name = spelling(kind)
    if "toolCallId" in part or "toolInvocation" in part:
        yield from _vercel_tool_part(part.get("toolInvocation") or part, kind)
    elif name in _TEXTS:
        text = first(part, "text", "content", "refusal")
        # The Assistants API wraps the text with its annotations.
        text = text.get("value", text) if isinstance(text, dict) else text
        if text is not None and not part.get("thought"):
            yield text if isinstance(text, str) else Part("unknown", part)
    elif name.endswith(_CALLS) and (tool := first(part, "name", "tool_name", "toolName")):
        yield Part("call", {**part, "name": tool})
    elif name.endswith(_RESULTS):
        yield Part("result", part)
    elif name in _AUDIO and isinstance(part.get("transcript"), str):
        yield part["transcript"]
    # Data for an application's page has a type such as `data-weather`.
    elif name not in SILENT and not kind.startswith("data-"):
        yield Part("unknown", part)


def _vercel_tool_part(part: Json, kind: str) -> Iterator[Part]:
    """A model message has the call and the result as two parts. A UI message has one part with a `state`."""
    named = {"name": part.get("toolName") or kind.removeprefix("tool-"), "call_id": part.get("toolCallId")}
    output, error = part.get("output", part.get("result")), first(part, "errorText", "error", "isError")
    if "state" not in part and kind in ("tool-result", "tool-error"):
        if at(output, "type") in ("text", "json", "content", "error-text", "error-json", "execution-denied"):
            error = error or output["type"].startswith(("error", "execution"))
            output = output.get("value", output.get("reason", output))
        yield Part("result", {**named, "result": output, "error": error})
    elif "state" in part or spelling(kind) not in SILENT:
        arguments = first(part, "input", "args", "rawInput")
        error = error or part.get("state") == "output-denied"
        yield Part("call", {**named, "arguments": arguments, "result": output, "error": error})


def _keyed_part(given: Json) -> Iterator[str | Part]:
    """Bedrock and Gemini name a part by its key. Their SDKs dump the other keys too, as null."""
    part = {spelling(key): value for key, value in without_nulls(given).items()}
    if part.get("thought"):
        return
    text = first(part, "text", "content", "refusal") or at(part, "guard_content", "text", "text")
    # AutoGen's and Spring AI's calls and results are known only by their fields.
    if {"name", "arguments"} <= part.keys():
        yield Part("call", part)
    elif {"call_id", "content"} <= part.keys() or "response_data" in part:
        yield Part("result", {"result": part.get("response_data"), **part})
    elif isinstance(text, str):
        yield text
    elif "citations_content" in part:
        yield from parts_in(at(part, "citations_content", "content"))
    elif (call := first(part, "tool_use", "function_call", "tool_call")) and isinstance(call, dict):
        # Gemini's server-side tools have a type in place of a name.
        name = first(call, "name", "toolName", "tool_name", "toolType", "tool_type")
        yield Part("call", {**call, "name": name}) if name else Part("unknown", {"type": "nameless_call"})
    elif isinstance(result := part.get("tool_result"), dict):
        yield Part("result", {**result, "result": without_keyed_blocks(result.get("content"))})
    elif isinstance(result := first(part, "function_response", "tool_response"), dict):
        # Gemini reserves this key of a response for a failure.
        yield Part("result", {**result, "is_error": bool(at(result, "response", "error"))})
    elif "executable_code" in part:
        yield Part("call", {"name": "code_execution", "arguments": part["executable_code"]})
    elif isinstance(result := part.get("code_execution_result"), dict):
        failed = str(result.get("outcome")).endswith(("FAILED", "EXCEEDED"))
        yield Part("result", {"name": "code_execution", "result": result.get("output"), "is_error": failed})
    elif SILENT.isdisjoint(part):
        yield from [Part("unknown", {"type": key}) for key in given if given[key] not in (None, "")][:1]


def read_messages(messages: Iterable[Json], mapping: LogMapping) -> Gathered:
    return gathered(item for message in messages for item in message_items(message, mapping))


def is_responses_item(item: Json) -> bool:
    """A call, a result or a silent item, which the Responses API lists between its messages."""
    kind = str(item.get("type"))
    return kind in SILENT or kind.endswith(("_call", *_RESULT_ITEMS))


def is_plain_text(text: str) -> bool:
    return bool(text.strip()) and text[0] != "[" and text != _REDACTED


def message_items(message: Json, mapping: LogMapping) -> Sequence[Item]:
    kind, content = message.get("type"), message.get("content")
    # Most messages are only a role and a text.
    is_simple = len(message) == 2 and message.get("role") in ("user", "assistant") and not mapping.roles
    if is_simple and isinstance(content, str) and is_plain_text(content):
        return spoken("user" if message["role"] == "user" else "agent", content)
    if message.get("role") is None and isinstance(kind, str) and kind != "message":
        # An item of the Responses API that is no message. Built-in tools have a type and no name.
        if kind.endswith("_call"):
            fields = {"arguments": message.get("action"), "result": message.get("results"), **message}
            return call_in(fields, message.get("name") or kind.removesuffix("_call"))
        if kind.endswith(_RESULT_ITEMS):
            return result_in(message)
        if spelling(kind) not in SILENT:
            not_understood(kind)
        return []
    is_named = "speaker" in message and str(message["speaker"]) in mapping.roles
    role = mapping.read_role(message["speaker"] if is_named else message.get("role"))
    if role == "skip":
        return []
    content = first(message, "content", "parts", "text", "refusal") or at(message, "audio", "transcript")
    # Beside its parts, a Vercel UI message may have a `content` that is only their text.
    if message.get("parts") and isinstance(message["parts"], list):
        content = message["content"] if isinstance(message.get("content"), list) else message["parts"]
    parts = list(parts_in(content if role == "tool_result" else with_blocks(content)))
    results = [r for p in parts if isinstance(p, Part) and p.kind == "result" for r in result_in(p.fields)]
    if role == "tool_result":
        return results or result_in(message, is_row=True)
    by_user, listed = role == "user" or message.get("requestor") == "user", listed_calls(message)
    # LangChain has a call both as a block and under `tool_calls`, and only there is a streamed call whole.
    whole = {str(call["id"]): call for call in listed if call.get("id")}
    turns = []
    for is_text, run in groupby(
        _texts_and_calls(parts), key=lambda part: isinstance(part, str) and role != "tool_call"
    ):
        if is_text:
            turns += spoken(role, "\n".join(map(str, run)))
            continue
        for part in run:
            call: Json = {"name": part} if isinstance(part, str) else part.fields
            turns += call_in(whole.get(str(call.get("id")), call), str(call["name"]), by_user=by_user)
    if not any(turn.role == "tool_call" for turn in turns):
        turns += [turn for call in listed for turn in call_in(call, call["name"], by_user=by_user)]
        for _ in objects(message.get("tool_calls"))[len(listed) :]:
            not_understood("nameless_call")
    if not (turns or parts) and message.get("content", "") is None:
        not_understood("null_text")
    if mapping.empty_replies and role == "agent" and not (turns or results or _has_media(message, content)):
        return [Turn(role, "")]
    return [*turns, *results]


def _has_media(message: Json, content: object) -> bool:
    kinds = (part.get("type") or " ".join(without_nulls(part)) for part in objects(content))
    return bool(message.get("audio") or message.get("images")) or any(map(_MEDIA.search, kinds))


def _texts_and_calls(parts: list[str | Part]) -> Iterator[str | Part]:
    """In the order in which they happened. Unknown parts are counted."""
    # OpenTelemetry's OpenAI instrumentation lists a reply's text after its calls, which had yet to run.
    calls = (part.fields if isinstance(part, Part) and part.kind == "call" else {} for part in parts[:-1])
    pending = (c.get("type") == "tool_call" and c.keys() <= _PENDING_CALL for c in calls)
    if parts and isinstance(parts[-1], str) and all(pending):
        parts = [parts[-1], *parts[:-1]]
    for part in parts:
        if part == _REDACTED:
            problem = "LiteLLM redacted the messages: unset turn_off_message_logging"
            raise Unreadable(Reason.NO_CONTENT, problem)
        if isinstance(part, str) or part.kind == "call":
            yield part
        elif part.kind == "unknown":
            not_understood(part.fields["type"])


def listed_calls(message: Json) -> list[Json]:
    """The calls beside a message's content, each as a flat object with its name, arguments and id."""
    listed = structured(first(message, "tool_calls", "toolCalls", "toolInvocations"))
    calls = objects([structured(call) for call in listed] if isinstance(listed, list) else None)
    flat: list[Json] = []
    for call in calls or objects([structured(message.get("function_call"))]):
        bodies = objects([{"name": call.get("toolName")}, call.get("function"), call.get("custom"), call])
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
    items = [structured(item) if isinstance(item, str) else item for item in history]
    # AutoGen's stand-in for the user may have any name, and asks for input under it.
    users = {str(m.get("source")) for m in objects(items) if m.get("type") == "UserInputRequestedEvent"}
    for place, item in enumerate(items):
        if isinstance(item, list):
            yield from [{"role": item[0], "content": item[1]}] if _is_pair(item) else _messages(item)
        elif isinstance(item, dict):
            if users and str(item.get("source")) in users:
                item = {**item, "source": "user"}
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
    if (message := framework_message(item)) is not None:
        return message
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


def framework_message(item: Json) -> Json | None:
    """A message whose role or parts are under a framework's own names, with the usual names. Else None."""
    item = respelled(item) if "Role" in item or "messageType" in item else item
    role, kind, content = item.get("role"), item.get("type"), item.get("content")
    may_hold_parts = '"parts"' in content if isinstance(content, str) else isinstance(content, dict)
    if isinstance(role, str) and item.keys() <= _USUAL_FIELDS and not may_hold_parts:
        return None
    has_source = (
        "source" in item and "content" in item and str(kind).partition("[")[0].endswith(("Message", "Event"))
    )
    if role is None and (has_source or ("content" in item and str(kind) in _AUTOGEN_ROLES)):
        return _autogen_message(str(kind), str(item.get("source")), content)
    # Mastra stores a Vercel UI message as the content.
    if may_hold_parts and at(stored := maybe_json(content), "format") == 2 and "parts" in stored:
        return {**item, **stored, "role": "system" if role == "signal" else role}
    if isinstance(role, dict):
        role = first(role, "value", "label", "Label")
    # Spring AI's role is a type, which gives way to any field that names the speaker.
    if role is None and has_any(item, "content", "text") and not has_any(item, "speaker", "sender", "author"):
        role = next((name for name in (item.get("message_type"), kind) if name in _SPRING_ROLES), None)
    said = first(item, "content", "text", "parts", "message", "utterance")
    parts = [] if said else objects(first(item, *_PART_LISTS))
    # LlamaIndex keeps the calls or a result's id here.
    extra = None if kind else item.get("additional_kwargs")
    if role is None or not (parts or extra is not None or role != item.get("role")):
        return None
    named = {name: item.get(name) or at(extra, name) for name in ("tool_calls", "tool_call_id", "name")}
    content = [_usual_part(part) for part in parts] or said
    return {**item, **named, "role": str(role).lower(), "content": content, "text": content}


def _usual_part(given: Json) -> Json:
    # In .NET the type is `$type`, and may be a class's name, such as `TextContent`.
    part = respelled(given)
    kind = spelling(str(first(part, "type", "block_type", "content_type") or "")).removesuffix("_content")
    # Semantic Kernel shows the model a function under its plugin's name.
    name = part.get("name") or "-".join(filter(None, map(part.get, ("plugin_name", "function_name"))))
    usual = {"arguments": part.get("tool_kwargs"), "error": part.get("exception"), **part}
    return usual | {"type": kind, "name": name or None}


def _autogen_message(kind: str, source: str, content: object) -> Json:
    by_user = _AUTOGEN_USER.fullmatch(spelling(source)) is not None
    if kind in _AUTOGEN_ROLES:
        return {"role": _AUTOGEN_ROLES[kind], "content": content}
    # In a swarm, a user answers with a handoff.
    if _AUTOGEN_SPEECH.match(kind) or (by_user and kind == "HandoffMessage"):
        content = compact(content) if isinstance(content, dict) else content
        return {"role": "user" if by_user else "assistant", "speaker": source, "content": content}
    return {"role": "system"} if _AUTOGEN_NOTES.fullmatch(kind) else {"type": kind}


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


def without_keyed_blocks(result: object) -> object:
    """Bedrock and Strands wrap each result in a list of `text` and `json` blocks."""
    values = [block[key] for block in objects(maybe_json(result)) for key in ("text", "json") if key in block]
    if values and all(isinstance(value, str) for value in values):
        return "\n".join(values)
    return values[0] if len(values) == 1 else values or result
