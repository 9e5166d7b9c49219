"""The older GenAI conventions, in which each message is an event: of a span, or in the log."""

from collections.abc import Iterable

from offscript_consumers.formats.fields import Json, at, first, maybe_json, objects
from offscript_consumers.formats.messages import blocks_in
from offscript_consumers.formats.otel.conventions import check_not_cut_off


def messages_in_events(
    events: Iterable[tuple[str, object]], *, has_blocks: bool
) -> tuple[list[Json], list[Json]]:
    """The history and the reply, from each event's name and fields.

    With `has_blocks`, content that is a JSON list is blocks, and not something that a user pasted.
    """
    history, reply = [], []
    for name, given in events:
        fields = maybe_json(at(given, "gen_ai.event.content") or given)
        fields = fields if isinstance(fields, dict) else {"content": given}
        if name != "gen_ai.choice":
            history.append(_message(fields, name.split(".")[1], has_blocks))
        # The other choices are alternatives that the user never saw.
        elif fields.get("index") in (None, 0, "0"):
            reply.append(_message(fields, "assistant", has_blocks))
    return history, reply


def _message(fields: Json, role: str, has_blocks: bool) -> Json:
    inner = maybe_json(fields.get("message"))
    if isinstance(inner, dict) and (isinstance(fields["message"], dict) or "role" in inner):
        fields = {**fields, "message": None, **inner}
    content = first(fields, "content", "message")
    # Google's instrumentations put a whole message of Gemini's there.
    if isinstance(content, dict) and "parts" in content:
        return {"role": content.get("role") or role, "parts": content["parts"]}
    role = fields.get("role") or role
    if has_blocks and objects(blocks := maybe_json(content)):
        content = blocks
    elif has_blocks:
        check_not_cut_off(content)
    elif role != "tool":
        content = blocks_in(content)
    calls = maybe_json(fields.get("tool_calls"))
    return {
        "role": role,
        "content": content,
        "tool_calls": [maybe_json(call) for call in calls] if isinstance(calls, list) else None,
        "tool_call_id": first(fields, "tool_call_id", "id"),
        "name": fields.get("name"),
    }
