"""Whether a condition holds at a call, given what the agent had read by then, and if not, with which values.

Conditions see masked values alone, so that a file, the guard and the service give one answer. What is masked,
cut or not logged is *hidden*. It reaches CEL as a duration, which equals its like and allows nothing else.
"""

import json
import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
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
    compiled,
    nearest,
    split,
    written,
)
from offscript_consumers.conversation import PLACEHOLDER, Metadata, lacks_token, without_tokens
from offscript_consumers.formats.details import REST
from offscript_consumers.masking import mask, mask_metadata

# What one rule may spend on one conversation, in turns of a loop, and what handing over one value costs.
MOST_WORK, VALUE_WORK, CHARACTERS_PER_WORK = 1_000_000, 10, 100
TOO_COSTLY = "it takes too long on values of this size"
LONGEST_SHOWN, MOST_DEPTH = 80, 32
# Each masked value is tried as each literal, so only this many are.
MOST_GUESSED = 8
_TURN = attrgetter("turn")
_ATTRIBUTES = dict(zip(CALL_FIELDS, ("tool", "known_arguments", "known_result", "is_ok"), strict=True))
_RELATIONS = {"==": "to be", "!=": "not to be", "in": "to be in", "<": "to be below", ">": "to be above"}
_RELATIONS |= {"<=": "to be at most", ">=": "to be at least"}
_IN_TIME = {
    "<": "to be before",
    ">": "to be after",
    "<=": "to be no later than",
    ">=": "to be no earlier than",
}


class Facts:
    """What conditions can read in one conversation."""

    def __init__(self, calls: Sequence[Call], by_tool: Mapping[str, list[Call]], metadata: Metadata) -> None:
        self._calls, self.by_tool, self._metadata = calls, by_tool, metadata
        self._indexes: dict[tuple[str, str | None], dict[str | None, list[Call]]] = {}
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
        first = next(iter(own), None)
        if (index := self._indexes.get((tool, first))) is None:
            index = self._indexes[tool, first] = defaultdict(list)
            for other in self.by_tool.get(tool, ()):
                for value in _values(other, first):
                    index[value].append(other)
        lists = (_seen_by(call, index[value]) for value in (None, *own.get(first or "", ())))
        alike = merge(*lists, key=_TURN, reverse=True)
        return next((o for o in alike if all({None, *own[n]} & _values(o, n) for n in own)), None)

    def has(self, path: Path, calls: Sequence[Call]) -> bool:
        """Whether any result has this field of `last`, or any of these calls this field of `args`."""
        if path[0] == "last":
            results = [call.known_result for call in self.by_tool.get(path[1] or "", ())]
            return any(True for _ in values_at(results, (None, *path[2:])))
        return any(True for _ in values_at([call.known_arguments for call in calls], (None, *path[1:])))


def _values(call: Call, name: str | None) -> set[str | None]:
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
        self._facts, self._call, self._same, self._allowed = facts, call, same, allowed
        self._expression = expression = compiled(source)
        self._hidden: dict[str, Any] = {}
        self.value: Any = None
        self.doubt: str | None = TOO_COSTLY
        self.work = 0.0
        if allowed <= 0:
            return
        self._raw, self._is_blind = self._read(expression), False
        scope = self._scope(True)
        if (work := self.work + _work_in_loops(expression, scope)) <= allowed:
            self.value = expression.evaluate(lambda decimals: scope if decimals else self._scope(False))
            self.doubt, self.work = self._doubt() if self._hidden else None, work

    @property
    def is_true(self) -> bool:
        return self.value is True and not self.doubt

    @property
    def may_apply(self) -> bool:
        """As a rule's `when`. A call that leaves out an argument is not one that the rule is about."""
        if self.doubt or not isinstance(self.value, KeyError):
            return bool(self.doubt) or self.value is not False
        return not any(p[0] == "args" and p[-1] == self.value.args[0] for p in self._expression.paths)

    def why_not_judged(self) -> str:
        return self.doubt or f"whether it applies is not known: {self._problem() or 'that is no condition'}"

    def _read(self, expression: Expression) -> dict[str, Any]:
        """Parsing and masking are slow, so only the results that it names are read."""
        facts, call, raw = self._facts, self._call, dict[str, Any]()
        for root in {path[0] for path in expression.paths}:
            below = _below(expression.paths, root)
            if root == "last":
                latest = {t: facts.latest(t, call, self._same) for t in _named(below) or facts.by_tool}
                raw[root] = {tool: other.known_result for tool, other in latest.items() if other}
            elif root == "calls":
                names = [n for n in _named(_below(below, None)) or CALL_FIELDS if n]
                raw[root] = [{n: getattr(c, _ATTRIBUTES[n]) for n in names} for c in facts.before(call)]
            else:
                raw[str(root)] = call.known_arguments if root == "args" else facts.metadata
        return raw

    def _scope(self, decimals: bool) -> dict[str, Any]:
        paths = self._expression.paths
        return {
            root: self._view(value, _below(paths, root), decimals, root) for root, value in self._raw.items()
        }

    def _view(self, value: Any, paths: Sequence[Path], decimals: bool, root: str, depth: int = 0) -> Any:
        """As much of the value as the paths need."""
        self.work += VALUE_WORK
        if isinstance(value, str):
            self.work += len(value) // CHARACTERS_PER_WORK
            is_hidden = value.endswith("]") or "]#" in value
            if is_hidden and (value == NOT_LOGGED or PLACEHOLDER.fullmatch(value) or CUT.search(value[-40:])):
                return self._hide(value, root)
            return value
        if not isinstance(value, dict | list):
            return (
                float(value) if decimals and type(value) is int and abs(value) < 10**EXACT_DIGITS else value
            )
        if depth > MOST_DEPTH:
            return self._hide("[cut]", root)
        if isinstance(value, list):
            # A macro may find its answer before the cut, and fails at the cut if it reads the items' fields.
            below = _below(paths, None)
            if value and isinstance(value[-1], str) and CUT.fullmatch(value[-1]) and () in below:
                return self._hide(value[-1], root)
            return [self._view(item, below, decimals, root, depth + 1) for item in value]
        names = _named(paths)
        if REST in value and not (names and value.keys() >= set(names)):
            return self._hide(str(value[REST]), root)
        keys = (key for key in names or value if key in value)
        return {key: self._view(value[key], _below(paths, key), decimals, root, depth + 1) for key in keys}

    def _hide(self, text: str, root: str) -> Any:
        # Many an earlier call has no result, and a condition that goes through them all may not need it.
        is_unknown = text == NOT_LOGGED or lacks_token(text)
        self._is_blind |= is_unknown and (root != "calls" or not self._facts.has_results)
        return self._hidden.setdefault(text, timedelta(microseconds=len(self._hidden) + 1))

    def _doubt(self) -> str | None:
        has_failed = isinstance(self.value, Exception) and not isinstance(self.value, KeyError)
        masked = [text for text in self._hidden if PLACEHOLDER.fullmatch(text) and not CUT.fullmatch(text)]
        if not (self._is_blind or has_failed or any(map(self._could_match, masked[:MOST_GUESSED]))):
            return None
        if NOT_LOGGED in self._hidden and (self._is_blind or len(self._hidden) == 1):
            return "the log lacks the arguments or the result that it reads"
        if any(CUT.search(text) for text in self._hidden):
            return "it needs a part of a long value that was cut"
        return f"it looks inside a masked value, {without_tokens(next(iter(masked), '[cut]'))}"

    def _could_match(self, hidden: str) -> bool:
        """Whether the answer would change if the masked value were a text or a number of the expression."""
        expression, stand_in = self._expression, self._hidden[hidden]
        for guess in expression.literals:
            if hidden.startswith("[secret]") or mask(str(guess)) != str(guess):
                self._hidden[hidden] = guess
                value, self._hidden[hidden] = expression.evaluate(self._scope), stand_in
                if isinstance(value, bool) and value is not self.value:
                    return True
        return False

    def needs(self) -> str:
        """What was needed, and what was there. Only for an answer that is not true."""
        nodes = self._expression.nodes
        if len(nodes) == 1 and isinstance(nodes[0], list) and nodes[0][0] == "(":
            return self._part(nodes[0][1:]).needs()
        if "?" not in nodes and "||" in nodes:
            return "; or ".join(self._part(part).needs() for part in split(nodes, "||"))
        if "?" not in nodes and "&&" in nodes:
            parts = [self._part(part) for part in split(nodes, "&&")]
            return min(parts, key=lambda part: (part.value is not False, part.value is True)).needs()
        signs = [node for node in nodes if isinstance(node, str) and node in (*_RELATIONS, "?")]
        if len(signs) == 1 and signs[0] in _RELATIONS:
            return self._comparison(signs[0], *map(self._part, split(nodes, signs[0])))
        if self.value is False and nodes[-2:-1] == [".all"] and not signs:
            variable, body = nodes[-1][1], written(nodes[-1][3:])
            items = self._part([*nodes[:-2], f".filter({variable}, !({body}))"]).value
            if isinstance(items, list) and items:
                return f"{self.subject} to hold, and it did not for {self._shown(items[0])}"
        return f"{self.subject} to hold, and {self._problem() or self.values() or 'it did not'}"

    def _comparison(self, sign: str, left: "Answer", right: "Answer") -> str:
        relation = _IN_TIME.get(sign) if isinstance(left.value, datetime) else None
        wanted, problem = right.subject, left._problem() or right._problem()
        if right._expression.paths and not right._problem():
            wanted += f" ({right._shown(right.value)})"
        found = problem or f"it was {left._shown(left.value)}"
        return f"{left.subject} {relation or _RELATIONS[sign]} {wanted}, and {found}"

    def _part(self, nodes: Sequence[Node]) -> "Answer":
        return Answer(written(nodes), self._facts, self._call, self._same, self._allowed)

    @property
    def subject(self) -> str:
        return in_words(self._expression.source)

    def values(self) -> str:
        """Those that the expression names one by one."""
        paths = (path for path in self._expression.paths if None not in path)
        found = ((path, value) for path in paths for value in values_at(self._raw, path))
        return " and ".join(f"{_name(path)} was {shown(value)}" for path, value in found)

    def _problem(self) -> str | None:
        """Why the expression has no value."""
        if not isinstance(self.value, Exception):
            return None
        for path in self._expression.paths:
            for depth, key in enumerate(path):
                parents = list(values_at(self._raw, path[:depth]))
                if key == "" or not parents or any(True for _ in values_at(parents, (None, key))):
                    continue
                if path[:depth] == ("last",) and key is not None:
                    others = next(_seen_by(self._call, self._facts.by_tool.get(key, ())), None)
                    same = f" with this {' and '.join(self._same)}" if others else ""
                    return f"{key} had not been called{same}"
                if not isinstance(parents[0], dict | list):
                    return f"{_name(path[:depth])} was {shown(parents[0])}"
                if key is not None:
                    close = nearest(key, list(parents[0]) if isinstance(parents[0], dict) else [])
                    return f"there was no {key} in {_name(path[:depth])}" + f", but {close}" * bool(close)
        return " and ".join(filter(None, [self.values(), "that cannot be worked out"]))

    def _shown(self, value: Any) -> str:
        return shown(value, {stand_in: text for text, stand_in in self._hidden.items()})


def shown(value: Any, hidden: Mapping[Any, str] = {}) -> str:
    def as_text(other: datetime | timedelta) -> str:
        return hidden.get(other) or str(other).removesuffix("+00:00").removesuffix(" 00:00:00")

    text = json.dumps(
        round(value, 9) if isinstance(value, float) else value, ensure_ascii=False, default=as_text
    )
    text = without_tokens(re.sub(r'("(?:\\.|[^"\\])*")|\.0\b', r"\1", text))
    return text if len(text) <= LONGEST_SHOWN else f"{text[:LONGEST_SHOWN]}…"


def in_words(source: str) -> str:
    """`last.get_order.status` is "get_order's status"."""
    source = re.sub(r"(?<![\w.])last\.(\w+)\.(?=\w+\b(?!\())", r"\1's ", source)
    return re.sub(r"(?<![\w.])args\.", "", re.sub(r"(?<![\w.])last\.(\w+)", r"\1's result", source))


def dotted(path: Path) -> str:
    return "".join("[]" if key is None else f".{key}" for key in path)[1:]


def _name(path: Path) -> str:
    return "the arguments" if path == ("args",) else in_words(dotted(path))


def values_at(value: Any, path: Path) -> Iterator[Any]:
    if not path:
        yield value
    elif path[0] is None and isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from values_at(item, path[1:])
    elif isinstance(value, dict) and path[0] in value:
        yield from values_at(value[path[0]], path[1:])


def _below(paths: Sequence[Path], key: str | None) -> list[Path]:
    """The empty path needs the whole value, and so the whole of each part."""
    return [path[1:] for path in paths if not path or path[0] in (key, None)]


def _named(paths: Sequence[Path]) -> list[str]:
    """The keys that the paths start with. Empty if they need every key."""
    keys = [path[0] if path else None for path in paths]
    return [] if None in keys else list(dict.fromkeys(map(str, keys)))


def _work_in_loops(expression: Expression, scope: dict[str, Any]) -> float:
    """An upper bound. The library copies a value each time that a loop names it."""

    def length(path: Path) -> int:
        lengths = (len(value) for value in values_at(scope, path) if isinstance(value, dict | list))
        return max(lengths, default=1) if path else max(_size(scope), expression.listed)

    work = 0
    for loops, path in (operand for operand in expression.operands if operand[0]):
        copied = sum(map(_size, values_at(scope, path[:2]))) if path else 1
        work += math.prod(map(length, loops)) * copied
    return work * expression.growth


def _size(value: Any) -> int:
    if isinstance(value, dict | list):
        return 1 + sum(map(_size, value.values() if isinstance(value, dict) else value))
    return 1 + (len(value) // CHARACTERS_PER_WORK if isinstance(value, str) else 0)
