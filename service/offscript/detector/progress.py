"""Loops and stalls: moves that get no further."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from statistics import median_low

from offscript.detector.calls import Call
from offscript.detector.patterns import MINOR
from offscript.detector.speech import clauses
from offscript.detector.wording import LONGEST_TEXT, asks, sentences, words_of
from offscript_consumers.conversation import Turn

# One retry is no loop, and a few replies are no stall, however brisk the reference is.
FEWEST_REPEATS, FEWEST_IDLE = 3, 5
# What a move counts if the user may have called for it, and the part of their words that equal replies share.
PROMPTED, SAME_WORDS = 0.25, 0.7
# Beside the tools' names, these have a limit: a repeated reply, and idle talk.
_REPLY, IDLE = " reply", " idle"
_VALUES = re.compile(r"\d+|(?<=[a-z,] )[A-Z]\w+")
_REQUEST = re.compile(r"\b(?:please|need|let me know)\b", re.IGNORECASE)
_ASKS_AGAIN = re.compile(r"(?i)repeat|(?:that|come) again|pardon|n.t (?:catch|hear)|^\W*(?:sorry|what)\W*$")

# What is counted, the turn, and the count so far.
Streak = tuple[str, int, float]


def learn_limits(log: Iterable[Iterable[Streak]]) -> dict[str, int]:
    """Multiples of the typical dialogue's longest streak, so that the reference's own loops hide none."""
    longest = [{what: count for what, _, count in sorted(own, key=lambda streak: streak[2])} for own in log]
    limits = {}
    for what in sorted({IDLE}.union(*longest)):
        typical = median_low([own[what] for own in longest if what in own] or [1])
        limits[what] = int(max(typical, 1) * (FEWEST_IDLE if what == IDLE else FEWEST_REPEATS))
    return limits


def streaks(turns: Sequence[Turn], made: Sequence[Call], steps: Mapping[int, int]) -> Iterator[Streak]:
    """At each move: how often it has come since the agent last got further, and how idle the talk has been.

    A call gets further if it succeeds, and is new or has a new result. So does a new one of
    `steps`, which has the step at each turn for an agent that has no tools.
    """
    calls, done = {call.turn: call for call in made}, set[object]()
    # Each call's count, and the user's turn before its latest try.
    repeats: dict[object, tuple[float, int]] = {}
    replies, idle, prompt, is_requested = deque[tuple[str, int]](maxlen=2), 0.0, -1, False
    for number, turn in enumerate(turns):
        call, step = calls.get(number), steps.get(number, MINOR)
        move: object = (call.tool, call.identity, call.result if call.is_ok else None) if call else step
        if move not in done and (call.is_ok if call else step >= 0):
            done.add(move)
            repeats.clear()
            replies.clear()
            idle = 0
        if call:
            # The user may have asked for another try, so that counts less.
            count, since = repeats.get(move, (0, prompt))
            repeats[move], idle = (count + (1 if since == prompt else PROMPTED), prompt), 0
            # Of a call that has only its name, nobody knows whether it is the same.
            if call.identity or call.result or not call.is_ok:
                yield call.tool, number, repeats[move][0]
        elif turn.role == "user":
            prompt, is_requested = number, bool(_ASKS_AGAIN.search(turn.text[:200]))
        elif number - 1 in calls:
            # It tells of the call, whose repeats are counted already.
            replies.append((turn.text, 1))
        elif number + 1 not in calls and not is_requested:
            earlier = max((count for text, count in replies if _is_same(text, turn.text)), default=0)
            replies.append((turn.text, earlier + 1))
            yield _REPLY, number, earlier + 1
            yield IDLE, number, (idle := idle + (PROMPTED if _has_substance(turn.text) else 1))


def _is_same(text: str, other: str) -> bool:
    """The same words about another time or place are another reply."""
    words, others = _words(text), _words(other)
    is_alike = len(words & others) > SAME_WORDS * len(words | others)
    return is_alike and _VALUES.findall(text[:LONGEST_TEXT]) == _VALUES.findall(other[:LONGEST_TEXT])


@lru_cache(8)
def _words(text: str) -> frozenset[str]:
    """Each reply is compared with its neighbours."""
    return frozenset(words_of(text))


def _has_substance(text: str) -> bool:
    """It asks for something, gives a value, or refuses."""
    if asks(text) or _VALUES.search(text) or _REQUEST.search(text):
        return True
    return any(clause.mood == "denies" for sentence in sentences(text) for clause in clauses(sentence))
