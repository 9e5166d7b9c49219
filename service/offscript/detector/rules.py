"""Rules of a procedure, and the turns at which a conversation breaks them.

The kinds are those of DECLARE (Pesic and van der Aalst, 2006): precedence, existence and absence, with
three that concern what a call did.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from offscript.detector.calls import Call

# How a rule is broken.
Breach = Literal["too_early", "missing", "doubled", "refused", "failed"]


@dataclass(frozen=True, slots=True)
class Rule:
    """What must hold of one tool."""

    tool: str
    # One of these came earlier, and did not fail.
    after: tuple[str, ...] = ()
    required: bool = False
    # The calls that may succeed.
    at_most: int | None = None
    # No call repeats one that worked, with the same arguments.
    distinct: bool = False
    # The user's latest turn does not refuse.
    unless_refused: bool = False
    succeeds: bool = False

    def in_words(self) -> str:
        demands = {
            f"comes only after {' or '.join(self.after)} has succeeded": self.after,
            "is always called": self.required,
            f"succeeds at most {'once' if self.at_most == 1 else f'{self.at_most} times'}": self.at_most,
            "is not repeated with the same arguments": self.distinct,
            "is not called after the user said no": self.unless_refused,
            "succeeds": self.succeeds,
        }
        return f"{self.tool} " + ", and ".join(words for words, holds in demands.items() if holds)


class History:
    """One conversation's calls, to be held against many rules."""

    def __init__(self, calls: Sequence[Call], end: int | None) -> None:
        """`end` is the number of turns, or None while the conversation goes on."""
        self.end = end
        self.calls: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            self.calls[call.tool].append(call)

    def breaches(self, rule: Rule) -> Iterator[tuple[Breach, int]]:
        """Each with its turn. Only a missing step depends on later turns."""
        own = self.calls.get(rule.tool, [])
        if not own and rule.required and self.end is not None:
            yield "missing", self.end
        worked: list[Call] = []
        for call in own:
            if rule.after and not any(e.turn < call.turn and not e.failed for e in self._of(rule.after)):
                yield "too_early", call.turn
            if rule.unless_refused and call.stance == "refuses":
                yield "refused", call.turn
            is_twin = rule.distinct and any(call.repeats(earlier) for earlier in worked)
            if is_twin or (rule.at_most is not None and len(worked) >= rule.at_most):
                yield "doubled", call.turn
            if rule.succeeds and call.failed:
                yield "failed", call.turn
            if call.worked:
                worked.append(call)

    def first_breach(self, rule: Rule) -> tuple[Breach, int] | None:
        return next(self.breaches(rule), None)

    def _of(self, tools: Iterable[str]) -> Iterator[Call]:
        return (call for tool in tools for call in self.calls.get(tool, ()))
