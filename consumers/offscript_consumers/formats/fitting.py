"""Cut a tool call's arguments and result to size.

JSON stays JSON and keeps its small fields, since those hold the ids and the outcome. What is cut ends with a
hash of the whole, so that two values that begin alike still differ.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any

from offscript_consumers import limits
from offscript_consumers.formats.fields import storable
from offscript_consumers.formats.reprs import parsed_result
from offscript_consumers.masking import cut

# The key under which an object that was cut has its hash.
REST = "…"
LONGEST_CACHED = 100_000
compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode
_MARK_CHARACTERS = len(compact({REST: f"[sha:{'0' * 24}]"}))
_WHOLE_DECIMAL = re.compile(r"\.0(?=[,\]}])")


def fitted(value: object, characters: int) -> Any:
    whole = _Budget(characters, shortens=False)
    copy = whole.fitted(value)
    return copy if whole.left >= 0 else _Budget(characters, shortens=True).fitted(value)


# Call logs repeat each result in every later request.
@lru_cache(256)
def shortened_result(result: str) -> str:
    if isinstance(value := parsed_result(result), dict | list):
        return compact(fitted(value, limits.RESULT_CHARACTERS))
    return cut(result, limits.RESULT_CHARACTERS)


class _Budget:
    """Copies a value until its JSON would be too long, so a huge value costs little."""

    def __init__(self, characters: int, *, shortens: bool) -> None:
        self.left, self._shortens = characters, shortens

    def fitted(self, value: object, depth: int = 0) -> Any:
        if not isinstance(value, Mapping | list | tuple):
            return self._scalar(value)
        if depth == limits.ARGUMENTS_NESTING:
            return self._scalar(_mark(value))
        reserved = _MARK_CHARACTERS * self._shortens
        self.left -= 3 + reserved
        copy = self._entries(value, depth + 1)
        if self.left >= 0:
            self.left += reserved
        elif self._shortens and copy:
            return {**copy, REST: _mark(value)} if isinstance(copy, dict) else [*copy, _mark(value)]
        elif self._shortens and not depth:
            return _mark(value)
        return copy

    def _entries(self, value: Mapping[Any, Any] | Sequence[Any], depth: int) -> Any:
        is_object, kept = isinstance(value, Mapping), {}
        keys: Iterable[Any] = value if is_object else range(len(value))
        if is_object and self._shortens:
            # Equal values must lose the same parts, whatever the order of their keys.
            keys = sorted(keys, key=lambda key: (len(_written(value[key])), str(key)))
        for key in takewhile(lambda _: self.left >= 0, keys):
            name, item = self._scalar(str(key)) if is_object else key, self.fitted(value[key], depth)
            if self.left >= 0 or (item and isinstance(item, dict | list)):
                kept[key] = name, item
        if not is_object:
            return [item for _, item in kept.values()]
        return dict(kept[key] for key in value if key in kept) if self._shortens else dict(kept.values())

    def _scalar(self, value: object) -> Any:
        # PostgreSQL refuses NaN, which is not JSON.
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            self.left -= len(repr(value)) + 1
            return value
        text = str(value)
        if self._shortens and len(text) > limits.ARGUMENT_CHARACTERS:
            text = f"{cut(text, limits.ARGUMENT_CHARACTERS)} {_mark(text)}"
        text = storable(text if self._shortens else text[: self.left + 1])
        self.left -= len(compact(text)) + 1
        return text


def _mark(value: object) -> str:
    """The hash of a value that was cut, in the form that `masking.CUT_MARK` matches."""
    return f"[sha:{hashlib.sha256(_WHOLE_DECIMAL.sub('', _written(value)).encode()).hexdigest()[:24]}]"


def _written(value: object) -> str:
    try:
        return json.dumps(value, sort_keys=True, default=str)
    except (RecursionError, TypeError, ValueError):
        # The value nests without end, or has keys of several types. Parsed JSON does neither.
        return ""
