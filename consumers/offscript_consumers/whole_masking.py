"""Mask a whole conversation, in which one turn can show that a word in another is a secret."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.credentials import asks_for_secret, looks_secret, without_words
from offscript_consumers.events import Event
from offscript_consumers.masking import mask_metadata, mask_turns
from offscript_consumers.placeholders import PLACEHOLDER, placeholder, token

# A shorter word equals a secret by chance.
SHORTEST_SECRET = 3
# An agent's word of more letters is seldom an ordinary one.
ORDINARY_LETTERS = 11
PIN_DIGITS = range(4, 7)
# A longer reply says what each of its values is.
LONGEST_ANSWER = 80


def masked(conversations: Iterable[Conversation]) -> list[Conversation]:
    """For use without a database and its key, as in a reference. Tokens then only number the values."""
    return [_numbered(mask_conversation(conversation, b"")) for conversation in conversations]


def mask_conversation(conversation: Conversation, key: bytes) -> Conversation:
    turns = without_told_secrets(mask_turns(conversation.turns, key), key)
    return replace(conversation, turns=turns, metadata=mask_metadata(conversation.metadata))


def masked_again(whole: Conversation, events: Sequence[Event], key: bytes) -> tuple[Conversation, bool]:
    """Mask a conversation made from masked events, and say whether that hid more."""
    # The fragments of a streamed reply can split an address.
    is_streamed = any(event.part_of is not None for event in events)
    turns = without_told_secrets(mask_turns(whole.turns, key) if is_streamed else whole.turns, key)
    return replace(whole, turns=turns), turns != whole.turns


def without_told_secrets(turns: Sequence[Turn], key: bytes) -> tuple[Turn, ...]:
    """In masked turns, hide the answer to "What is your PIN?" and any word that a call has as a secret."""
    details = (_details(turn) for turn in turns if turn.role == "tool_call")
    tokens = {m["token"] for text in details for m in PLACEHOLDER.finditer(text) if m["kind"] == "secret"}

    def is_known(word: str) -> bool:
        return len(word) >= SHORTEST_SECRET and token(word, key) in tokens

    def is_repeated(word: str) -> bool:
        """An agent's ordinary word stays, even if it is also somebody's password."""
        return (len(word) > ORDINARY_LETTERS or looks_secret(word)) and is_known(word)

    def is_in_result(word: str) -> bool:
        """In a result, a number that equals a PIN is likelier an amount or a status."""
        return not word.isdigit() and is_repeated(word)

    def hidden(turn: Turn, before: Turn | None) -> Turn:
        role, text = turn.role, turn.text
        if role == "tool_call":
            result = turn.result and tokens and without_words(turn.result, is_in_result, key)
            return replace(turn, result=result) if result else turn
        is_bare = role == "user" and len(text) <= LONGEST_ANSWER and "[secret]" not in text
        if is_bare and before and before.role == "agent" and asks_for_secret(before.text):
            text = without_words(text, lambda word: looks_secret(word) or is_known(word))
        elif role == "user" and re.search(r"(?i)\bpin\b", text):
            # People think aloud: "I remember my PIN now. Try 4821, or else 4812."
            text = without_words(text, lambda w: (w.isdigit() and len(w) in PIN_DIGITS) or is_known(w))
        elif tokens:
            text = without_words(text, is_known if role == "user" else is_repeated)
        return turn if text == turn.text else Turn(role, text)

    return tuple(map(hidden, turns, [None, *turns]))


def _details(call: Turn) -> str:
    return json.dumps([call.arguments, call.result])


def _numbered(conversation: Conversation) -> Conversation:
    """A token without a secret key would give its value away to anyone who tried enough guesses."""
    numbers: dict[str, int] = {}

    def renamed(found: re.Match[str]) -> str:
        number = numbers.setdefault(found[0], len(numbers))
        return placeholder(found["kind"], str(number), b"") if found["token"] else found[0]

    def numbered(call: Turn) -> Turn:
        if call.role != "tool_call" or "]#" not in (details := _details(call)):
            return call
        arguments, result = json.loads(PLACEHOLDER.sub(renamed, details))
        return replace(call, arguments=arguments, result=result)

    return replace(conversation, turns=tuple(map(numbered, conversation.turns)))
