"""Whether a condition holds at a call, given what the agent had read by then.

Conditions see masked values alone, so that a file, the guard and the service give one answer. What is masked,
cut or not logged is *hidden*. It reaches CEL as a duration, which equals its like and allows nothing else.
"""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from heapq import merge
from operator import attrgetter
from typing import Any

from offscript.detector.calls import CUT, NOT_LOGGED, Call
from offscript.detector.expressions import (
    CALL_FIELDS,
    EXACT_DIGITS,
    Expression,
    Node,
    Path,
    Wanted,
    compiled,
    split,
    written,
)
from offscript_consumers.conversation import PLACEHOLDER, Metadata, lacks_token, without_tokens
from offscript_consumers.formats.details import REST
from offscript_consumers.masking import mask, mask_metadata

# What one rule may spend on one conversation, in turns of a loop, and what handing over one value costs.
MOST_WORK, VALUE_WORK, CHARACTERS_PER_WORK = 1_000_000, 10, 100
TOO_COSTLY = "it takes too long on values of this size"
MOST_DEPTH = 32
# Each masked value is tried as each literal, so only this many are.
MOST_GUESSED = 8
_PERSONAL = re.compile(r"@|\d{3}|\\d")
_TURN = attrgetter("turn")
_ATTRIBUTES = dict(zip(CALL_FIELDS, ("tool", "known_arguments", "known_result", "is_ok"), strict=True))


class Facts:
    """What conditions can read in one conversation."""

    def __init__(self, calls: Sequence[Call], by_tool: Mapping[str, list[Call]], metadata: Metadata) -> None:
        self._calls, self.by_tool, self._metadata = calls, by_tool, metadata
        self._indexes: dict[tuple[str, str], dict[str | None, list[Call]]] = {}
        self.has_results = any(call.result is not None for call in calls)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """Logs' nested metadata has dotted keys, which a condition may write either way."""
        found: dict[str, Any] = dict(mask_metadata(self._metadata))
        for key, value in list(found.items()):
            *parents, name = key.split(".")
            level = found
            for parent in parents:
                level = level.setdefault(parent, {}) if isinstance(level.get(parent, {}), dict) else {}
            level.setdefault(name, value)
        return found

    def before(self, call: Call) -> list[Call]:
        return list(_seen_by(call, self._calls))[::-1]

    def latest(self, tool: str, call: Call, same: Sequence[str]) -> Call | None:
        """The tool's latest call before this one, but for those that have another value of an argument."""
        own = {name: values for name in same if (values := call.values_of(name))}
        own = {name: values for name, values in own.items() if not any(map(lacks_token, values))}
        # The rarest value is searched, since many calls may share another, such as the customer's id.
        choices = ([self._index(tool, name)[v] for v in (None, *own.get(name, ()))] for name in own or [""])
        rarest = min(choices, key=lambda lists: sum(map(len, lists)))
        alike = merge(*(_seen_by(call, calls) for calls in rarest), key=_TURN, reverse=True)
        return next((o for o in alike if all({None, *own[n]} & _values(o, n) for n in own)), None)

    def _index(self, tool: str, name: str) -> dict[str | None, list[Call]]:
        if (index := self._indexes.get((tool, name))) is None:
            index = self._indexes[tool, name] = defaultdict(list)
            for call in self.by_tool.get(tool, ()):
                for value in _values(call, name):
                    index[value].append(call)
        return index


def _values(call: Call, name: str) -> set[str | None]:
    """None stands for a value that the call lacks, or that cannot be compared."""
    values = call.values_of(name) if name else ()
    return {None if lacks_token(value) else value for value in values} or {None}


def _seen_by(call: Call, calls: Sequence[Call]) -> Iterator[Call]:
    """Latest first. Of two calls that are made together, neither has seen the other's result."""
    earlier = (calls[n] for n in reversed(range(bisect_left(calls, call.turn, key=_TURN))))
    return (other for other in earlier if not (other.is_pending and call.is_pending))


class Answer:
    """One expression at one call. `doubt` says why it cannot be judged, and then `value` means nothing."""

    def __init__(self, source: str, facts: Facts, call: Call, same: Sequence[str], allowed: float) -> None:
        self.facts, self.call, self.same, self._allowed = facts, call, same, allowed
        self.expression = expression = compiled(source)
        self.hidden: dict[str, Any] = {}
        self.value: Any = None
        self.doubt: str | None = TOO_COSTLY
        self.work = 0.0
        if allowed <= 0:
            return
        self.raw, self._is_blind = self._read(expression), False
        scope = self._scope(True)
        self._loops = _work_in_loops(expression, scope)
        if self.work + self._loops <= allowed:
            self.work += self._loops
            self.value = expression.evaluate(lambda decimals: scope if decimals else self._scope(False))
            self.doubt = self._doubt() if self.hidden else None

    @property
    def is_true(self) -> bool:
        return self.value is True and not self.doubt

    @property
    def may_apply(self) -> bool:
        """As a rule's `when`. A call that leaves out an argument is not one that the rule is about."""
        if self.doubt or not isinstance(self.value, KeyError):
            return bool(self.doubt) or self.value is not False
        return not any(p[0] == "args" and p[-1] == self.value.args[0] for p in self.expression.paths)

    def _read(self, expression: Expression) -> dict[str, Any]:
        """Parsing and masking are slow, so only the results that it names are read."""
        facts, call, raw = self.facts, self.call, dict[str, Any]()
        for root, wanted in expression.wanted.keys.items():
            if root == "last":
                latest = {t: facts.latest(t, call, self.same) for t in wanted.only or facts.by_tool}
                raw[root] = {tool: other.known_result for tool, other in latest.items() if other}
            elif root == "calls":
                names = [n for n in wanted.items.only or CALL_FIELDS if n]
                raw[root] = [{n: getattr(c, _ATTRIBUTES[n]) for n in names} for c in facts.before(call)]
            else:
                raw[root] = call.known_arguments if root == "args" else facts.metadata
        return raw

    def _scope(self, decimals: bool) -> dict[str, Any]:
        wanted = self.expression.wanted.keys
        return {root: self._view(value, wanted[root], decimals, root) for root, value in self.raw.items()}

    def _view(self, value: Any, wanted: Wanted, decimals: bool, root: str, depth: int = 0) -> Any:
        """As much of the value as is wanted."""
        self.work += VALUE_WORK
        if isinstance(value, str):
            self.work += len(value) // CHARACTERS_PER_WORK
            return self._hide(value, root) if "[" in value and self._is_hidden(value) else value
        if not isinstance(value, (dict, list)):
            return (
                float(value) if decimals and type(value) is int and abs(value) < 10**EXACT_DIGITS else value
            )
        if depth > MOST_DEPTH:
            return self._hide("[cut]", root)
        if isinstance(value, list):
            # A macro may find its answer before the cut, and fails at the cut if it reads the items' fields.
            if value and isinstance(value[-1], str) and CUT.fullmatch(value[-1]) and () in wanted.items.paths:
                return self._hide(value[-1], root)
            return [self._view(item, wanted.items, decimals, root, depth + 1) for item in value]
        if REST in value and not (wanted.only and value.keys() >= wanted.only.keys()):
            return self._hide(str(value[REST]), root)
        keys = wanted.only or {key: wanted.keys.get(key, wanted.items) for key in value}
        return {
            k: self._view(value[k], own, decimals, root, depth + 1) for k, own in keys.items() if k in value
        }

    def _is_hidden(self, text: str) -> bool:
        if text == NOT_LOGGED or PLACEHOLDER.fullmatch(text) or CUT.search(text[-40:]):
            return True
        # A longer text can be searched, but not for what masking takes out of it.
        is_sought = any(_PERSONAL.search(one) for one in self.expression.literals if isinstance(one, str))
        return is_sought and bool(PLACEHOLDER.search(text))

    def _hide(self, text: str, root: str) -> Any:
        # Many an earlier call has no result, and a condition that goes through them all may not need it.
        is_unknown = text == NOT_LOGGED or lacks_token(text)
        self._is_blind |= is_unknown and (root != "calls" or not self.facts.has_results)
        return self.hidden.setdefault(text, timedelta(microseconds=len(self.hidden) + 1))

    def _doubt(self) -> str | None:
        sign, parts = self.operands() if isinstance(self.value, Exception) else ("", [])
        if parts:
            self.work += sum(part.work for part in parts)
            # An operand that fails for another cause, such as a tool that was not called, decides an `&&`.
            is_decided = sign == "&&" and any(not (part.doubt or part.is_true) for part in parts)
            return None if is_decided else next((part.doubt for part in parts if part.doubt), None)
        has_failed = isinstance(self.value, Exception) and not isinstance(self.value, KeyError)
        masked = [found[0] for text in self.hidden if (found := PLACEHOLDER.search(text))]
        is_open = self._is_blind or has_failed or "string(" in self.expression.source
        if not (is_open or any(map(self._could_match, [*self.hidden][:MOST_GUESSED]))):
            return None
        if NOT_LOGGED in self.hidden and (self._is_blind or len(self.hidden) == 1):
            return "the log lacks the arguments or the result that it reads"
        if any(CUT.search(text) for text in self.hidden):
            return "it needs a part of a long value that was cut"
        return f"it looks inside a masked value, {without_tokens(masked[0] if masked else '[cut]')}"

    def _could_match(self, hidden: str) -> bool:
        """Whether the answer would change if the masked value were a text or a number of the expression."""
        expression, stand_in = self.expression, self.hidden[hidden]
        for guess in expression.literals if PLACEHOLDER.search(hidden) else ():
            if hidden.startswith("[secret]") or mask(str(guess)) != str(guess):
                self.hidden[hidden], self.work = guess, self.work + self._loops
                value, self.hidden[hidden] = expression.evaluate(self._scope), stand_in
                if self.work > self._allowed or (isinstance(value, bool) and value is not self.value):
                    return True
        return False

    def operands(self) -> tuple[str, list["Answer"]]:
        """Those of the outermost `||` or `&&`, with that sign. Brackets count as an `&&` of one."""
        nodes = self.expression.nodes
        if len(nodes) == 1 and isinstance(nodes[0], list) and nodes[0][0] == "(":
            return "&&", [self.part(nodes[0][1:])]
        sign = next((sign for sign in ("?", "||", "&&") if sign in nodes), "?")
        return ("", []) if sign == "?" else (sign, [self.part(part) for part in split(nodes, sign)])

    def part(self, nodes: Sequence[Node]) -> "Answer":
        return Answer(written(nodes), self.facts, self.call, self.same, self._allowed)


def dotted(path: Path) -> str:
    return "".join("[]" if key is None else f".{key}" for key in path)[1:]


def has_field(path: Path, call: Call) -> bool:
    """Whether the call has this field of `args`, or its result this field of `last`."""
    value, keys = (call.known_arguments, path[1:]) if path[0] == "args" else (call.known_result, path[2:])
    return bool(values_at(value, keys))


def values_at(value: Any, path: Path) -> list[Any]:
    found = [value]
    for key in path:
        if key is None:
            found = _items(found)
        else:
            found = [one[key] for one in found if isinstance(one, dict) and key in one]
    return found


def _items(values: list[Any]) -> list[Any]:
    found: list[Any] = []
    for value in values:
        found += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return found


def _work_in_loops(expression: Expression, scope: dict[str, Any]) -> float:
    """An upper bound. The library copies a value each time that a loop names it."""

    def length(path: Path) -> int:
        lengths = [len(value) for value in values_at(scope, path) if isinstance(value, (dict, list))]
        return max(lengths, default=1) if path else max(_size([scope]), expression.listed)

    if not (looped := expression.looped):
        return 0
    lengths = {path: length(path) for path in {path for loops, _ in looped for path in loops}}
    sizes = {path: _size(values_at(scope, path)) for path in {path for _, path in looped if path}}
    work = sum(math.prod(map(lengths.__getitem__, loops)) * sizes.get(path, 1) for loops, path in looped)
    return work * expression.growth


def _size(values: list[Any]) -> int:
    size = 0
    while values:
        size += len(values) + sum([len(v) // CHARACTERS_PER_WORK for v in values if isinstance(v, str)])
        values = _items(values)
    return size
