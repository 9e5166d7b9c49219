"""From what callers pass to what the flow model reads."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from offscript.arrays import split_by
from offscript.detector import EXAMPLES, Consent, Dialogue, Stance, learn_consent
from offscript.encoding.encoder import Encoder, Progress
from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.errors import OffscriptError, Unreadable
from offscript_consumers.events import Record
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.plain import read_conversation
from offscript_consumers.pairing import as_plain_turns
from offscript_consumers.sources.files import read_stream
from offscript_consumers.sources.reading import Account, read_conversations

# Bounds the vectors held at once, however many conversations a caller passes.
SCORED_TOGETHER = 512
OPENING_CHARACTERS, CLOSING_CHARACTERS = 160, 64
ConversationLike = Conversation | Mapping[str, Any]
Log = Iterable[ConversationLike]


def checked(conversations: Log) -> list[Conversation]:
    """Typed objects are read like dicts, so that both give the same result."""
    if isinstance(conversations, Conversation | Mapping | str):
        raise OffscriptError("Pass a list of conversations, not a single one.")
    result = []
    for index, given in enumerate(conversations):
        data = given.as_json() if isinstance(given, Conversation) else given
        if not isinstance(data, Mapping):
            raise OffscriptError(f"Conversation {index} is a {type(given).__name__}, not a dict with turns.")
        try:
            event = read_conversation(data, LogMapping())
        except Unreadable as error:
            raise OffscriptError(f"Cannot read conversation {index}: {error}.") from None
        name, is_whole = event.conversation_id or str(index), event.extent == "whole"
        turns = as_plain_turns(event.turns)
        result.append(Conversation(name, turns, event.workflow, finished=is_whole, metadata=event.metadata))
    return result


def in_any_format(given: object) -> Conversation:
    if isinstance(given, Conversation):
        is_empty = any(turn.role == "agent" and not turn.text.strip() for turn in given.turns[-1:])
        return replace(checked([given])[0], has_empty_reply=given.has_empty_reply or is_empty)
    try:
        text = given if isinstance(given, str | bytes) else json.dumps(given, default=_as_data)
    except (TypeError, ValueError, RecursionError) as error:
        raise OffscriptError(f"Cannot read the conversation: {error}.") from None
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return one_conversation(read_stream(io.BytesIO(data), "the input", LogMapping(), origin=""), LogMapping())


def _as_data(value: Any) -> object:
    """Offscript's turns, and the messages of SDKs that are built on Pydantic."""
    if isinstance(value, Turn):
        return value.as_json()
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True)
    raise TypeError(f"a {type(value).__name__} is not JSON")


def one_conversation(records: Iterable[Record], mapping: LogMapping) -> Conversation:
    account, records = Account(), list(records)
    conversations = list(read_conversations(records, replace(mapping, empty_replies=True), account))
    if account.first_rejects and mapping.conversation_id:
        # A bare list of messages needs no id, wherever the logs have theirs.
        with suppress(OffscriptError):
            return one_conversation(records, replace(mapping, conversation_id=None))
    if account.first_rejects:
        raise OffscriptError(f"Cannot read the conversation: {account.first_rejects[0]}.")
    if len({conversation.conversation_id for conversation in conversations}) != 1:
        raise OffscriptError(f"Give one conversation with turns, not {len(conversations)}.")
    # Of several visits under one id, only the latest is under way.
    return conversations[-1]


def embed(
    log: Sequence[Conversation], encoder: Encoder, progress: Progress | None = None, *, in_full: bool = False
) -> list[Dialogue]:
    """The agent is what is judged. Of other turns the gist is enough, except to tell a yes from a no."""
    turns, prompts = [turn for c in log for turn in c.turns], [_prompts(c.turns) for c in log]
    if in_full or not encoder.has_static:
        vectors = encoder.encode([turn.text for turn in turns], progress=progress)
    else:
        said = encoder.encode([_ends(turn.text) for turn in turns if turn.role == "agent"], progress=progress)
        is_said = np.array([turn.role == "agent" for turn in turns], bool)
        vectors = np.empty((len(turns), said.shape[1]), np.float32)
        vectors[is_said], vectors[~is_said] = said, encoder.gist([t.text for t in turns if t.role != "agent"])
    stances = stances_of([text for own in prompts for text in own.values()], encoder)
    return [
        Dialogue(c.turns, rows, c.finished, {turn: stances[text] for turn, text in own.items()})
        for c, rows, own in zip(log, split_by((len(c.turns) for c in log), vectors), prompts, strict=True)
    ]


def _ends(text: str) -> str:
    """A long reply opens with what it does, and closes with what it asks. The lexicon reads the middle."""
    if len(text) <= OPENING_CHARACTERS + CLOSING_CHARACTERS:
        return text
    return f"{text[:OPENING_CHARACTERS].rsplit(' ', 1)[0]} {text[-CLOSING_CHARACTERS:].split(' ', 1)[-1]}"


def _prompts(turns: Sequence[Turn]) -> dict[int, str]:
    """The user's latest turn before each tool call."""
    pairs = pairwise((number, turn) for number, turn in enumerate(turns) if turn.role != "agent")
    return {n: _ends(t.text) for (n, t), (_, later) in pairs if (t.role, later.role) == ("user", "tool_call")}


def stances_of(texts: Sequence[str], encoder: Encoder, progress: Progress | None = None) -> dict[str, Stance]:
    vectors = dict(zip(texts, encoder.encode(texts, progress=progress), strict=True))
    return {text: _consent_of(encoder).stance(text, vector) for text, vector in vectors.items()}


@lru_cache(4)
def _consent_of(encoder: Encoder) -> Consent:
    return learn_consent(encoder.encode(EXAMPLES))
