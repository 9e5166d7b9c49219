"""Rules of a procedure, learned or declared, and the turns at which a conversation breaks them.

The kinds are those of DECLARE (Pesic and van der Aalst, 2006): precedence, response, existence and absence,
with some that concern what a call did.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial
from itertools import chain, cycle, islice, product
from typing import Literal

from offscript.detector.calls import Call, values_named
from offscript.detector.conditions import MOST_WORK, Answer, Facts
from offscript.detector.explaining import needs, shown, values_of, why_not_judged
from offscript.detector.expressions import Path, compiled
from offscript.detector.sources import Sources, leaves
from offscript_consumers.conversation import Conversation, lacks_token, without_tokens

# How a rule is broken.
Breach = Literal["too_early", "missing", "doubled", "refused", "failed", "invented_value", "loop"]
# Only declared rules are broken in these ways, or cannot be judged at a call.
DeclaredBreach = Breach | Literal["too_late", "unmet", "not_judged"]
# With its turn, and words that give its values, if it has any. They are made only if somebody reads them.
Found = tuple[DeclaredBreach, int, Callable[[], str] | None]


class Says(str):
    """A spoken step, given by a typical sentence. Any other step is a tool's name, or a glob of names."""

    __slots__ = ()


# Any one of these steps.
AnyOf = tuple[str, ...]
_EMPTY = Conversation("", ())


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
    # The user agreed to the step, with its values.
    confirmed: bool = False
    # One of these steps comes later, if the step succeeded.
    then: AnyOf = ()
    # Arguments that the step shares with the other steps and with `last`, and by which `at_most` counts.
    same: tuple[str, ...] = ()
    # Only in learned rules: the tools whose "no" counts as success, since it can be the good answer.
    any_answer: AnyOf = ()
    # None of these steps has succeeded earlier.
    not_after: AnyOf = ()
    # The number of calls of one tool with the same arguments, whatever their outcome.
    attempts: int | None = None
    # Arguments whose values are in an earlier result, or in the user's words.
    sourced: tuple[str, ...] = ()
    # In CEL: what must hold at each call, and to which calls the rule applies.
    only_if: str | None = None
    when: str | None = None

    @property
    def steps(self) -> AnyOf:
        return (*self.step, *self.after, *self.then, *self.not_after)

    @property
    def fields(self) -> list[Path]:
        """What its conditions read from arguments and results."""
        paths = (path for source in (self.when, self.only_if) if source for path in compiled(source).paths)
        return [path for path in paths if path[0] in ("args", "last") and path[1:] and path[-1]]

    def in_words(self, breach: DeclaredBreach | None = None) -> str:
        """All that the rule demands, or the part that was broken in this way."""
        same = f" with the same {' and '.join(self.same)}" if self.same else ""
        verb = "said" if all(isinstance(step, Says) for step in self.step) else "called"
        succeeded = "" if all(isinstance(step, Says) for step in self.after) else " has succeeded"
        demands: list[tuple[DeclaredBreach, str, object]] = [
            ("too_early", f"comes only after {step_in_words(self.after)}{succeeded}{same}", self.after),
            ("missing", f"is followed by {step_in_words(self.then)}{same}", self.then),
            ("missing", f"is always {verb}", self.required),
            ("doubled", f"is never {verb}", self.at_most == 0),
            ("doubled", f"is {verb} at most {_times(self.at_most)}{same}", self.at_most),
            ("doubled", "is not repeated with the same arguments", self.distinct),
            ("refused", f"is {verb} only once the user has agreed", self.confirmed),
            ("refused", f"is not {verb} after the user said no", self.unless_refused),
            ("failed", "succeeds", self.succeeds),
            ("too_late", f"never comes after {step_in_words(self.not_after)}{same}", self.not_after),
            (
                "loop",
                f"is tried at most {_times(self.attempts)} with the same arguments",
                self.attempts,
            ),
            (
                "invented_value",
                f"takes its {' and '.join(self.sourced)} from a result or the user",
                self.sourced,
            ),
            ("unmet", f"is {verb} only if {self.only_if}{same}", self.only_if),
        ]
        parts = (words for kind, words, holds in demands if holds and breach in (None, kind))
        return f"{step_in_words(self.step)} {', and '.join(parts)}" + f", when {self.when}" * bool(self.when)


class History:
    """One conversation's steps, to be held against many rules. Each rule takes one pass."""

    def __init__(
        self,
        calls: Sequence[Call],
        end: int | None,
        spoken: Mapping[str, Sequence[Call]] | None = None,
        conversation: Conversation = _EMPTY,
    ) -> None:
        """`end` is the number of turns, or None if unfinished. `spoken` has each `Says` that occurs."""
        self.end, self._spoken, self.in_order, self._conversation = end, spoken or {}, calls, conversation
        self.calls: dict[str, list[Call]] = defaultdict(list)
        self._known: dict[tuple[object, ...], list[Call]] = {}
        for call in calls:
            self.calls[call.tool].append(call)

    @cached_property
    def facts(self) -> Facts:
        return Facts(self.in_order, self.calls, self._conversation.metadata)

    @cached_property
    def sources(self) -> Sources:
        return Sources(self._conversation.turns)

    def of(self, steps: AnyOf) -> Sequence[Call]:
        """The calls of these steps, in order, and at most one for each turn."""
        # A `Says` equals a tool's name of the same spelling.
        if (key := (*steps, *map(type, steps))) not in self._known:
            by_turn = {call.turn: call for step in steps for own in self._of(step) for call in own}
            self._known[key] = [by_turn[turn] for turn in sorted(by_turn)]
        return self._known[key]

    def breaches(self, rule: Rule) -> Iterator[tuple[DeclaredBreach, int]]:
        """Each breach, with its turn. Only a missing step depends on later turns."""
        return ((breach, turn) for breach, turn, _ in self.explained(rule))

    def explained(self, rule: Rule, since: int = 0) -> Iterator[Found]:
        """Calls before the turn `since` are passed over, unless the rule counts them."""
        own = self.of(rule.step)
        if since and not (rule.distinct or rule.attempts or rule.at_most):
            own = [call for call in own if call.turn >= since]
        conditions = dict(self._answers(rule.when, rule, own)) if rule.when else {}
        if rule.when:
            own = [call for call in own if conditions[call.turn].may_apply]
        if not own:
            if rule.required and self.end is not None:
                yield "missing", self.end, None
            return
        found = chain(self._in_sequence(rule, own), self._in_number(rule, own), self._in_values(rule, own))
        for breach, turn, words in found:
            if (when := conditions.get(turn)) is None or breach == "not_judged":
                yield breach, turn, words
            elif when.is_true:
                yield breach, turn, partial(_because, words or partial(rule.in_words, breach), when)
            else:
                yield "not_judged", turn, partial(why_not_judged, when)

    def _in_sequence(self, rule: Rule, own: Sequence[Call]) -> Iterator[Found]:
        def counts(call: Call) -> bool:
            return call.is_ok or (call.outcome == "no" and call.tool in rule.any_answer)

        earlier = [call for call in self.of(rule.after) if counts(call)]
        # Of two calls that are made together, neither has seen the other's result.
        returned = [call for call in earlier if not call.is_pending]
        before = {False: _Partners(earlier, rule.same), True: _Partners(returned, rule.same)}
        following = _Partners(self.of(rule.then)[::-1], rule.same)
        closing = _Partners([call for call in self.of(rule.not_after) if call.is_ok], rule.same)
        for call in own:
            if rule.after and not all(e and _precedes(e, call) for e in before[call.is_pending].of(call)):
                yield "too_early", call.turn, partial(_too_early, call, rule)
            is_refused = rule.unless_refused and call.stance == "refuses"
            if is_refused or (rule.confirmed and not call.is_confirmed):
                yield "refused", call.turn, None
            if rule.succeeds and not counts(call):
                yield "failed", call.turn, None
            is_owed = rule.then and call.is_ok and self.end is not None
            if is_owed and not all(last and _precedes(call, last) for last in following.of(call)):
                yield "missing", call.turn, None
            for other in closing.of(call) if rule.not_after else ():
                if other and _precedes(other, call):
                    words = f"came after {other.tool} had succeeded at turn {other.turn}"
                    yield _for_same("too_late", call, rule.same, words)

    def _in_number(self, rule: Rule, own: Sequence[Call]) -> Iterator[Found]:
        succeeded, done, tried = Counter[object](), set[str | None](), Counter[object]()
        for call in own if rule.distinct or rule.attempts or rule.at_most is not None else ():
            keys = _keys(call, [name for name in rule.same if call.values_of(name)])
            if rule.at_most is not None and (most := max(succeeded[key] for key in keys)) >= rule.at_most:
                words = f"had succeeded {_times(most)} already"
                is_for_each = rule.same and rule.at_most
                yield (
                    _for_same("doubled", call, rule.same, words)
                    if is_for_each
                    else ("doubled", call.turn, None)
                )
            elif rule.distinct and call.identity is not None and call.identity in done:
                yield "doubled", call.turn, None
            if call.is_ok:
                succeeded.update(set(keys))
                done.add(call.identity if rule.distinct else None)
            if rule.attempts:
                tried[key := (call.tool, call.identity)] += 1
                if tried[key] > rule.attempts:
                    yield _too_often(call, tried[key])

    def _in_values(self, rule: Rule, own: Sequence[Call]) -> Iterator[Found]:
        tools = {call.turn: call.tool for call in own}
        for turn, answer in self._answers(rule.only_if, rule, own) if rule.only_if else ():
            if answer.doubt:
                yield "not_judged", turn, partial(why_not_judged, answer)
            elif not answer.is_true:
                yield "unmet", turn, partial(_needing, tools[turn], answer)
        for call, name in product(own, rule.sourced):
            if call.arguments is None:
                yield "not_judged", call.turn, lambda: "the log lacks the call's arguments"
            for value in leaves(values_named(call.known_arguments, name)):
                if not (is_there := self.sources.has(value, call.turn)):
                    words = partial(_unsourced, call.tool, name, value, is_sure=is_there is False)
                    yield "not_judged" if is_there is None else "invented_value", call.turn, words

    def _answers(self, source: str, rule: Rule, own: Sequence[Call]) -> Iterator[tuple[int, Answer]]:
        allowed = float(MOST_WORK)
        for call in own:
            yield call.turn, (answer := Answer(source, self.facts, call, rule.same, allowed))
            allowed -= answer.work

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


def _times(count: int | None) -> str:
    return "once" if count == 1 else f"{count} times"


def _for_same(breach: DeclaredBreach, call: Call, same: Sequence[str], words: str) -> Found:
    """A value that the log itself has masked may be another."""
    if any(lacks_token(value) for name in same for value in call.values_of(name)):
        return "not_judged", call.turn, lambda: "it compares a value that the log has masked"

    return breach, call.turn, partial(_with_values, call, same, words)


def _with_values(call: Call, same: Sequence[str], words: str) -> str:
    values = [f"{n} {shown(value)}" for n in same for value in values_named(call.known_arguments, n)[:3]]
    return f"{step_in_words((call.tool,))} {words}" + f" for {' and '.join(values)}" * bool(values)


def _too_early(call: Call, rule: Rule) -> str:
    done = "was said" if all(isinstance(step, Says) for step in rule.after) else "had succeeded"
    return _with_values(call, rule.same, f"came before {step_in_words(rule.after)} {done}")


def _too_often(call: Call, count: int) -> Found:
    if call.identity is None:
        return "not_judged", call.turn, lambda: "the log lacks the call's arguments, or has masked them"
    return (
        "loop",
        call.turn,
        lambda: f"{call.tool} was tried {count} times with {shown(call.known_arguments)}",
    )


def _unsourced(tool: str, name: str, value: str, *, is_sure: bool) -> str:
    given = "is in no earlier result, nor did the user say it"
    return f"{tool}'s {name} {shown(value)} {given if is_sure else 'may be in a part that is masked or cut'}"


def _needing(tool: str, answer: Answer) -> str:
    return f"{tool} needs {needs(answer)}"


def _because(breach: Callable[[], str], when: Answer) -> str:
    return ", when ".join(filter(None, [breach(), values_of(when)]))


def _precedes(first: Call, second: Call) -> bool:
    """Two spoken steps may share a turn."""
    return first is not second and first.turn <= second.turn
