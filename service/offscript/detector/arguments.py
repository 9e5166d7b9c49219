"""A call's arguments as text that is equal where they mean the same, so that rules can index them."""

import json
import re
from collections.abc import Iterable
from typing import Any

from offscript_consumers.formats.fields import maybe_json
from offscript_consumers.formats.fitting import REST

_DECIMAL = re.compile(r"-?(?:0|[1-9]\d*)\.\d+")
_CUT = re.compile(r"\[sha:\w+\]|\[cut\]#\w+")


def comparable(value: Any) -> str:
    """One tool takes 100 where the next takes 100.0 or "100"."""
    # How much was left of something that was cut depends on its neighbours, and its hash does not.
    last = (
        value.get(REST)
        if isinstance(value, dict)
        else value[-1]
        if isinstance(value, list) and value
        else None
    )
    if isinstance(last, str) and _CUT.fullmatch(last):
        return last
    if isinstance(value, dict):
        return f"{{{','.join(sorted(f'{json.dumps(key)}:{_nested(item)}' for key, item in value.items()))}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_nested, value))}]"
    text = value if isinstance(value, str) else json.dumps(value)
    return text.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(text) else text


def _nested(value: Any) -> str:
    """Its length keeps ["a,b"] apart from ["a", "b"]."""
    return f"{len(text := comparable(value))}:{text}"


def values_named(arguments: Any, name: str) -> list[str]:
    """Those at the least depth that has any. With dots, a name may also be a path."""
    found = _shallowest([arguments], name)
    if not found and "." in name:
        found = [arguments]
        for part in name.split("."):
            found = _shallowest(found, part)
    return list(map(comparable, found))


def _shallowest(level: list[Any], name: str) -> list[Any]:
    while level := [own for own in map(maybe_json, level) if isinstance(own, dict | list)]:
        if found := [own[name] for own in level if isinstance(own, dict) and own.get(name) is not None]:
            return found
        level = [item for own in level for item in _items(own)]
    return []


def _items(container: dict[str, Any] | list[Any]) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container
