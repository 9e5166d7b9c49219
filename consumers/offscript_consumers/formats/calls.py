"""What every log of model calls has: a history, a reply, a prompt, and labels somewhere around them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from offscript_consumers.events import Event, digest
from offscript_consumers.formats.fields import Json, first, read_name
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.messages import read_messages, text_of
from offscript_consumers.formats.metadata import ID_LABELS

# Prompts often go on with the date or the customer's details, so only the opening identifies one.
PROMPT_OPENING = 60
_AUXILIARY = re.compile(r"\b(title|classif|router|routing|guardrail|moderat|summari[sz]e|intent\b)", re.I)


def call_event(
    history: Sequence[Json], reply: Sequence[Json], mapping: LogMapping, *, instructions: object = None
) -> Event:
    prompts = (first(m, "content", "parts") for m in history if m.get("role") in ("system", "developer"))
    prompt = text_of(instructions or next(prompts, None))[:300]
    earlier, results = read_messages(history, mapping)
    turns, _ = read_messages(({"role": "assistant", **m} if "type" not in m else m for m in reply), mapping)
    return Event(
        conversation_id=None,
        extent="call",
        history=earlier,
        turns=turns,
        results=results,
        prompt=digest(re.sub(r"\d+", "", prompt)[:PROMPT_OPENING])[:8] if prompt else None,
        auxiliary=_AUXILIARY.search(prompt) is not None,
    )


def own_name(key: str, secret: bytes = b"") -> str:
    """For a call or a transcript that has no id."""
    return f"unnamed-{digest(key, secret)[:16]}"


def with_keyed_name(event: Event, secret: bytes) -> Event:
    """Such a name is made from unmasked content, which could otherwise be guessed by trying hashes."""
    if event.conversation_id is not None or not event.aliases[0].startswith("unnamed-"):
        return event
    return replace(event, aliases=(own_name(event.aliases[0], secret), *event.aliases[1:]))


def labelled(event: Event, *places: object) -> Event:
    """Take the id and the labels from the first of these objects that has each."""
    merged = {
        key: value
        for place in reversed(places)
        if isinstance(place, dict)
        for key, value in place.items()
        if isinstance(value, str | int | float) and value != ""
    }
    return replace(
        event,
        conversation_id=read_name(first(merged, *ID_LABELS), "conversation_id") or event.conversation_id,
        workflow=read_name(merged.get("workflow"), "workflow"),
        agent=read_name(first(merged, "agent", "agent_name"), "agent") or event.agent,
        agent_version=read_name(merged.get("agent_version"), "agent_version") or event.agent_version,
        ends=merged.get("end") in (True, "true"),
    )
