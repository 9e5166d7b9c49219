"""SDK objects that a logger wrote with `str` or `repr`. They are parsed as syntax, and nothing is run."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from offscript_consumers import limits
from offscript_consumers.formats.fields import maybe_json

# The repr of these classes leaves out their `type`, which is their role.
_LANGCHAIN = re.compile("(Human|AI|System|Tool|Function|Chat|Remove)Message(Chunk)?")
# `Message(role=...`, a list of such, or a dict. Pydantic's `str` has only the fields: `role=...`.
_OPENING = re.compile(
    r"""\[*(?:[A-Z]\w*\(\s*\w+=|\{'|\('|['"][A-Z]\w*\(\w+=)|(?P<bare>[a-z_]+=(?:['"\[N]|True|False))"""
)
_LITERAL = re.compile(rf"""{_OPENING.pattern}|[(\[{{]\s*[(\[{{]*\s*(?:True|False|['"\d])""")
_CONSTANTS = {"True": True, "False": False, "None": None}
_TOKEN = re.compile(
    r'''"""(?:[^\\]|\\.)*?(?:"""|\Z)|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?'''
    r"|<[\w.]+: (?P<enum>'\w*'|\d+)>|(?<![,(\s])(?P<gap> )(?=\w+=)",
    re.DOTALL,
)


def parsed_result(text: str) -> Any:
    """JSON or a Python literal as its value, and anything else as text."""
    text = text.strip()
    # Some loggers encode the string once more.
    with suppress(ValueError, RecursionError):
        for _ in range(3):
            if not isinstance(value := json.loads(text, strict=False), str):
                return value
            text = value.strip()
    return _CONSTANTS[text] if text in _CONSTANTS else revived(text, _LITERAL)


def structured(value: object) -> Any:
    """The value that a string holds as JSON, or as the repr of an SDK's object."""
    return revived(maybe_json(value))


def revived(value: object, openings: re.Pattern[str] = _OPENING) -> Any:
    """An object as a dict of its fields. Anything that is not a repr is returned as it is."""
    if not isinstance(value, str) or len(value) > limits.REPR_CHARACTERS:
        return value
    if (opening := openings.match(value)) is None:
        return value
    source = _TOKEN.sub(lambda token: ", " if token["gap"] else token["enum"] or token[0], value)
    try:
        return _value(ast.parse(f"_({source})" if opening["bare"] else source, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return value


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_value(key)): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(func=ast.Name(id=name), args=[], keywords=fields):
            kind = {"type": name} if _LANGCHAIN.fullmatch(name) else {}
            return kind | {str(field.arg): _value(field.value) for field in fields}
    # None, bytes, times and whatever else holds no speech.
    return None
