"""What each tool is for, as far as its name and its calls show."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from offscript.detector.rules import History
from offscript_consumers.formats.fields import spelling

# A tool changes something, answers what the user came to ask, aids other calls, or only works something out.
Purpose = Literal["change", "answer", "aid", "reasoning"]
# A name's first verb. "Check" and "validate" can be of any kind. Signing in changes the session.
_VERB = re.compile(
    r"\b(?:(?P<reads>get|list|search|find|fetch|read|look ?up|retrieve|show|query|is|has)"
    r"|(?P<reasons>think|calculate|calculator|compute)"
    r"|create|add|update|modify|change|edit|set|delete|remove|cancel|send|submit|issue|renew|pay|refund"
    r"|authenticate|log ?in|log ?out)\b"
)
# Of the words in a receipt, the share that may be news, such as the id of what was made.
NEWS_SHARE = 1 / 3


class _Success(NamedTuple):
    # The user agreed to the call, or the conversation's work ended with this tool.
    is_goal: bool
    words: set[str]
    # The result's words that no argument or earlier result had.
    news: set[str]


def tool_purposes(histories: Iterable[History]) -> dict[str, Purpose]:
    """A change shows two of three signs. Only the first is in English, and a verb such as "get" vetoes.

    The name has a verb of change. Most calls are a goal, where a look-up is a means to another call.
    The result is a receipt that repeats what was known, where a look-up's result is news.
    """
    seen: dict[str, list[_Success]] = defaultdict(list)
    for history in histories:
        calls, known = history.in_order, set[str]()
        # A call that takes nothing only signals, as hanging up does.
        closing = next((call.tool for call in reversed(calls) if call.arguments != {}), None)
        for call in calls:
            known |= _words(call.arguments)
            words, is_goal = _words(call.result), call.tool == closing or call.stance == "agrees"
            seen[call.tool] += [_Success(is_goal, words, words - known)] if call.is_ok else []
            known |= words
    return {tool: _purpose(tool, successes) for tool, successes in seen.items()}


def _purpose(tool: str, successes: Sequence[_Success]) -> Purpose:
    verb = _VERB.search(spelling(tool).replace("_", " "))
    if verb and verb["reasons"]:
        return "reasoning"
    # Keys and set phrases are no news.
    usual = set.intersection(*(call.words for call in successes)) if successes else set()
    news = sum(len(call.news - usual) for call in successes)
    is_receipt = news <= NEWS_SHARE * sum(len(call.words) for call in successes)
    is_goal = 2 * sum(call.is_goal for call in successes) > len(successes)
    if not (verb and verb["reads"]) and bool(verb) + is_goal + is_receipt >= 2:
        return "change"
    return "answer" if is_goal else "aid"


def _words(value: object) -> set[str]:
    return set(re.findall(r"[\w-]+", str(value or "").lower()))
