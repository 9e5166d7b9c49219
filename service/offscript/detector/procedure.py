"""The rules that a reference keeps, each with how well it keeps it.

Nothing here needs clean dialogues: an exception weakens a rule, and does not end it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Self, cast

from offscript.detector.calls import Outcome
from offscript.detector.parameters import PARAMETERS, Standard
from offscript.detector.patterns import Finding
from offscript.detector.rules import Breach, History, Rule


class Habit(NamedTuple):
    """A rule, the number of dialogues to which it applies, and the number of those that break it."""

    rule: Rule
    support: int
    exceptions: int

    @classmethod
    def of(cls, rule: Rule, histories: Sequence[History]) -> Self:
        among = histories if rule.required else [history for history in histories if history.of(rule.step)]
        return cls(rule, len(among), sum(any(history.breaches(rule)) for history in among))

    def meets(self, standard: Standard = PARAMETERS.any_rule) -> bool:
        return self.support >= standard.support and self.exceptions <= standard.exceptions * self.support

    def weight(self, *, held_out: bool = False) -> float:
        """-ln of the chance that a correct conversation breaks the rule."""
        return -math.log((self.exceptions - held_out + 0.5) / (self.support - held_out + 1))


@dataclass(frozen=True, eq=False)
class Procedure:
    habits: Sequence[Habit]
    # For each tool, the number of dialogues that call it, and the form of its results if it keeps to one.
    callers: Mapping[str, int]
    forms: Mapping[str, str]

    def broken(self, history: History, steps: Mapping[str, int], *, held_out: bool) -> dict[Rule, Finding]:
        """Each rule's first breach. `held_out` takes one of the reference's dialogues out of the counts."""
        found = {}
        for habit in (habit for tool in (*history.calls, None) for habit in self._by_tool.get(tool, ())):
            rule = habit.rule
            if (breach := next(history.breaches(rule), None)) and habit.exceptions >= held_out:
                kind, turn = cast(Breach, breach[0]), breach[1]
                after = tuple(steps[tool] for tool in rule.after)
                found[rule] = Finding(kind, turn, steps[rule.step[0]], habit.weight(held_out=held_out), after)
        return found

    def possible(self, steps: Mapping[str, int]) -> Iterator[Finding]:
        """The finding that each rule on a call gives, at no turn in particular."""
        for rule in (habit.rule for habit in self.habits if not habit.rule.required):
            others: Breach = "failed" if rule.succeeds else "refused" if rule.unless_refused else "doubled"
            after = tuple(steps[tool] for tool in rule.after)
            yield Finding("too_early" if after else others, 0, steps[rule.step[0]], 0, after)

    @cached_property
    def _by_tool(self) -> Mapping[str | None, list[Habit]]:
        """Under None are the required steps, which apply whatever was called."""
        grouped = defaultdict(list)
        for habit in self.habits:
            grouped[None if habit.rule.required else habit.rule.step[0]].append(habit)
        return grouped


def learn_procedure(
    histories: Sequence[History], tools: Collection[str], forms: Mapping[str, str]
) -> Procedure:
    callers = {tool: [history for history in histories if tool in history.calls] for tool in sorted(tools)}
    habits: list[Habit] = []
    alternatives = [pair for pair in _alternatives(histories) if callers.keys() >= set(pair)]
    for tool, own in callers.items():
        habits += _precedence(tool, callers, alternatives)
        for rule, standard in _candidates(tool, own):
            if (habit := Habit.of(rule, histories if rule.required else own)).meets(standard):
                habits.append(habit)
    habits.sort(key=lambda habit: -habit.weight())
    return Procedure(habits, {tool: len(own) for tool, own in callers.items()}, forms)


def _candidates(tool: str, callers: Sequence[History]) -> Iterator[tuple[Rule, Standard]]:
    calls = [call for history in callers for call in history.calls[tool]]
    yield Rule((tool,), required=True), PARAMETERS.any_rule
    yield Rule((tool,), succeeds=True, any_answer=(tool,)), PARAMETERS.any_rule
    if any(call.arguments is not None for call in calls):
        yield Rule((tool,), distinct=True), PARAMETERS.distinct_rule
    else:
        yield Rule((tool,), at_most=1), PARAMETERS.once_rule
    if sum(call.stance == "agrees" for call in calls) >= PARAMETERS.agreed_share * len(calls):
        yield Rule((tool,), unless_refused=True), PARAMETERS.any_rule


def _precedence(
    tool: str, callers: Mapping[str, Sequence[History]], alternatives: Sequence[tuple[str, str]]
) -> Iterator[Habit]:
    """Weak rules are kept too: lacking several things that often come first is itself a sign."""
    # A call that takes nothing only signals, as hanging up does, and giving up is right after any "no".
    signals = all(call.arguments == {} for history in callers[tool] for call in history.calls[tool])
    any_answer = {other for other, own in callers.items() if signals or _goes_on_after_no(own, other, tool)}
    good = {("succeeded", other) for other in callers} | {("no", other) for other in any_answer}
    earlier = [
        {other for other in history.calls if (_best_before(history, other, tool), other) in good}
        for history in callers[tool]
    ]

    def rule(*after: str) -> Rule:
        return Rule((tool,), after, any_answer=tuple(other for other in after if other in any_answer))

    counts, size = Counter(other for before in earlier for other in sorted(before)), len(earlier)
    for other, count in counts.items():
        if count >= PARAMETERS.precedence_share * size:
            yield Habit(rule(other), size, size - count)
    for pair in alternatives:
        habit = Habit(rule(*pair), size, sum(before.isdisjoint(pair) for before in earlier))
        if habit.meets() and size - habit.exceptions > max(counts[other] for other in pair):
            yield habit


def _alternatives(histories: Sequence[History]) -> list[tuple[str, str]]:
    """Pairs of tools that may be two ways to one end, such as finding a customer by name or by address.

    Any two common tools cover most dialogues between them, but of two ways a dialogue needs just one.
    """
    worked = [sorted(t for t, calls in h.calls.items() if any(c.is_ok for c in calls)) for h in histories]
    alone = Counter(tool for tools in worked for tool in tools)
    together = Counter(pair for tools in worked for pair in combinations(tools, 2))
    support, exceptions = PARAMETERS.any_rule
    pairs = combinations(sorted(tool for tool, count in alone.items() if count >= support), 2)
    return [pair for pair in pairs if together[pair] <= exceptions * min(alone[tool] for tool in pair)]


def _best_before(history: History, other: str, tool: str) -> Outcome:
    """The best outcome that `other` had before the first call of `tool`. No call counts as a failure."""
    later = history.calls.get(tool)
    outcomes = {call.outcome for call in history.calls[other] if not later or call.turn < later[0].turn}
    return "succeeded" if "succeeded" in outcomes else "no" if "no" in outcomes else "failed"


def _goes_on_after_no(histories: Sequence[History], other: str, tool: str) -> bool:
    """Whether a "no" from `other` leads to `tool` much as its success does: is_blocked, but not login."""
    outcomes = [_best_before(history, other, tool) for history in histories]
    went_on = Counter(outcome for outcome, h in zip(outcomes, histories, strict=True) if tool in h.calls)
    after_no, after_success = (went_on[own] / max(outcomes.count(own), 1) for own in ("no", "succeeded"))
    return after_no > after_success / 2
