"""The rules that a reference keeps, each with how well it keeps it.

Nothing here needs clean dialogues: an exception weakens a rule, and does not end it.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, Self

from offscript.detector.outcomes import Outcome
from offscript.detector.parameters import PARAMETERS, Standard
from offscript.detector.rules import Breach, History, Rule


class Habit(NamedTuple):
    rule: Rule
    # The dialogues to which it applies, and those of them that break it.
    support: int
    exceptions: int

    def weight(self, *, held_out: bool = False) -> float:
        """-ln of the chance that a correct conversation breaks it."""
        return -math.log((self.exceptions - held_out + 0.5) / (self.support - held_out + 1))


class Broken(NamedTuple):
    breach: Breach
    turn: int
    rule: Rule
    weight: float

    @property
    def evidence(self) -> float:
        return PARAMETERS.breach_weights.get(self.breach, 0) * self.weight**2


@dataclass(frozen=True, eq=False)
class Procedure:
    habits: Sequence[Habit]
    # For each tool, the dialogues that call it, and the form of its results if it keeps to one.
    callers: Mapping[str, int]
    forms: Mapping[str, str]

    def broken(self, history: History, *, held_out: bool = False) -> list[Broken]:
        """Each rule once. `held_out` takes one of the reference's own dialogues out of the counts."""
        due = [h for tool in history.calls for h in self._on_calling.get(tool, ())] + self._required
        return [
            Broken(*found, habit.rule, habit.weight(held_out=held_out))
            for habit in due
            if (found := history.first_breach(habit.rule)) and habit.exceptions >= held_out
        ]

    def unknown(self, history: History, *, held_out: bool = False) -> list[int]:
        """The turns at which a tool is first called that the reference never calls."""
        return [own[0].turn for tool, own in history.calls.items() if self.callers.get(tool, 0) <= held_out]

    def as_text(self) -> str:
        habits = [(asdict(habit.rule), *habit[1:]) for habit in self.habits]
        return json.dumps([habits, self.callers, self.forms])

    @classmethod
    def from_text(cls, text: str) -> Self:
        habits, callers, forms = json.loads(text)
        return cls([Habit(_rule(stored), *counts) for stored, *counts in habits], callers, forms)

    @cached_property
    def _on_calling(self) -> Mapping[str, list[Habit]]:
        grouped = defaultdict(list)
        for habit in self.habits:
            if not habit.rule.required:
                grouped[habit.rule.step[0]].append(habit)
        return grouped

    @cached_property
    def _required(self) -> list[Habit]:
        return [habit for habit in self.habits if habit.rule.required]


def _rule(stored: Mapping[str, Any]) -> Rule:
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
    return Rule(**fields)


def learn_procedure(
    histories: Sequence[History], tools: Collection[str], forms: Mapping[str, str]
) -> Procedure:
    callers = {tool: [history for history in histories if tool in history.calls] for tool in sorted(tools)}
    habits: list[Habit] = []
    for tool, own in callers.items():
        habits += _precedence(tool, callers)
        for rule, (least_support, most_exceptions) in _candidates(tool, own):
            among = histories if rule.required else own
            exceptions = sum(history.first_breach(rule) is not None for history in among)
            if len(among) >= least_support and exceptions <= most_exceptions * len(among):
                habits.append(Habit(rule, len(among), exceptions))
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


def _precedence(tool: str, callers: Mapping[str, Sequence[History]]) -> Iterator[Habit]:
    """Weak rules are kept too: lacking several things that often come first is itself a sign."""
    # A call that takes nothing only signals, as hanging up does, and giving up is right after any "no".
    signals = all(call.arguments == {} for history in callers[tool] for call in history.calls[tool])
    any_answer = {other for other, own in callers.items() if signals or _goes_on_after_no(own, other, tool)}
    earlier = [
        {
            other
            for other, outcomes in _outcomes_before(history, tool).items()
            if other in callers and ("succeeded" in outcomes or ("no" in outcomes and other in any_answer))
        }
        for history in callers[tool]
    ]

    def rule(*after: str) -> Rule:
        return Rule((tool,), after, any_answer=tuple(other for other in after if other in any_answer))

    counts, size = Counter(other for before in earlier for other in sorted(before)), len(earlier)
    for other, count in counts.items():
        if count >= PARAMETERS.precedence_share * size:
            yield Habit(rule(other), size, size - count)
    # Two ways to one end, such as looking a customer up by name or by address.
    partial = [o for o, count in counts.items() if count < (1 - 2 * PARAMETERS.any_rule.exceptions) * size]
    lacking = {pair: sum(b.isdisjoint(pair) for b in earlier) for pair in combinations(partial, 2)}
    if lacking and size >= 2 * PARAMETERS.any_rule.support:
        pair = min(lacking, key=lacking.__getitem__)
        if lacking[pair] <= PARAMETERS.any_rule.exceptions * size:
            yield Habit(rule(*pair), size, lacking[pair])


def _outcomes_before(history: History, tool: str) -> dict[str, set[Outcome]]:
    first = history.calls[tool][0].turn
    return {
        other: {call.outcome for call in own if call.turn < first} for other, own in history.calls.items()
    }


def _goes_on_after_no(histories: Sequence[History], other: str, tool: str) -> bool:
    """Whether a "no" from `other` leads to `tool` much as its success does: is_blocked, but not login."""
    answered, went_on = Counter[Outcome](), Counter[Outcome]()
    for history in histories:
        calls, later = history.calls[other], history.calls.get(tool)
        before = {call.outcome for call in calls if not later or call.turn < later[0].turn}
        outcome: Outcome = "succeeded" if "succeeded" in before else "no" if "no" in before else "failed"
        answered[outcome] += 1
        went_on[outcome] += bool(later)
    after_no, after_success = (went_on[own] / max(answered[own], 1) for own in ("no", "succeeded"))
    return after_no > after_success / 2
