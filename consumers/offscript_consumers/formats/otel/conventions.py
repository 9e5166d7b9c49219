"""A call's messages in attributes: the GenAI conventions, OpenLLMetry, OpenInference and Vercel's AI SDK."""

from typing import Any

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.details import are_blocks
from offscript_consumers.formats.fields import Json, at, first, maybe_json, objects
from offscript_consumers.formats.messages import text_of
from offscript_consumers.formats.otel.items import Item
from offscript_consumers.formats.otel.tools import without_strands_blocks

INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
NUMBERED_INPUT = ("gen_ai.prompt.", "llm.input_messages.")
NUMBERED_OUTPUT = ("gen_ai.completion.", "llm.output_messages.")


def messages_of(item: Item) -> tuple[list[Json], list[Json]]:
    """The history, and the output messages."""
    attributes = item.attributes
    if attributes.keys() & {INPUT, OUTPUT}:
        history = _structured(attributes.get(INPUT), "user")
        if item.is_of_strands:
            history = [
                {**m, "parts": [_of_strands(part) for part in objects(m.get("parts"))]} for m in history
            ]
        return history, _structured(attributes.get(OUTPUT), "assistant")
    if "ai.operationId" in attributes or "ai.prompt.messages" in attributes:
        return _structured(attributes.get("ai.prompt.messages"), "user"), _reply_of_vercel(attributes)
    history, reply = (
        _flattened(attributes, older) or _flattened(attributes, inference)
        for older, inference in (NUMBERED_INPUT, NUMBERED_OUTPUT)
    )
    return history, reply


def are_alternatives(reply: list[Json], attributes: Json) -> bool:
    """Whether these are choices, of which the user saw one, and not the items of one reply."""
    asked, raw = (maybe_json(attributes.get(name)) for name in ("llm.invocation_parameters", "output.value"))
    count = attributes.get("gen_ai.request.choice.count") or at(asked, "n") or at(asked, "candidate_count")
    if count is not None:
        return str(count) != "1"
    listed = at(raw, "choices") or at(raw, "candidates") or at(raw, "generations", 0)
    reasons = maybe_json(attributes.get("gen_ai.response.finish_reasons"))
    if isinstance(listed, list):
        return len(listed) > 1
    if str(attributes.get("gen_ai.response.id")).startswith("resp_"):
        return False
    # In doubt, a tool call is never dropped.
    return (not isinstance(reasons, list) or len(reasons) == len(reply)) and all(map(_is_an_answer, reply))


def check_not_cut_off(value: object) -> None:
    text = maybe_json(value)
    if isinstance(text, str) and text.lstrip().startswith(('[{"', "[{ ", "[\n", '{"')):
        raise Unreadable(
            Reason.NO_CONTENT, "the messages are cut off: raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
        )


def _is_an_answer(message: Json) -> bool:
    content = first(message, "content", "parts")
    has_calls = message.get("tool_calls") or any(part.get("name") for part in objects(content))
    return bool(message.get("finish_reason") and text_of(content) and not has_calls)


def _of_strands(part: Json) -> Json:
    return {**part, "response": without_strands_blocks(part["response"])} if "response" in part else part


def _reply_of_vercel(attributes: Json) -> list[Json]:
    text = first(attributes, "ai.response.text", "ai.result.text", "ai.response.object", "ai.result.object")
    given = _structured(first(attributes, "ai.response.toolCalls", "ai.result.toolCalls"), "assistant")
    calls = [{**call, "name": call.get("toolName"), "id": call.get("toolCallId")} for call in given]
    return [{"content": text, "tool_calls": calls}] if text or calls else []


def _structured(value: object, role: str) -> list[Json]:
    messages = maybe_json(value)
    if not isinstance(messages, str):
        return objects([maybe_json(m) for m in messages] if isinstance(messages, list) else [messages])
    check_not_cut_off(messages)
    return [{"role": role, "content": messages}]


def _flattened(attributes: Json, prefix: str) -> list[Json]:
    tree: dict[str, Any] = {}
    for name, value in attributes.items():
        if name.startswith(prefix):
            *branches, leaf = name.removeprefix(prefix).split(".")
            node = tree
            for branch in branches:
                node = node.setdefault(branch, {})
            node[leaf] = value
    return [_message(item.get("message", item)) for item in _numbered(tree)]


def _numbered(node: object) -> list[Json]:
    """In the order of the numbers, in which 10 comes after 9."""
    keys = [key for key in node if key.isdecimal()] if isinstance(node, dict) else []
    return objects([at(node, key) for key in sorted(keys, key=int)])


def _message(fields: Json) -> Json:
    content = maybe_json(fields.get("content"))
    # JSON counts as parts only if it looks like them: a user may paste JSON too.
    is_parts = isinstance(content, list) and content and all(at(part, "type") for part in content)
    if not is_parts or (fields.get("role") == "tool" and not are_blocks(objects(content))):
        content = fields.get("content") or [
            item.get("message_content") for item in _numbered(fields.get("contents"))
        ]
    return {
        **fields,
        "content": content or None,
        "tool_calls": [call.get("tool_call", call) for call in _numbered(fields.get("tool_calls"))],
        "function_call": fields.get("function_call")
        or {
            "name": fields.get("function_call_name"),
            "arguments": fields.get("function_call_arguments_json"),
        },
    }
