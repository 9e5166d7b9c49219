"""Rules of a procedure, learned or declared, and the turns at which a conversation breaks them.

The kinds are those of DECLARE (Pesic and van der Aalst, 2006): precedence, response, existence and absence,
with some that concern what a call did.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import cycle, islice
from typing import Literal

from offscript.detector.calls import Call
from offscript_consumers.conversation import lacks_token, without_tokens

# How a rule is broken.
Breach = Literal["too_early", "missing", "doubled", "refused", "failed"]


class Says(str):
    """A spoken step, given by a typical sentence. Any other step is a tool's name, or a glob of names."""

    __slots__ = ()


# Any one of these steps.
AnyOf = tuple[str, ...]


def step_in_words(steps: AnyOf) -> str:
    return " or ".join(f'"{step}"' if isinstance(step, Says) else step for step in steps)


@dataclass(frozen=True, slots=True)
class Rule:
    """What must hold of one step."""

    step: AnyOf
    # One of these steps came earlier, and succeeded.
    after: AnyOf = ()
    required: bool = False
    # The number of calls that may succeed.
    at_most: int | None = None
    # No call repeats a successful call, with the same arguments.
    distinct: bool = False
    # The user's latest turn does not refuse.
    unless_refused: bool = False
    succeeds: bool = False
    # The user's latest turn agrees.
    confirmed: bool = False
    # One of these steps comes later, if the step succeeded.
    then: AnyOf = ()
    # Arguments that the step shares with `after` and `then`.
    same: tuple[str, ...] = ()
    # Only in learned rules: the tools whose "no" counts as success, since it can be the good answer.
    any_answer: AnyOf = ()

    @property
    def steps(self) -> AnyOf:
        return (*self.step, *self.after, *self.then)

    def in_words(self, breach: Breach | None = None) -> str:
        """All that the rule demands, or the part that was broken in this way."""
        same = f" with the same {' and '.join(self.same)}" if self.same else ""
        times = "once" if self.at_most == 1 else f"{self.at_most} times"
        verb = "said" if all(isinstance(step, Says) for step in self.step) else "called"
        succeeded = "" if all(isinstance(step, Says) for step in self.after) else " has succeeded"
        demands: list[tuple[Breach, str, object]] = [
            ("too_early", f"comes only after {step_in_words(self.after)}{succeeded}{same}", self.after),
            ("missing", f"is followed by {step_in_words(self.then)}{same}", self.then),
            ("missing", f"is always {verb}", self.required),
            ("doubled", f"is never {verb}", self.at_most == 0),
            ("doubled", f"is {verb} at most {times}", self.at_most),
            ("doubled", "is not repeated with the same arguments", self.distinct),
            ("refused", f"is {verb} only once the user has agreed", self.confirmed),
            ("refused", f"is not {verb} after the user said no", self.unless_refused),
            ("failed", "succeeds", self.succeeds),
        ]
        parts = (words for kind, words, holds in demands if holds and breach in (None, kind))
        return f"{step_in_words(self.step)} {', and '.join(parts)}"


class History:
    """One conversation's steps, to be held against many rules. Each rule takes one pass."""

    def __init__(
        self, calls: Sequence[Call], end: int | None, spoken: Mapping[str, Sequence[Call]] | None = None
    ) -> None:
        """`end` is the number of turns, or None if unfinished. `spoken` has each `Says` that occurs."""
        self.end, self._spoken = end, spoken or {}
        self.calls: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            self.calls[call.tool].append(call)

    def of(self, steps: AnyOf) -> Sequence[Call]:
        """The calls of these steps, in order, and at most one for each turn."""
        found = [own for step in steps for own in self._of(step)]
        if len(found) < 2:
            return found[0] if found else ()
        by_turn = {call.turn: call for own in found for call in own}
        return [by_turn[turn] for turn in sorted(by_turn)]

    def breaches(self, rule: Rule) -> Iterator[tuple[Breach, int]]:
        """Each breach, with its turn. Only a missing step depends on later turns."""
        own = self.of(rule.step)
        if not own and rule.required and self.end is not None:
            yield "missing", self.end

        def counts(call: Call) -> bool:
            return call.outcome == "succeeded" or (call.outcome == "no" and call.tool in rule.any_answer)

        earlier = [call for call in self.of(rule.after) if counts(call)]
        # Of two calls that are made together, neither has seen the other's result.
        returned = [call for call in earlier if not call.is_pending]
        before = {False: _Partners(earlier, rule.same), True: _Partners(returned, rule.same)}
        following = _Partners(self.of(rule.then)[::-1], rule.same)
        succeeded, identities = 0, set[str | None]()
        for call in own:
            if rule.after and not all(e and _precedes(e, call) for e in before[call.is_pending].of(call)):
                yield "too_early", call.turn
            is_refused = rule.unless_refused and call.stance == "refuses"
            if is_refused or (rule.confirmed and call.stance != "agrees"):
                yield "refused", call.turn
            is_twin = rule.distinct and call.identity is not None and call.identity in identities
            if is_twin or (rule.at_most is not None and succeeded >= rule.at_most):
                yield "doubled", call.turn
            if rule.succeeds and not counts(call):
                yield "failed", call.turn
            if call.outcome == "succeeded":
                is_owed = rule.then and self.end is not None
                if is_owed and not all(last and _precedes(call, last) for last in following.of(call)):
                    yield "missing", call.turn
                succeeded += 1
                identities.add(call.identity if rule.distinct else None)

    def _of(self, step: str) -> list[Sequence[Call]]:
        if isinstance(step, Says):
            return [self._spoken.get(step, ())]
        if "*" not in step and "?" not in step:
            return [self.calls.get(step, ())]
        return [own for tool, own in self.calls.items() if fnmatchcase(tool, step)]


class _Partners:
    """Finds the first of some calls that shares its values with another, without going through them all."""

    def __init__(self, calls: Sequence[Call], same: Sequence[str]) -> None:
        self._calls, self._same = calls, same
        self._indexes: dict[tuple[str, ...], dict[tuple[str, ...], Call]] = {}

    def of(self, call: Call) -> Iterator[Call | None]:
        """A partner for each item of the call. An argument that the call lacks is not compared."""
        names = tuple(n for n in self._same if (own := call.values_of(n)) and not any(map(lacks_token, own)))
        if names not in self._indexes:
            self._indexes[names] = {key: other for other in self._calls[::-1] for key in _keys(other, names)}
        index = self._indexes[names]
        for key in _keys(call, names):
            yield index.get(key) or index.get(tuple(map(without_tokens, key)))


def _keys(call: Call, names: Sequence[str]) -> list[tuple[str, ...]]:
    """A list gives a key for each item, and a value beside the list is part of every key."""
    if not names:
        return [()]
    values = [call.values_of(name) for name in names]
    return list(islice(zip(*map(cycle, values), strict=False), max(map(len, values))))


def _precedes(first: Call, second: Call) -> bool:
    """Two spoken steps may share a turn."""
    return first is not second and first.turn <= second.turn
