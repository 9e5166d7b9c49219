"""Words for a condition that did not hold: what was needed, and which values were there."""

import json
import math
import re
from collections.abc import Container, Mapping
from datetime import datetime, timedelta
from typing import Any

from offscript.detector.conditions import Answer, dotted, values_at
from offscript.detector.expressions import Path, nearest, split, written
from offscript_consumers.conversation import without_tokens

LONGEST_SHOWN = 80
_RELATIONS = {"==": "to be", "!=": "not to be", "in": "to be in", "<": "to be below", ">": "to be above"}
_RELATIONS |= {"<=": "to be at most", ">=": "to be at least"}
_IN_TIME = {"<": "before", ">": "after", "<=": "no later than", ">=": "no earlier than"}


def needs(answer: Answer) -> str:
    """Only for an answer that is not true. Of an `&&`, it gives the operand that failed."""
    nodes, (sign, parts) = answer.expression.nodes, answer.operands()
    if sign == "||":
        return "; or ".join(map(needs, parts))
    if parts:
        return needs(min(parts, key=lambda part: (part.is_true, part.value is not False)))
    signs = [node for node in nodes if isinstance(node, str) and node in (*_RELATIONS, "?")]
    if len(signs) == 1 and signs[0] in _RELATIONS:
        return _comparison(signs[0], *map(answer.part, split(nodes, signs[0])))
    if len(nodes) == 2 and nodes[0] == "has":
        inner = answer.part(nodes[1][1:])
        return f"{_subject(inner)} to exist, and {_problem(inner)}"
    if answer.value is False and nodes[-2:-1] == [".all"] and not signs:
        variable, body = nodes[-1][1], written(nodes[-1][3:])
        failing = answer.part([*nodes[:-2], f".filter({variable}, !({body}))"])
        if isinstance(failing.value, list) and failing.value:
            items = (shown(item, failing.hidden, first=re.findall(r"\w+", body)) for item in failing.value)
            return f"{_subject(answer)} to hold, and it did not for {min(items)}"
    return f"{_subject(answer)} to hold, and {_problem(answer) or values_of(answer) or 'it did not'}"


def why_not_judged(answer: Answer) -> str:
    return answer.doubt or f"whether it applies is not known: {_problem(answer) or 'that is no condition'}"


def values_of(answer: Answer) -> str:
    """Those that the expression names one by one."""
    paths = (path for path in answer.expression.paths if None not in path)
    found = ((path, value) for path in paths for value in values_at(answer.raw, path))
    return " and ".join(f"{_name(path)} was {shown(value)}" for path, value in found)


def shown(value: Any, hidden: Mapping[str, Any] = {}, first: Container[str] = ()) -> str:
    """`hidden` has what stands in for each masked text. The keys in `first` lead, and so are not cut."""

    def in_order(part: Any) -> Any:
        """CEL returns keys in an order that differs from run to run."""
        if isinstance(part, dict):
            return {k: in_order(part[k]) for k in sorted(part, key=lambda k: (k not in first, str(k)))}
        return list(map(in_order, part)) if isinstance(part, list) else part

    def as_text(other: datetime | timedelta) -> str:
        texts = (text for text, stand_in in hidden.items() if stand_in == other)
        return next(texts, str(other).removesuffix("+00:00").removesuffix(" 00:00:00"))

    rounded = round(value, 9) if isinstance(value, float) else in_order(value)
    text = json.dumps(rounded, ensure_ascii=False, default=as_text)
    text = without_tokens(re.sub(r'("(?:\\.|[^"\\])*")|\.0\b', r"\1", text))
    return text if len(text) <= LONGEST_SHOWN else f"{text[:LONGEST_SHOWN]}…"


def _comparison(sign: str, left: Answer, right: Answer) -> str:
    is_in_time = isinstance(left.value, datetime) and sign in _IN_TIME
    relation, wanted = f"to be {_IN_TIME[sign]}" if is_in_time else _RELATIONS[sign], _subject(right)
    if right.expression.paths and not _problem(right):
        wanted += f" ({shown(right.value, right.hidden)})"
    found = _problem(left) or _problem(right) or f"it was {shown(left.value, left.hidden)}"
    return f"{_subject(left)} {relation} {wanted}, and {found}"


def _problem(answer: Answer) -> str | None:
    """Why the expression has no value."""
    is_nan = isinstance(answer.value, float) and math.isnan(answer.value)
    if not (is_nan or isinstance(answer.value, Exception)):
        return None
    starts = (path[:depth] for path in answer.expression.paths for depth in range(1, len(path) + 1))
    lack = next(filter(None, (_lack(answer, path) for path in starts)), None)
    return lack or " and ".join(filter(None, [values_of(answer), "that cannot be worked out"]))


def _lack(answer: Answer, path: Path) -> str | None:
    """Why the path's last key leads nowhere, if it does not."""
    above, key = path[:-1], path[-1]
    parents = values_at(answer.raw, above)
    if key == "" or not parents or values_at(parents, (None, key)):
        return None
    if above == ("last",) and key is not None:
        same = f" with this {' and '.join(answer.same)}" if answer.facts.latest(key, answer.call, ()) else ""
        return f"{key} had not been called{same}"
    if not isinstance(parents[0], dict | list):
        return f"{_name(above)} was {shown(parents[0])}"
    if key is None:
        return None
    close = nearest(key, list(parents[0]) if isinstance(parents[0], dict) else [])
    return f"there was no {key} in {_name(above)}" + f", but {close}" * bool(close)


def _subject(answer: Answer) -> str:
    return _in_words(answer.expression.source)


def _name(path: Path) -> str:
    return "the arguments" if path == ("args",) else _in_words(dotted(path))


def _in_words(source: str) -> str:
    """`last.get_order.status` is "get_order's status"."""
    source = re.sub(r"(?<![\w.])last\.(\w+)\.(?=\w+\b(?!\())", r"\1's ", source)
    return re.sub(r"(?<![\w.])args\.", "", re.sub(r"(?<![\w.])last\.(\w+)", r"\1's result", source))
