"""Calls for titles, routing and guardrails share the conversation's id, and are no part of it."""

import re
from collections import Counter
from collections.abc import Sequence

from offscript_consumers.assembly.alignment import squashed
from offscript_consumers.conversation import Turn
from offscript_consumers.events import Event

QUOTE_CHARACTERS = 12
# A side call is about turns near it, or about the opening.
NEARBY_CALLS = 3
_INSTRUCTION = re.compile(
    r"\btitle\b.{0,40}\b(conversation|chat)\b|\b(conversation|chat) title\b"
    r"|\bsummar(ise|ize|y of) (this|the)( above| following)? (conversation|chat)\b",
    re.IGNORECASE,
)


def main_thread(calls: Sequence[Event]) -> tuple[list[bool], bool]:
    """Which of these ordered calls the user took part in, and whether their histories repeat replies.

    A reply that comes back in a later history was seen by the user. Only the others are in doubt.
    """
    confirmed, later = [False] * len(calls), set[tuple[str, str]]()
    for number, call in reversed(list(enumerate(calls))):
        confirmed[number] = any(_key(turn) in later for turn in call.turns)
        later.update(map(_key, call.history))
    repeats_history = any(turn.role == "agent" for call in calls for turn in call.history)

    prompts = {call.prompt for call, is_confirmed in zip(calls, confirmed, strict=True) if is_confirmed}
    if not prompts:
        # Routers and guardrails answer in a word or two.
        said: Counter[str | None] = Counter()
        for call in calls:
            said[call.prompt] += 1 + (not call.auxiliary) * sum(len(turn.text) for turn in call.turns)
        prompts = {prompt for prompt, _ in said.most_common(1)}

    def is_side_call(number: int, call: Event) -> bool:
        asked = next((turn.text for turn in reversed(call.history) if turn.role == "user"), "")
        near = [*calls[:1], *calls[max(0, number - NEARBY_CALLS) : number + NEARBY_CALLS + 1]]
        main = [other for other in near if other is not call and other.prompt in prompts]
        texts = {turn.text for other in main for turn in (*other.history[-2:], *other.turns)}
        quotes = any(len(text) >= QUOTE_CHARACTERS and text in asked and text != asked for text in texts)
        stands_alone = repeats_history and number > 0 and all(turn.role == "user" for turn in call.history)
        if _INSTRUCTION.search(asked[:300]) or _INSTRUCTION.search(asked[-300:]):
            return True
        if call.prompt in prompts:
            return quotes and stands_alone
        # A handoff changes the prompt too, and goes on after a tool call or with a new user turn.
        follows_tool = number > 0 and any(turn.role == "tool_call" for turn in calls[number - 1].turns)
        return call.auxiliary or (not follows_tool and (quotes or stands_alone or asked in texts))

    kept = [len(calls) == 1 or confirmed[n] or not is_side_call(n, call) for n, call in enumerate(calls)]
    return kept if any(kept) else [True] * len(calls), repeats_history


def _key(turn: Turn) -> tuple[str, str]:
    return turn.role, squashed(turn.text)
