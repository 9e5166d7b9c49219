"""Where a mapping finds a value: at a dotted path, or by a JMESPath expression."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.functions import Functions, signature
from jmespath.parser import ParsedResult

from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.formats.fields import maybe_json, quoted, spelling

_INDEX = re.compile(r"\[(\d+)\]")
# A column may be called "Customer's text (raw)", so only these cannot be part of a name.
_SURELY_AN_EXPRESSION = re.compile(r"\[[?*\]]|\|\||&&|`|\.[{\[]|^\{|from_json\(")
_PERHAPS_AN_EXPRESSION = re.compile(r"""['"]|\[-|:\d*\]|^\[.*,| \| |^@$|\w\(|[=!]=|\*""")


class _Functions(Functions):
    @signature({"types": []})
    def _func_from_json(self, value: object) -> object:
        return maybe_json(value)


_OPTIONS = jmespath.Options(custom_functions=_Functions())


@lru_cache(1024)
def expression(path: str) -> ParsedResult | None:
    """None for a dotted path. Raises ValueError for an expression with a mistake in it."""
    is_sure = _SURELY_AN_EXPRESSION.search(path)
    if not (is_sure or _PERHAPS_AN_EXPRESSION.search(path)):
        return None
    try:
        compiled = jmespath.compile(path)
        compiled.search({}, _OPTIONS)
    except JMESPathTypeError:
        # That depends on the record.
        pass
    except JMESPathError as error:
        if is_sure:
            raise ValueError(str(error).splitlines()[0].rstrip(":")) from None
        return None
    return compiled


def look_up(data: Any, path: str | None) -> Any:
    """The value, or None."""
    if path is None:
        return None
    if (compiled := expression(path)) is None:
        return _dotted(data, path)
    if isinstance(data, Mapping):
        data = {spelling(key): value for key, value in data.items()} | dict(data)
    try:
        return compiled.search(data, _OPTIONS)
    except JMESPathTypeError as error:
        if error.current_value is None:
            return None
        problem = f"the path {quoted(path)} gives {error.function_name}() a value of the wrong type"
        raise Unreadable(Reason.INVALID_FIELD, problem) from None


def _dotted(data: Any, path: str) -> Any:
    """A key may itself hold dots, and differ in letter case. A string of JSON is looked into."""
    parts = _INDEX.sub(r".\1", path).removeprefix("." if path.startswith("[") else "").split(".")
    while parts and (data := maybe_json(data)) is not None:
        if isinstance(data, list):
            index = parts.pop(0)
            data = data[int(index)] if index.isdecimal() and int(index) < len(data) else None
        elif isinstance(data, dict):
            keys = {spelling(key): key for key in data} | {key: key for key in data}
            prefixes = ((n, ".".join(parts[:n])) for n in range(len(parts), 0, -1))
            found = ((n, keys.get(p, keys.get(spelling(p)))) for n, p in prefixes)
            length, key = next(((n, key) for n, key in found if key is not None), (0, None))
            data, parts = data.get(key), parts[length:]
        else:
            return None
    return data
