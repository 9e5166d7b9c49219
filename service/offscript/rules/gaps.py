"""How each rule fared in a log, with the calls that were not judged and the names that never occur."""

import difflib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import field
from fnmatch import fnmatchcase
from typing import Any

from offscript.detector import Call, Rule, Violation, call_of, dotted, nearest, step_in_words
from offscript.rules.declared import Declared, Outcome, Rules
from offscript.views import HIDDEN, View
from offscript_consumers.conversation import Conversation

MOST_DEPTH = 8


class Unseen(View):
    step: str
    did_you_mean: str | None


class RuleOutcome(View):
    rule: str
    description: str
    # The conversations that broke the rule, and those in which it was not judged, which the share leaves out.
    conversations: int
    not_judged: int
    share: float
    tolerate: float
    exceeded: bool
    never_occurs: list[Unseen]
    declared: Declared = field(metadata=HIDDEN)
    # How many conversations have its step, or break it.
    concerned: int = field(metadata=HIDDEN)
    # The first broken call, or else the first unjudged call, by the conversation's place in the log.
    broken_in: dict[int, Violation] = field(metadata=HIDDEN)
    not_judged_in: dict[int, Violation] = field(metadata=HIDDEN)


class RulesReport(View):
    conversations: int
    rules: list[RuleOutcome]
    violations: list[Violation]
    not_judged: list[Violation]

    @property
    def untested(self) -> list[str]:
        """The rules whose silence shows nothing, since what they name never occurs."""
        return [one.rule for one in self.rules if one.never_occurs and not one.conversations]


def report_on(rules: Rules, log: Sequence[Conversation]) -> RulesReport:
    outcomes, found = rules.outcomes(log), []
    typos = Typos(log, outcomes)
    for one in rules.declared:
        broken = _first(one.name, [outcome.violations for outcome in outcomes])
        doubts = _first(one.name, [() if row in broken else o.not_judged for row, o in enumerate(outcomes)])
        share = len(broken) / max(len(log) - len(doubts), 1)
        figures = len(broken), len(doubts), share, one.tolerate, share > one.tolerate
        steps = {step_in_words((step,)) for step in one.rule.step}
        concerned = sum(row in broken or bool(steps & o.occurred) for row, o in enumerate(outcomes))
        words, unseen = one.rule.in_words(), [Unseen(*pair) for pair in typos.of(one).items()]
        found.append(RuleOutcome(one.name, words, *figures, unseen, one, concerned, broken, doubts))
    violations = [one for outcome in outcomes for one in outcome.violations]
    return RulesReport(len(log), found, violations, [one for own in outcomes for one in own.not_judged])


def _first(rule: str, found: Sequence[Sequence[Violation]]) -> dict[int, Violation]:
    return {row: v for row, own in enumerate(found) for v in reversed(own) if v.rule == rule}


def unjudged(outcome: Outcome) -> set[str]:
    """The rules that the conversation has neither kept nor broken."""
    return {one.rule for one in outcome.not_judged} - outcome.broken.keys()


class Typos:
    """Finds the probable typos of rules in one log."""

    def __init__(self, log: Sequence[Conversation], outcomes: Sequence[Outcome]) -> None:
        self._occurred = {name for outcome in outcomes for name in outcome.occurred}
        self._turns = [turn for one in log for turn in one.turns if turn.role == "tool_call"]
        self._tools = sorted({turn.text for turn in self._turns})

    def of(self, declared: Declared) -> dict[str, str | None]:
        """Each name that never occurs, with the nearest that does."""
        fields = {dotted(path): path for path in declared.rule.fields}
        # A forbidden tool should never occur, so only a near miss speaks of a typo there.
        suspects = [*declared.mentions, *filter(self._tool, declared.rule.step)]
        return {
            name: self._field(declared.rule, fields[name]) if name in fields else self._tool(name)
            for name in suspects
            if name not in self._occurred
        }

    def _tool(self, name: str) -> str | None:
        return next(iter(difflib.get_close_matches(name, self._tools, n=1, cutoff=0.85)), None)

    def _field(self, rule: Rule, path: tuple[str | None, ...]) -> str | None:
        if path[0] == "args":
            root, values = path[:1], [call.known_arguments for call in self._calls(rule.step)]
        elif tool := self._tool(path[1] or ""):
            root, values = ("last", tool), [call.known_result for call in self._calls([tool])]
        else:
            return None
        wanted, known = path[len(root) :], {own for value in values for own in _paths(value, ())}
        # The same key at another depth is a likelier slip than another key.
        alike = [own for own in known if own[-1:] == wanted[-1:]]
        if not alike and (close := nearest(dotted(wanted), sorted(map(dotted, known)))):
            alike = [own for own in known if dotted(own) == close]
        return min((dotted((*root, *own)) for own in alike), key=lambda name: (len(name), name), default=None)

    def _calls(self, steps: Collection[str]) -> Iterator[Call]:
        tools = {tool for tool in self._tools if any(tool == s or fnmatchcase(tool, s) for s in steps)}
        return (call_of(turn, 0, "neither") for turn in self._turns if turn.text in tools)


def _paths(value: Any, path: tuple[str | None, ...]) -> Iterator[tuple[str | None, ...]]:
    """None stands for a list's items, and for keys that are ids."""
    yield path
    if isinstance(value, dict | list) and len(path) < MOST_DEPTH:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            is_name = isinstance(key, str) and key.isidentifier() and not key[-2:].isdigit()
            yield from _paths(item, (*path, str(key) if is_name else None))
