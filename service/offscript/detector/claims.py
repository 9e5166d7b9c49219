"""Reports of success that no call backs.

A *cue* is what a report has and other speech lacks: the verb of a deed, such as "cancelled", or, for an
answer and in other languages, a pair of words. The reference shows which tools each cue reports on.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

from offscript.detector.calls import Call
from offscript.detector.parameters import PARAMETERS
from offscript.detector.speech import Clause, clauses
from offscript.detector.tools import Purpose
from offscript.detector.wording import sentences, words_of
from offscript_consumers.conversation import Turn
from offscript_consumers.formats.fields import spelling
from offscript_consumers.limits import cached_by_size

# A report opens a reply, and what follows is detail.
SENTENCES_READ = 4
# Pairs of words are weaker cues than a verb, so a claim needs this many.
FEWEST_PAIRS = 3
# The cue of a deed that names nothing, such as "All done!"
ANY_CHANGE = "done"


_VAGUE = re.compile(r"(?:\W|\b(?:the|your|all|it|that|this|everything|request|changes?|great|ok|okay)\b)*")
# A word of a result that is no key.
_STATES = re.compile(r"\b[a-z]{2,}ed\b(?!['\"]?\s*[:=])")
Log = Sequence[tuple[Sequence[Turn], Sequence[Call]]]


class Claim(NamedTuple):
    turn: int
    cues: Sequence[str]
    # The tool that should have backed it, or None if a call did.
    tool: str | None
    has_failed: bool = False


@dataclass(frozen=True)
class Claims:
    # For each cue, the number of dialogues in which it reports on each tool. A tool's own name counts twice.
    reports: Mapping[str, Mapping[str, int]]
    # Tools that are often called and never reported on. The success of any other may be put in new words.
    unreported: frozenset[str]

    def made(self, turns: Sequence[Turn], calls: Sequence[Call], *, held_out: bool) -> Iterator[Claim]:
        succeeded, tried, shown = set[str](), set[str](), set[str]()
        for turn, recent in _replies(turns, calls) if self.reports else ():
            worked = {call.tool for call in recent if call.is_ok}
            succeeded |= worked
            tried.update(call.tool for call in recent)
            for call in (call for call in recent if call.is_ok):
                # A look-up may show the deed as someone else's: "your flight has been cancelled".
                shown.update(_stems(call.tool)[:1], _STATES.findall((call.result or "").lower()))
            for clause in _told(turns[turn].text):
                terms = _terms(clause)
                cues, tools = [cue for cue in terms if cue in self.reports], Counter[str]()
                for cue in cues:
                    tools.update({tool: n for tool, n in self.reports[cue].items() if n > held_out})
                if not tools or not (clause.deed or len(cues) >= FEWEST_PAIRS):
                    continue
                failed = [call.tool for call in recent if call.tool in tools and not call.is_ok]
                is_shown = not shown.isdisjoint([clause.deed, *terms])
                if failed and worked.isdisjoint(tools) and not any(_stems(t)[:1] == cues[:1] for t in worked):
                    yield Claim(turn, cues, failed[-1], has_failed=True)
                elif is_shown or succeeded & tools.keys() or worked - self.unreported:
                    yield Claim(turn, cues, None)
                else:
                    tool = max(tools, key=lambda tool: (tool in tried, tools[tool]))
                    yield Claim(turn, cues, tool, tool in tried)


def learn_claims(log: Log, purposes: Mapping[str, Purpose]) -> Claims:
    goals = {tool: _stems(tool) for tool, purpose in purposes.items() if purpose in ("change", "answer")}
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for turns, calls in log:
        for cue, tool in dict.fromkeys(_reported(turns, calls, goals)):
            seen[cue][tool] += 1
    callers = Counter(tool for _, calls in log for tool in {call.tool for call in calls if call.is_ok})
    reported, support = {tool for tools in seen.values() for tool in tools}, PARAMETERS.any_rule.support
    unreported = frozenset(
        t for t in purposes if t not in reported and (t not in goals or callers[t] >= support)
    )
    # A pair of words must be in most of a tool's reports.
    usual = {
        cue for cue, own in seen.items() if any(n >= max(support, callers[t] / 2) for t, n in own.items())
    }
    reports = {cue: own for cue, own in seen.items() if cue and (" " not in cue or cue in usual)}
    for tool in (tool for tool in goals if purposes[tool] == "change"):
        for cue in (*goals[tool], ANY_CHANGE):
            reports.setdefault(cue, Counter())[tool] += 2

    # What is mostly said with no call behind it is no cue. A report on a call that failed bears its cue out.
    draft, used, unbacked = Claims(reports, unreported), Counter[str](), Counter[str]()
    for turns, calls in log:
        made = list(draft.made(turns, calls, held_out=False))
        used.update({cue for claim in made for cue in claim.cues})
        unbacked.update({cue for claim in made if claim.tool and not claim.has_failed for cue in claim.cues})
    habits = {cue for cue, count in unbacked.items() if count > max(1, PARAMETERS.usual_share * used[cue])}
    return Claims({cue: dict(own) for cue, own in reports.items() if cue not in habits}, unreported)


def _reported(
    turns: Sequence[Turn], calls: Sequence[Call], goals: Mapping[str, list[str]]
) -> Iterator[tuple[str, str]]:
    """Each term of each report, with a tool that it is about. A noun teaches nothing, and gives ""."""
    for turn, recent in _replies(turns, calls):
        tools = [call.tool for call in recent if call.is_ok and call.tool in goals]
        told = [clause for clause in _told(turns[turn].text) if tools and turns[turn - 1].role == "tool_call"]
        first = [clause for clause in told if len(words_of(clause.text)) > FEWEST_PAIRS][:1]
        for clause in [clause for clause in told if clause.deed] or first:
            terms = _terms(clause)
            named = [tool for tool in tools if set(terms) & set(goals[tool])]
            yield from product(terms if clause.nouns is None else [""], named or tools)


def _replies(turns: Sequence[Turn], calls: Sequence[Call]) -> Iterator[tuple[int, list[Call]]]:
    """Each reply's turn, with the calls since the reply before it."""
    by_turn, recent = {call.turn: call for call in calls}, list[Call]()
    for number, turn in enumerate(turns):
        if turn.role == "agent":
            yield number, recent
            recent = []
        elif number in by_turn:
            recent.append(by_turn[number])


@cached_by_size
def _told(text: str) -> tuple[Clause, ...]:
    opening = sentences(text[:1000])[:SENTENCES_READ]
    return tuple(clause for sentence in opening for clause in clauses(sentence) if clause.mood == "tells")


def _terms(clause: Clause) -> list[str]:
    if clause.nouns is not None:
        return [ANY_CHANGE] if _VAGUE.fullmatch(clause.nouns) else _stems(clause.nouns)
    if clause.deed:
        return _stems(clause.deed)
    words = ["0" if word.isdigit() else word for word in words_of(clause.text)]
    return list(dict.fromkeys(map(" ".join, pairwise(words))))


@lru_cache(1024)
def _stems(text: str) -> list[str]:
    words = (word for word in words_of(spelling(text)) if len(word) > 2)
    return [re.sub(r"(?<=...)(?:ed|ing|e|s)$", "", word)[: PARAMETERS.stem_letters] for word in words]
