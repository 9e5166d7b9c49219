"""What a span lost before it was sent. A hidden or dropped turn would pass for a skipped step."""

import re

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.formats.otel.conventions import INPUT, NUMBERED_INPUT, NUMBERED_OUTPUT, OUTPUT
from offscript_consumers.formats.otel.items import Item

_REDACTED = "__REDACTED__"
# Strands' and Google's marks. A user's own masking may write them too, so only all speech proves it.
_ELIDED = ("[REDACTED]", "<elided>")
_WHOLE_INPUTS = (INPUT, "ai.prompt.messages")
_WHOLE_OUTPUTS = (OUTPUT, "ai.response.text", "ai.response.toolCalls")
# OpenInference makes room for these at the end, whatever else is lost.
_PROTECTED = (
    *("openinference.", "llm.system", "llm.provider", "llm.model_name", "llm.prompt_template."),
    *("session.id", "user.id", "metadata", "tag.tags"),
)


def hidden() -> Unreadable:
    advice = "turn off the instrumentation's hiding of inputs and outputs"
    return Unreadable(Reason.NO_CONTENT, f"a model call's messages are redacted or hidden: {advice}")


def dropped(item: Item) -> Unreadable:
    count, advice = _dropped_count(item), "raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
    return Unreadable(Reason.NO_CONTENT, f"a model call lost {count} attributes: {advice}")


def check_not_redacted(event: Event, *bodies: object) -> None:
    texts = (turn.text for turn in (*event.history, *event.turns))
    if _REDACTED in bodies or is_elided(event) or any(_REDACTED in text.split("\n") for text in texts):
        raise hidden()


def is_elided(event: Event) -> bool:
    speech = [turn.text for turn in (*event.history, *event.turns) if turn.role != "tool_call"]
    return bool(speech) and all(text in _ELIDED for text in speech)


def has_no_input(item: Item) -> bool:
    """An agent that speaks first has an empty one."""
    return item.attributes.keys().isdisjoint(_WHOLE_INPUTS)


def halves_in_doubt(item: Item) -> tuple[bool, bool]:
    """Whether the SDK's cap on attributes may have taken some of the history, and of the reply."""
    names = list(item.attributes)
    if not _dropped_count(item) or any(name == "gen_ai.choice" for name, _ in item.message_events):
        return False, False
    if not has_no_input(item):
        return False, item.attributes.keys().isdisjoint(_WHOLE_OUTPUTS)
    # Nothing shows whether more messages lay beyond the attribute at which the SDK stopped.
    names = [name for name in names if not name.startswith(_PROTECTED)] or [""]
    edge = names[0] if _drops_the_oldest(item) else names[-1]
    is_closed = _drops_the_oldest(item) and edge.split(".")[2:3] == ["0"] and edge.endswith(".role")
    history, reply = (
        (edge.startswith(prefixes) and not is_closed) or not _is_complete(item, prefixes)
        for prefixes in (NUMBERED_INPUT, NUMBERED_OUTPUT)
    )
    return history, reply


def _drops_the_oldest(item: Item) -> bool:
    """Python's SDK did before 1.46. The others drop the newest."""
    language, version = (item.resource.get(f"telemetry.sdk.{name}") for name in ("language", "version"))
    minor = re.match(r"1\.(\d{1,3})", str(version))
    return language == "python" and minor is not None and int(minor[1]) < 46


def _is_complete(item: Item, prefixes: tuple[str, ...]) -> bool:
    """The messages are numbered from 0 without a gap, and each has a role and something besides."""
    messages: dict[str, set[str]] = {}
    for name in item.attributes:
        if name.startswith(prefixes) and (path := name.split("."))[2].isdecimal():
            messages.setdefault(path[2], set()).add(path[-1])
    fields = [messages.get(str(number), set()) for number in range(max(1, len(messages)))]
    return all("role" in own and own - {"role", "tool_call_id", "finish_reason"} for own in fields)


def _dropped_count(item: Item) -> int:
    return int(item.fields.get("droppedAttributesCount") or 0)
