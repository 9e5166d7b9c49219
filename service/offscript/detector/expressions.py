"""A rule's CEL expression: compiled, with the values that it reads and the loops that it runs.

The library has no syntax tree, no limit on cost, and no arithmetic between whole numbers and decimals.
So the tokens are read here once more, to hand it only the values that it needs, with all numbers as decimals.
"""

import difflib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache, partial
from itertools import groupby
from typing import Any

# Keys from one of `ROOTS` down. None stands for any key or item.
Path = tuple[str | None, ...]
# A token, or an opening bracket followed by what it encloses.
Node = str | list["Node"]
# The path of what each enclosing macro goes through. It is empty for a list that is computed.
Loops = tuple[Path, ...]

ROOTS, CALL_FIELDS = ("args", "last", "calls", "metadata"), ("tool", "args", "result", "ok")
LONGEST_EXPRESSION = 2_000
# A decimal holds a whole number of this many digits exactly.
EXACT_DIGITS = 15

_STRING = r"""[rRbB]{0,2}(?:'{3}.*?'{3}|"{3}.*?"{3})|[rR](?:'.*?'|".*?")"""
_STRING += r"""|[bB]?(?:'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*")"""
_TOKEN = re.compile(
    rf"//[^\n]*|({_STRING}|\d*\.?\d+[eE][-+]?\d+|\d*\.\d+|(?:\.\s*)?\w+|&&|\|\||[=!<>]=|\S)", re.DOTALL
)
_OPERATORS = {"&&", "||", "==", "!=", "<", "<=", ">", ">=", "in", "+", "-", "*", "/", "%", "?", ":", "!", ","}
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_CONSTANTS = ("true", "false", "null", "bool", "bytes", "double", "int", "list", "map", "string", "null_type")
_MACROS = ("all", "exists", "exists_one", "filter", "map")
_TIME_PARTS = "Date DayOfMonth DayOfWeek DayOfYear FullYear Hours Milliseconds Minutes Month Seconds"
_COUNTING = ("size", "int", "uint", *(f"get{part}" for part in _TIME_PARTS.split()))
_BUILT_IN = "has contains startsWith endsWith matches double string bytes type dyn timestamp duration"


def _or_nan(function: Callable[..., Any]) -> Callable[..., Any]:
    """The library would log an exception, with the customer's value in it. NaN fails whatever follows."""

    def guarded(*values: Any) -> Any:
        try:
            return function(*values)
        except (ArithmeticError, TypeError, ValueError):
            return math.nan

    return guarded


def _date(text: str) -> datetime:
    moment = datetime.fromisoformat(str(text).strip())
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)


# A sum of prices is rounded, or 0.1 + 0.2 would exceed 0.3.
_ADDED: dict[str, Callable[..., Any]] = {
    "date": _date,
    "days": timedelta,
    "sum": lambda numbers: round(math.fsum(numbers), 9),
    "lowerAscii": str.lower,
}


class Wanted:
    """The parts of a value that some paths read. The empty path needs the whole value."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        starts = dict.fromkeys(path[0] for path in paths if path)
        self.keys = {key: self._below(key) for key in starts if key is not None}
        # The same, or empty if every key is needed.
        self.only = self.keys if all(path and path[0] is not None for path in paths) else {}

    @cached_property
    def items(self) -> "Wanted":
        """Of a list's items, and under any other key."""
        return self._below(None)

    def _below(self, key: str | None) -> "Wanted":
        return Wanted([path[1:] for path in self.paths if not path or path[0] in (key, None)])


class Expression:
    """Get one from `compiled`. Raises ValueError, with words for whoever wrote the rule."""

    def __init__(self, source: str) -> None:
        # Slow to import, and most rules need no expression.
        import cel

        try:
            self._as_written = cel.compile(source)
        except ValueError as error:
            raise ValueError(_syntax_mistake(source, str(error))) from None
        self.nodes = _nested(source)
        # On one line and without comments, so that laying it out anew is no edit.
        self.source = written(self.nodes).strip()
        self.paths: tuple[Path, ...] = ()
        self.literals: list[str | float] = []
        self.functions: dict[str, Callable[..., Any]] = {}
        # Each operand in a loop: its loops, and the start of its path if that is a root.
        self.looped: list[tuple[Loops, Path]] = []
        # By how much `map` can multiply a value, and the longest list that is written out.
        self.growth, self.listed = 1, source.count(",") + 1
        self._in_decimals = cel.compile(self._read(self.nodes, {root: (root,) for root in ROOTS}, ()))
        self.wanted = Wanted(self.paths)
        # Given a plain dict, the library would convert each value twice.
        self._context = partial(cel.Context, functions=self.functions)

    def evaluate(self, scope: Callable[[bool], dict[str, Any]]) -> Any:
        """`scope` is asked for the values, with or without decimals. A failure is returned, not raised."""
        try:
            return self._in_decimals.execute(self._context(scope(True)))
        except KeyError as error:
            return error
        # The library raises many kinds.
        except Exception:
            # A remainder and a computed index need whole numbers.
            try:
                return self._as_written.execute(self._context(scope(False)))
            except Exception as error:
                return error

    def _read(self, nodes: Sequence[Node], bound: Mapping[str, Path], loops: Loops) -> str:
        """Notes what these nodes read, and writes them in decimals. `bound` has each variable's path."""
        runs = groupby(nodes, lambda node: isinstance(node, str) and node in _OPERATORS)
        return "".join(
            written(list(run)) if is_sign else self._operand(list(run), bound, loops) for is_sign, run in runs
        )

    def _operand(self, nodes: list[Node], bound: Mapping[str, Path], loops: Loops) -> str:
        text, path, root = "", Path(), Path()
        while nodes:
            node, is_first = nodes.pop(0), not text
            if isinstance(node, list) and is_first:
                text = f"{node[0]}{self._read(node[1:], bound, loops)}{_CLOSING[str(node[0])]}"
            elif isinstance(node, list):
                index = written(node[1:])
                text += f"[{index if index.isdigit() else self._read(node[1:], bound, loops)}]"
                path = path and (*path, index[1:-1] if re.fullmatch(r"""(["'])[^"'\\]*\1""", index) else None)
            elif nodes and isinstance(call := nodes[0], list) and call[0] == "(":
                text, path = self._call(text + node, path, nodes.pop(0)[1:], bound, loops)
            elif is_first:
                text, path = self._atom(node, bound), bound.get(node, ())
                root = path if node in ROOTS else ()
            else:
                text, path = text + node, path and (*path, node[1:].strip())
            root = root and (path or root)
        self._note(path)
        if loops:
            self.looped.append((loops, root[:2]))
        return text

    def _atom(self, token: str, bound: Mapping[str, Path]) -> str:
        if token.endswith(("'", '"')):
            self.literals.append(token.strip("'\""))
        elif token.isdigit():
            self.literals.append(int(token))
        elif token.isidentifier() and token not in (*bound, *_CONSTANTS):
            fix = nearest(token, [*bound, *_CONSTANTS[:3]]) or f"last.{token}` or `args.{token}"
            raise ValueError(f"there is no name `{token}`; write `{'null' if token == 'None' else fix}`")
        return f"{token}.0" if token.isdigit() and len(token) <= EXACT_DIGITS else token

    def _call(
        self, callee: str, path: Path, given: Sequence[Node], bound: Mapping[str, Path], loops: Loops
    ) -> tuple[str, Path]:
        """The call's text, and the path of its value: only a filter's items are still the log's."""
        name = callee.rpartition(".")[2].strip()
        if name in _MACROS:
            variable, items = str(given[0]), path and (*path, None)
            # The items are needed even if nothing is read from them.
            self._note(items and (*items, ""))
            body = self._read(given[2:], {**bound, variable: items}, (*loops, path))
            self.growth *= len(re.findall(rf"\b{variable}\b", body)) or 1 if name == "map" else 1
            return f"{callee}({variable}, {body})", path if name == "filter" else ()
        if name not in (known := (*_ADDED, *_COUNTING, *_BUILT_IN.split())):
            close = nearest(name, [*known, *_MACROS])
            fix = f"write `{close}`" if close else f"CEL's own are there, and {', '.join(_ADDED)}"
            raise ValueError(f"there is no function `{name}`; {fix}")
        if name in _ADDED:
            self.functions[name] = _or_nan(_ADDED[name])
        self._note(path)
        text = f"{callee}({self._read(given, bound, loops)})"
        return f"double({text})" if name in _COUNTING else text, ()

    def _note(self, path: Path) -> None:
        if path[:1] == ("calls",) and not set(path[2:3]) <= {*CALL_FIELDS, None, ""}:
            raise ValueError(f"an item of `calls` has no `{path[2]}`, but {', '.join(CALL_FIELDS)}")
        if path and path not in self.paths:
            self.paths += (path,)


compiled = lru_cache(4096)(Expression)


def written(nodes: Sequence[Node]) -> str:
    """The nodes as CEL."""
    parts = []
    for node in nodes:
        if isinstance(node, list):
            parts.append(f"{node[0]}{written(node[1:])}{_CLOSING[str(node[0])]}")
        else:
            parts.append({",": ", ", "!": "!"}.get(node, f" {node} ") if node in _OPERATORS else node)
    return "".join(parts)


def split(nodes: Sequence[Node], sign: str) -> list[list[Node]]:
    """The operands of this operator, outside all brackets."""
    return [list(run) for is_sign, run in groupby(nodes, lambda node: node == sign) if not is_sign]


def nearest(name: str, names: Sequence[str]) -> str | None:
    spelled = {other.lower(): other for other in names}
    return next((spelled[close] for close in difflib.get_close_matches(name.lower(), spelled, n=1)), None)


def _nested(source: str) -> list[Node]:
    """The library has checked the brackets."""
    stack: list[list[Node]] = [[]]
    for token in filter(None, _TOKEN.findall(source)):
        if token in _CLOSING:
            stack[-1].append(inner := [token])
            stack.append(inner)
        elif token in _CLOSING.values():
            stack.pop()
        else:
            stack[-1].append(token)
    return stack[0]


def _syntax_mistake(source: str, error: str) -> str:
    tokens = _TOKEN.findall(source)
    for typed, meant in {
        "=": "==",
        "and": "&&",
        "or": "||",
        "not": "!",
        "\u201c": '"',
        "\u2018": "'",
    }.items():
        if typed in tokens:
            return f"write `{meant}` in place of `{typed}`"
    place = re.search(r"<input>:\d+:(\d+)", error)
    rest = source[int(place[1]) - 1 :].strip()[:20] if place else ""
    return f"this is not valid CEL {f'from `{rest}` on' if rest else 'at its end'}"
