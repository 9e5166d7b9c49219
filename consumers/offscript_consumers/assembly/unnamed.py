"""The fallback for calls that carry no conversation id.

Each such call stands as a conversation of its own, and is dropped if a later call's history starts with
the whole of it. Joining them by content instead would merge every customer who opens with "Hello".
"""

import hashlib
from collections.abc import Sequence

from offscript_consumers.assembly.alignment import squashed
from offscript_consumers.conversation import Turn
from offscript_consumers.events import Event
from offscript_consumers.pairing import settled

# Enough to bridge a few lost calls, and to cover a request that failed before its reply.
PREFIXES_KEPT = 8


def continued_by(event: Event) -> list[str]:
    """The marks of the shorter conversations that this event carries on."""
    if event.conversation_id is not None or event.extent != "call":
        return []
    turns = settled([*event.history, *event.turns])
    if event.piece_of is None:
        return speech_marks(turns)[-PREFIXES_KEPT - 1 : -1]
    # The reply may be in another record, and then the calls that end this history are an earlier reply.
    goes_on = not event.turns and bool(turns) and turns[-1].role == "tool_call"
    return speech_marks(_as_log_events(turns))[-PREFIXES_KEPT - 1 : None if goes_on else -1]


def call_mark(events: Sequence[Event], turns: Sequence[Turn]) -> str | None:
    """The mark that a follow-up call would give. None if the conversation has an id, or is no call log."""
    if not turns or any(event.conversation_id is not None or event.extent != "call" for event in events):
        return None
    told = _as_log_events(turns) if any(event.piece_of for event in events) else turns
    return speech_marks(told)[-1]


def speech_marks(turns: Sequence[Turn], secret: bytes = b"") -> list[str]:
    """A hash of each prefix. Only its trailing tool calls count, since later histories may omit calls."""
    marks, speech, tools = [], hashlib.blake2b(digest_size=16, key=secret), 0
    for turn in turns:
        tools = tools + 1 if turn.role == "tool_call" else 0
        if not tools:
            speech.update(f"{turn.role} {squashed(turn.text)}\n".encode())
        marks.append(f"{speech.hexdigest()}+{tools}")
    return marks


def _as_log_events(turns: Sequence[Turn]) -> list[Turn]:
    """The histories in OpenTelemetry's log events lack the text that came with a tool call."""
    roles = [turn.role for turn in turns]
    return [turn for n, turn in enumerate(turns) if roles[n : n + 2] != ["agent", "tool_call"]]
