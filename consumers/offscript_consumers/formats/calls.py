"""A model call as an event: its history, its reply, its prompt, and the labels around them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from offscript_consumers.conversation import Turn
from offscript_consumers.errors import Unreadable
from offscript_consumers.events import Event, digest
from offscript_consumers.formats.details import read_arguments, result_in
from offscript_consumers.formats.fields import Json, at, first, maybe_json, objects, read_name, storable
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.messages import message_of, messages_in, prompt_messages, read_messages
from offscript_consumers.formats.metadata import ID_LABELS
from offscript_consumers.formats.parts import text_of
from offscript_consumers.formats.replies import first_choice, is_chunk, joined, reply_in, responses_in
from offscript_consumers.formats.reprs import structured
from offscript_consumers.formats.unknown import counted_in, not_understood
from offscript_consumers.masking import mask
from offscript_consumers.pairing import Result

# Prompts often go on with the date or the customer's details, so only the opening identifies a prompt.
PROMPT_OPENING = 60
_AUXILIARY = re.compile(r"\b(title|classif|router|routing|guardrail|moderat|summari[sz]e|intent\b)", re.I)
_PROMPTS = ("system", "instructions", "systemInstruction", "system_instruction", "preamble")
_ASKED = ("messages", "question", "input", "query", "user_message", "user_input", "message", "text", "prompt")


def call_event(
    history: Sequence[Json], reply: Sequence[Json], mapping: LogMapping, *, instructions: object = None
) -> Event:
    prompts = (first(m, "content", "parts") for m in history if m.get("role") in ("system", "developer"))
    prompt = text_of(instructions or next(prompts, None))[:300]
    earlier, results = read_messages(history, mapping)
    turns, _ = read_messages(({"role": "assistant", **m} if "type" not in m else m for m in reply), mapping)
    mark = digest(re.sub(r"\d+", "", prompt)[:PROMPT_OPENING])[:8] if prompt else None
    is_auxiliary = _AUXILIARY.search(prompt) is not None
    return Event(None, turns, "call", earlier, results=results, prompt=mark, auxiliary=is_auxiliary)


def read_call(request: Json, responses: list[Json], mapping: LogMapping) -> Event:
    """`responses` has one reply, the chunks of a stream, or nothing if the call failed."""
    config = structured(request.get("config"))
    instructions = first({**config, **request} if isinstance(config, dict) else request, *_PROMPTS)
    is_fragment = _is_fragment(responses)
    reply = [] if is_fragment else reply_in(responses)
    instructions = at(instructions, "parts") or instructions
    event = call_event(_history(request), reply, mapping, instructions=instructions)
    response = next((r for r in responses if r.get("id")), responses[0] if responses else {})
    reply_id = read_name(first(response, "id", "responseId", "response_id"), "the response's id")
    if is_fragment:
        if reply_id is None and "choices" not in response:
            # Anthropic's and Bedrock's chunks have no id. The hash is stored, so its text is masked.
            reply_id = digest([len(event.history), *(mask(turn.text) for turn in event.history[-3:])])
        return replace(event, turns=tuple(_fragments(responses, mapping)), part_of=reply_id or "")
    conversation = request.get("conversation") or response.get("conversation")
    earlier = read_name(request.get("previous_response_id") or response.get("previous_response_id"), "an id")
    chain = (reply_id if response.get("object") == "response" else None, earlier)
    name = read_name(at(conversation, "id") or conversation, "conversation")
    return replace(event, conversation_id=name, event_id=reply_id, aliases=tuple(filter(None, chain)))


def _history(request: Json) -> list[Json]:
    if (contents := structured(request.get("contents"))) is not None:
        # Gemini's SDKs take a bare text or part in place of a user's message.
        items = [structured(item) for item in (contents if isinstance(contents, list) else [contents])]
        return messages_in([i if at(i, "parts") is not None else {"parts": [i]} for i in items])
    if (given := first(request, "messages", "input", "history")) is not None:
        return messages_in(given)
    prompt = first(request, "prompt", "prompts", "inputText")
    # Several prompts are a batch, of which only the first is read.
    if isinstance(text := at(prompt, 0) or prompt, str):
        return prompt_messages(text)
    return messages_in(prompt) if isinstance(prompt, list) else []


def _is_fragment(responses: list[Json]) -> bool:
    """Whether other records may hold more of this reply."""
    if len(responses) != 1:
        return any(chunk.get("object") == "chat.completion.chunk" for chunk in responses)
    # Gemini's chunks look like replies, and only the last chunk says why it finished.
    if "candidates" in (chunk := responses[0]) and first(chunk, "responseId", "response_id"):
        return first(first_choice(chunk), "finishReason", "finish_reason") is None
    return is_chunk(chunk)


def _fragments(chunks: list[Json], mapping: LogMapping) -> Iterator[Turn]:
    for part in joined(chunks):
        if isinstance(part, str):
            yield Turn("agent", storable(part))
        else:
            # Anthropic starts every call with an empty input, which must not pass for its arguments.
            block = {name: value for name, value in part.items() if (name, value) != ("input", {})}
            yield from read_messages([{"role": "assistant", "content": [block]}], mapping)[0]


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
        event = call_event(messages_in(at(answer, "messages")), [], mapping)
        # A graph's final state includes the input.
        if not any(turn.role == "user" for turn in event.history):
            event = call_event(messages_in(given), reply_in(responses_in(output)), mapping)
        if event.history:
            return replace(event, is_outline=True)
    return Event(None)


def traced_results(run: Json, arguments: object) -> tuple[Result, ...]:
    """The result in a tool's run or span, which may be a whole ToolMessage."""
    output = maybe_json(run.get("result"))
    kind = at(output, "id", -1) if at(output, "type") == "constructor" else at(output, "type")
    if kind in ("tool", "ToolMessage"):
        message = {name: value for name, value in message_of(output).items() if value is not None}
        run = {**message, **{name: value for name, value in run.items() if value and name != "result"}}
    results = (result for result in result_in(run) if result.text is not None or result.error)
    return tuple(replace(result, arguments=read_arguments(arguments), kind="trace") for result in results)


def generated_name(key: str, secret: bytes = b"") -> str:
    """For a call or a transcript that has no id."""
    return f"unnamed-{digest(key, secret)[:16]}"


def with_keyed_name(event: Event, secret: bytes) -> Event:
    """A generated name is a hash of unmasked content, which could be guessed if the hash had no key."""
    if event.conversation_id is not None or not event.aliases[0].startswith("unnamed-"):
        return event
    return replace(event, aliases=(generated_name(event.aliases[0], secret), *event.aliases[1:]))


def labelled(event: Event, *places: object) -> Event:
    """Takes the id and each label from the first of these objects that has it."""
    pairs = (pair for place in objects(list(reversed(places))) for pair in place.items())
    labels = {key: value for key, value in pairs if isinstance(value, str | int | float) and value != ""}
    return replace(
        event,
        conversation_id=read_name(first(labels, *ID_LABELS), "conversation_id") or event.conversation_id,
        workflow=read_name(labels.get("workflow"), "workflow"),
        agent=read_name(first(labels, "agent", "agent_name"), "agent"),
        agent_version=read_name(labels.get("agent_version"), "agent_version"),
        ends=labels.get("end") in (True, "true"),
    )
