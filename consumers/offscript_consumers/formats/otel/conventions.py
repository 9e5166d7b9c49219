"""A call's messages as the GenAI conventions, OpenLLMetry, OpenInference and Vercel's AI SDK write them."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.details import are_blocks, without_keyed_blocks
from offscript_consumers.formats.fields import Json, at, first, has_any, maybe_json, objects
from offscript_consumers.formats.otel.items import Item, is_message_event
from offscript_consumers.formats.parts import text_of, with_blocks

# The history, and the reply.
Messages = tuple[list[Json], list[Json]]

INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
NUMBERED_INPUT = ("gen_ai.prompt.", "llm.input_messages.")
NUMBERED_OUTPUT = ("gen_ai.completion.", "llm.output_messages.")


def messages_of(item: Item) -> Messages:
    attributes = item.attributes
    if has_any(attributes, INPUT, OUTPUT):
        history, reply = _listed(attributes.get(INPUT), "user"), _listed(attributes.get(OUTPUT), "assistant")
        if item.is_strands:
            history = [{**m, "parts": [_strands_part(p) for p in objects(m.get("parts"))]} for m in history]
    elif has_any(attributes, "ai.operationId", "ai.prompt.messages"):
        history, reply = _listed(attributes.get("ai.prompt.messages"), "user"), _vercel_reply(attributes)
    else:
        history, reply = _numbered(attributes, *NUMBERED_INPUT), _numbered(attributes, *NUMBERED_OUTPUT)
    if not (history or reply):
        # Logfire lists the events in an attribute.
        listed = ((event.get("event.name"), event) for event in objects(maybe_json(attributes.get("events"))))
        events = [(str(name), event) for name, event in listed if is_message_event(name)]
        history, reply = messages_in_events(item.message_events or events, has_blocks=item.is_strands)
    are_choices = len(reply) > 1 and item.kind == "call" and _are_choices(reply, attributes)
    return history, reply[:1] if are_choices else reply


def _are_choices(reply: list[Json], attributes: Json) -> bool:
    """Whether these are alternatives, of which the user saw the first, and not the items of one reply."""
    asked, raw = (maybe_json(attributes.get(name)) for name in ("llm.invocation_parameters", "output.value"))
    count = attributes.get("gen_ai.request.choice.count") or at(asked, "n") or at(asked, "candidate_count")
    if count is not None:
        return str(count) != "1"
    if isinstance(listed := at(raw, "choices") or at(raw, "candidates") or at(raw, "generations", 0), list):
        return len(listed) > 1
    if str(attributes.get("gen_ai.response.id")).startswith("resp_"):
        return False
    reasons = maybe_json(attributes.get("gen_ai.response.finish_reasons"))
    # In doubt, a tool call is never dropped.
    return (not isinstance(reasons, list) or len(reasons) == len(reply)) and all(map(_is_an_answer, reply))


def _is_an_answer(message: Json) -> bool:
    content = first(message, "content", "parts")
    has_calls = message.get("tool_calls") or any(part.get("name") for part in objects(content))
    return bool(message.get("finish_reason") and text_of(content) and not has_calls)


def check_not_cut_off(value: object) -> None:
    if isinstance(text := maybe_json(value), str) and text.lstrip().startswith(('[{"', "[{ ", "[\n", '{"')):
        problem = "the messages are cut off: raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
        raise Unreadable(Reason.NO_CONTENT, problem)


def _strands_part(part: Json) -> Json:
    return {**part, "response": without_keyed_blocks(part["response"])} if "response" in part else part


def _vercel_reply(attributes: Json) -> list[Json]:
    text = first(attributes, "ai.response.text", "ai.result.text", "ai.response.object", "ai.result.object")
    given = _listed(first(attributes, "ai.response.toolCalls", "ai.result.toolCalls"), "assistant")
    calls = [{**call, "name": call.get("toolName"), "id": call.get("toolCallId")} for call in given]
    return [{"content": text, "tool_calls": calls}] if text or calls else []


def _listed(value: object, role: str) -> list[Json]:
    """Messages in one attribute. A bare text is a message with this role."""
    if not isinstance(messages := maybe_json(value), str):
        return objects([maybe_json(m) for m in messages] if isinstance(messages, list) else [messages])
    check_not_cut_off(messages)
    return [{"role": role, "content": messages}]


def _numbered(attributes: Json, *prefixes: str) -> list[Json]:
    """Messages in attributes such as `gen_ai.prompt.0.role`, under the first prefix that has any."""
    for prefix in prefixes:
        tree: dict[str, Any] = {}
        for name in (name for name in attributes if name.startswith(prefix)):
            *branches, leaf = name.removeprefix(prefix).split(".")
            reduce(lambda node, branch: node.setdefault(branch, {}), branches, tree)[leaf] = attributes[name]
        if items := _in_order(tree):
            return [_numbered_message(item.get("message", item)) for item in items]
    return []


def _in_order(node: object) -> list[Json]:
    keys = [key for key in node if key.isdecimal()] if isinstance(node, dict) else []
    return objects([at(node, key) for key in sorted(keys, key=int)])


def _numbered_message(fields: Json) -> Json:
    content = maybe_json(fields.get("content"))
    # A user may paste JSON, so it counts as parts only if each item has a type.
    is_parts = isinstance(content, list) and content and all(at(part, "type") for part in content)
    if not is_parts or (fields.get("role") == "tool" and not are_blocks(content)):
        parts = [item.get("message_content") for item in _in_order(fields.get("contents"))]
        content = fields.get("content") or parts
    calls = [call.get("tool_call", call) for call in _in_order(fields.get("tool_calls"))]
    name, arguments = fields.get("function_call_name"), fields.get("function_call_arguments_json")
    legacy = fields.get("function_call") or {"name": name, "arguments": arguments}
    return {**fields, "content": content or None, "tool_calls": calls, "function_call": legacy}


def messages_in_events(events: Iterable[tuple[str, object]], *, has_blocks: bool) -> Messages:
    """In the older conventions each message is an event. With `has_blocks`, a JSON list is always blocks."""
    history, reply = [], []
    for name, given in events:
        fields = maybe_json(at(given, "gen_ai.event.content") or given)
        fields = fields if isinstance(fields, dict) else {"content": given}
        if name != "gen_ai.choice":
            history.append(_event_message(fields, name.split(".")[1], has_blocks))
        # The other choices are alternatives that the user never saw.
        elif fields.get("index") in (None, 0, "0"):
            reply.append(_event_message(fields, "assistant", has_blocks))
    return history, reply


def _event_message(fields: Json, role: str, has_blocks: bool) -> Json:
    inner = maybe_json(fields.get("message"))
    if isinstance(inner, dict) and (isinstance(fields["message"], dict) or "role" in inner):
        fields = {**fields, "message": None, **inner}
    content = first(fields, "content", "message")
    # Google's instrumentations put a whole Gemini message there.
    if isinstance(content, dict) and "parts" in content:
        return {"role": content.get("role") or role, "parts": content["parts"]}
    role = fields.get("role") or role
    if has_blocks:
        check_not_cut_off(content)
        content = blocks if objects(blocks := maybe_json(content)) else content
    elif role != "tool":
        content = with_blocks(content)
    ids = {"tool_call_id": first(fields, "tool_call_id", "id"), "name": fields.get("name")}
    return {"role": role, "content": content, "tool_calls": fields.get("tool_calls"), **ids}
