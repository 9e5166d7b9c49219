"""Rules of a procedure, learned or declared, and the turns at which a conversation breaks them.

The kinds are those of DECLARE (Pesic and van der Aalst, 2006): precedence, response, existence and absence,
with some that concern what a call did.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from offscript.detector.calls import Call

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
    # It came earlier, and did not fail.
    after: AnyOf = ()
    required: bool = False
    # The calls that may succeed.
    at_most: int | None = None
    # No call repeats one that worked, with the same arguments.
    distinct: bool = False
    # The user's latest turn does not refuse.
    unless_refused: bool = False
    succeeds: bool = False
    # The user's latest turn agrees.
    confirmed: bool = False
    # It comes later, if the step did not fail.
    then: AnyOf = ()
    # Arguments that the step shares with `after` and `then`.
    same: tuple[str, ...] = ()

    def in_words(self, breach: Breach | None = None) -> str:
        """All that it demands, or the part that was broken in this way."""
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
    """One conversation's steps, to be held against many rules."""

    def __init__(
        self, calls: Sequence[Call], end: int | None, spoken: Mapping[str, Sequence[Call]] | None = None
    ) -> None:
        """`end` is the number of turns, or None while it goes on. `spoken` has each `Says` that occurs."""
        self.end, self._in_order, self._spoken = end, calls, spoken or {}
        self.calls: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            self.calls[call.tool].append(call)

    def of(self, steps: AnyOf) -> Sequence[Call]:
        """In order, and one for each turn."""
        if len(steps) < 2:
            return self._of(steps[0]) if steps else ()
        by_turn = {call.turn: call for step in steps for call in self._of(step)}
        return [by_turn[turn] for turn in sorted(by_turn)]

    def breaches(self, rule: Rule) -> Iterator[tuple[Breach, int]]:
        """Each with its turn. Only a missing step depends on later turns."""
        own, before, following = self.of(rule.step), self.of(rule.after), self.of(rule.then)
        if not own and rule.required and self.end is not None:
            yield "missing", self.end
        worked: list[Call] = []
        for call in own:
            if rule.after and not any(_precedes(e, call) and call.shares(e, rule.same) for e in before):
                yield "too_early", call.turn
            if (rule.unless_refused and call.stance == "refuses") or (
                rule.confirmed and call.stance != "agrees"
            ):
                yield "refused", call.turn
            is_twin = rule.distinct and any(call.repeats(earlier) for earlier in worked)
            if is_twin or (rule.at_most is not None and len(worked) >= rule.at_most):
                yield "doubled", call.turn
            if rule.succeeds and call.failed:
                yield "failed", call.turn
            is_owed = rule.then and self.end is not None and not call.failed
            if is_owed and not any(_precedes(call, f) and call.shares(f, rule.same) for f in following):
                yield "missing", call.turn
            if call.worked:
                worked.append(call)

    def first_breach(self, rule: Rule) -> tuple[Breach, int] | None:
        return next(self.breaches(rule), None)

    def _of(self, step: str) -> Sequence[Call]:
        if isinstance(step, Says):
            return self._spoken.get(step, ())
        if "*" not in step and "?" not in step:
            return self.calls.get(step, ())
        return [call for call in self._in_order if fnmatchcase(call.tool, step)]


def _precedes(first: Call, second: Call) -> bool:
    """Two spoken steps may share a turn."""
    return first is not second and first.turn <= second.turn and not first.failed
