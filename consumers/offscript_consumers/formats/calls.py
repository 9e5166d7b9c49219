"""A model call as an event: its history, its prompt, its labels, and its reply, whole or streamed."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from offscript_consumers.conversation import Turn
from offscript_consumers.errors import Unreadable
from offscript_consumers.events import Event, digest
from offscript_consumers.formats import messages, streams
from offscript_consumers.formats.details import read_arguments, result_in
from offscript_consumers.formats.fields import Json, at, first, has_any, maybe_json, objects
from offscript_consumers.formats.found import counted_in, not_understood
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.values import ID_LABELS, read_name, storable, structured
from offscript_consumers.masking import mask
from offscript_consumers.pairing import Result

# Prompts often go on with the date or the customer's details, so only the opening identifies a prompt.
PROMPT_OPENING = 60
_AUXILIARY = re.compile(r"\b(title|classif|router|routing|guardrail|moderat|summari[sz]e|intent\b)", re.I)
_PROMPTS = ("system", "instructions", "systemInstruction", "system_instruction", "preamble")
_ASKED = ("messages", "question", "input", "query", "user_message", "user_input", "message", "text", "prompt")

_SERVER_SENT_EVENT = re.compile(r"^data: ?(\{.*)$", re.MULTILINE)
_RESPONSE_FIELDS = ("choices", "candidates", "stop_reason", "object", "done", *streams.COMPLETION_FIELDS)
_MESSAGE_FIELDS = ("role", "content", "parts", "tool_calls", "kwargs", "call_id")
# What Bedrock, Ollama, LangChain and the tracers wrap a reply in.
_WRAPPERS = ("output", "message", "messages", "outputs", "response", "results", "stream", "body")
# A call that failed or was blocked has only such fields.
_NO_REPLY = {"error", "error_code", "errorCode", "promptFeedback", "prompt_feedback", "choices", "candidates"}
_NO_REPLY |= {"usage", "usage_metadata", "usageMetadata", "metadata", "status", "status_code", "id"}


def call_event(history: list[Json], reply: list[Json], mapping: LogMapping, system: object = None) -> Event:
    prompts = (first(m, "content", "parts") for m in history if m.get("role") in ("system", "developer"))
    prompt = messages.text_of(system or next(prompts, None))[:300]
    earlier, results = messages.read_messages(history, mapping)
    turns, _ = messages.read_messages(
        ({"role": "assistant", **m} if "type" not in m else m for m in reply), mapping
    )
    mark = digest(re.sub(r"\d+", "", prompt)[:PROMPT_OPENING])[:8] if prompt else None
    is_auxiliary = _AUXILIARY.search(prompt) is not None
    return Event(None, turns, "call", earlier, results=results, prompt=mark, auxiliary=is_auxiliary)


def read_call(request: Json, responses: list[Json], mapping: LogMapping) -> Event:
    """`responses` has one reply, the chunks of a stream, or nothing if the call failed."""
    config = structured(request.get("config"))
    instructions = first({**config, **request} if isinstance(config, dict) else request, *_PROMPTS)
    is_fragment = _is_fragment(responses)
    reply = [] if is_fragment else reply_in(responses)
    event = call_event(_history(request), reply, mapping, at(instructions, "parts") or instructions)
    response = next((r for r in responses if r.get("id")), responses[0] if responses else {})
    reply_id = read_name(first(response, "id", "responseId", "response_id"), "the response's id")
    if is_fragment:
        if reply_id is None and "choices" not in response:
            # Anthropic's and Bedrock's chunks have no id. The hash is stored, so its text is masked.
            reply_id = digest([len(event.history), *(mask(turn.text) for turn in event.history[-3:])])
        turns = tuple(turn for part in streams.joined(responses) for turn in _fragment(part, mapping))
        return replace(event, turns=turns, part_of=reply_id or "")
    conversation = request.get("conversation") or response.get("conversation")
    earlier = read_name(request.get("previous_response_id") or response.get("previous_response_id"), "an id")
    chain = (reply_id if response.get("object") == "response" else None, earlier)
    name = read_name(at(conversation, "id") or conversation, "conversation")
    return replace(event, conversation_id=name, event_id=reply_id, aliases=tuple(filter(None, chain)))


def _history(request: Json) -> list[Json]:
    if (contents := structured(request.get("contents"))) is not None:
        # Gemini's SDKs take a bare text or part in place of a user's message.
        items = [structured(item) for item in (contents if isinstance(contents, list) else [contents])]
        return messages.messages_in([i if at(i, "parts") is not None else {"parts": [i]} for i in items])
    if (given := first(request, "messages", "input", "history")) is not None:
        return messages.messages_in(given)
    prompt = first(request, "prompt", "prompts", "inputText")
    # Several prompts are a batch, of which only the first is read.
    if isinstance(text := at(prompt, 0) or prompt, str):
        return messages.prompt_messages(text)
    return messages.messages_in(prompt) if isinstance(prompt, list) else []


def _is_fragment(responses: list[Json]) -> bool:
    """Whether other records may hold more of this reply."""
    if len(responses) != 1:
        return any(chunk.get("object") == "chat.completion.chunk" for chunk in responses)
    # Gemini's chunks look like replies, and only the last chunk says why it finished.
    if "candidates" in (chunk := responses[0]) and first(chunk, "responseId", "response_id"):
        return first(streams.first_choice(chunk), "finishReason", "finish_reason") is None
    return streams.is_chunk(chunk)


def _fragment(part: str | Json, mapping: LogMapping) -> Sequence[Turn]:
    if isinstance(part, str):
        return [Turn("agent", storable(part))]
    # Anthropic starts every call with an empty input, which must not pass for its arguments.
    block = {name: value for name, value in part.items() if (name, value) != ("input", {})}
    return messages.read_messages([{"role": "assistant", "content": [block]}], mapping)[0]


def traced_call(given: object, output: object, mapping: LogMapping) -> Event:
    """A tracer's input is a whole request, or only the messages or the prompt."""
    request = maybe_json(given)
    if not isinstance(request, dict) or "role" in request:
        request = {"prompt" if isinstance(request, str) else "messages": given}
    call = read_call(request, responses_in(output), mapping)
    if not (call.history or call.results) and (names := [name for name in request if request[name]]):
        not_understood(f"input.{names[0]}")
    # The tracer's ids replace the vendor's, and a stream is whole by the time that it is traced.
    return replace(call, conversation_id=None, event_id=None, aliases=(), part_of=call.part_of and "")


def traced_outline(given: object, output: object, mapping: LogMapping) -> Event:
    """The input and output of a whole trace. They may have any shape, so an unknown shape is no error."""
    given, answer = maybe_json(given), maybe_json(output)
    # The arguments of a decorated function.
    given = at(given, "kwargs") or at(given, "args", -1) or given
    if isinstance(given, dict) and "role" not in given:
        given = first(given, *_ASKED)
    if isinstance(answer, dict):
        output = first(answer, "answer", "reply", "result") or answer
    with suppress(Unreadable), counted_in(Counter()):
        event = call_event(messages.messages_in(at(answer, "messages")), [], mapping)
        # A graph's final state includes the input.
        if not any(turn.role == "user" for turn in event.history):
            event = call_event(messages.messages_in(given), reply_in(responses_in(output)), mapping)
        if event.history:
            return replace(event, is_outline=True)
    return Event(None)


def traced_results(run: Json, arguments: object, *, keeps_empty: bool = False) -> tuple[Result, ...]:
    """The result in a tool's run or span, which may be a whole ToolMessage."""
    output = maybe_json(run.get("result"))
    kind = at(output, "id", -1) if at(output, "type") == "constructor" else at(output, "type")
    if kind in ("tool", "ToolMessage"):
        message = {name: value for name, value in messages.message_of(output).items() if value is not None}
        run = {**message, **{name: value for name, value in run.items() if value and name != "result"}}
    results = (r for r in result_in(run) if r.text is not None or r.error or (keeps_empty and r.name))
    return tuple(replace(result, arguments=read_arguments(arguments), kind="trace") for result in results)


def generated_name(key: str, secret: bytes = b"") -> str:
    """For a call or a transcript that has no id."""
    return f"unnamed-{digest(key, secret)[:16]}"


def with_keyed_name(event: Event, secret: bytes) -> Event:
    """A generated name is a hash of unmasked content, which could be guessed if the hash had no key."""
    if event.conversation_id is not None or not event.aliases[0].startswith("unnamed-"):
        return event
    return replace(event, aliases=(generated_name(event.aliases[0], secret), *event.aliases[1:]))


def labelled(event: Event, *places: object, **changes: Any) -> Event:
    """Takes the id and each label from the first of these objects that has it, and makes the changes."""
    pairs = (pair for place in objects(list(reversed(places))) for pair in place.items())
    labels = {key: value for key, value in pairs if isinstance(value, str | int | float) and value != ""}
    return replace(
        event,
        conversation_id=read_name(first(labels, *ID_LABELS), "conversation_id") or event.conversation_id,
        workflow=read_name(labels.get("workflow"), "workflow"),
        agent=read_name(first(labels, "agent", "agent_name"), "agent"),
        agent_version=read_name(labels.get("agent_version"), "agent_version"),
        ends=labels.get("end") in (True, "true"),
        **changes,
    )


def responses_in(given: object) -> list[Json]:
    """One response, or the chunks of a stream. A bare text or a list of messages becomes one response."""
    if isinstance(given, str) and given.startswith(("data:", "event:")):
        given = _SERVER_SENT_EVENT.findall(given) or given
    value = structured(given)
    if isinstance(value, list):
        chunks = objects([structured(item) for item in value])
        if events := [chunk for chunk in chunks if streams.is_responses_event(chunk)]:
            return [streams.final_response(events)]
        if any(map(_is_response, chunks)):
            return chunks
        if (
            not isinstance(given, str)
            or any(map(_is_known, chunks))
            or messages.with_blocks(given) is not given
        ):
            return [{"output": value}] if value else []
    # The model's text may itself be JSON.
    if isinstance(given, str) and not (isinstance(value, dict) and _is_known(value)):
        return [{"role": "assistant", "content": given}]
    return [streams.final_response([value])] if at(value, "type") in streams.LAST_EVENTS else objects([value])


def reply_in(responses: list[Json]) -> list[Json]:
    if not responses:
        return []
    response = responses[0]
    is_whole = streams.first_choice(response).get("message") or has_any(response, "output", "content")
    is_stream = len(responses) > 1 and not is_whole
    if is_stream or streams.is_chunk(response):
        return [
            {"role": "assistant", "content": list(streams.joined(responses if is_stream else [response]))}
        ]
    generation = at(response, "generations", 0, 0) or at(response, "generations", 0)
    if choice := streams.first_choice(response) or generation:
        said = structured(given := first(choice, "message", "content"))
        return [_as_assistant(said if isinstance(said, dict) else {"content": given or choice.get("text")})]
    if at(response, "content", "parts") is not None:
        return [_as_assistant(response["content"])]
    if any(response.get(name) for name in (*_MESSAGE_FIELDS, "toolCalls", "function_call")):
        return [_as_assistant(response)]
    if (inner := first(response, *_WRAPPERS)) is not None:
        return _listed_reply(inner) if isinstance(inner, list) else reply_in(responses_in(inner))
    if isinstance(text := first(response, "text", "output_text", *streams.COMPLETION_FIELDS), str):
        return [{"role": "assistant", "content": text}]
    if _NO_REPLY.isdisjoint(response) and (names := [name for name in response if response[name]]):
        not_understood(f"response.{names[0]}")
    return []


def _as_assistant(said: Json) -> Json:
    """A message in a reply is the model's, whatever role it names."""
    is_message = said.get("type") in (None, "message", "text") or "role" in said
    return {**messages.message_of(said), "role": "assistant"} if is_message else messages.message_of(said)


def _listed_reply(items: list[object]) -> list[Json]:
    """The items are messages, items of the Responses API, chunks, or the blocks of one message."""
    found = objects([structured(item) for item in items])
    if any(map(_is_response, found)):
        return reply_in(responses_in(found))
    has_block = any(i.get("type") in ("text", "tool_use") or has_any(i, "text", "toolUse") for i in found)
    if has_block and not any(item.get("role") for item in found):
        return [{"role": "assistant", "content": found}]
    # LangSmith also takes a reply as a pair of a role and a text.
    return messages.messages_in(items if found else [items])


def _is_response(data: Json) -> bool:
    return streams.is_chunk(data) or has_any(data, *_RESPONSE_FIELDS)


def _is_known(data: Json) -> bool:
    return _is_response(data) or has_any(data, *_MESSAGE_FIELDS, "generations", "output", "messages", "error")
