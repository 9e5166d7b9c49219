"""Read a rules file. Each mistake is reported with its line and its fix.

Values are read from YAML's nodes, so that a name such as `no` or `007` stays as it was typed.
"""

import difflib
import re
from collections.abc import Callable, Collection
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from offscript.detector import AnyOf, Rule, Says
from offscript.rules.declared import Declared
from offscript_consumers.errors import OffscriptError

MOST_RULES, MOST_STEPS, LONGEST_NAME, LONGEST_STEP = 200, 50, 100, 300
_STEP_FORMS = 'a tool\'s name, a glob such as cancel_*, {says: "a typical sentence"}, or a list of these'
_DEMANDS = (
    "after",
    "then",
    "confirmed",
    "at_most",
    "never",
    "required",
    "distinct",
    "unless_refused",
    "succeeds",
)
_SYNTAX_FIXES = {
    "'`'": "remove the ``` lines around it",
    "alias": 'put a glob that starts with * in quotes, as in "*_order"',
    "'\\t'": "indent with spaces, not tabs",
    "mapping values": "line the keys of a rule up under each other, and put text that has a colon in quotes",
    "flow": "close each [ and {, and put a sentence in quotes",
    "quoted": "close the quotes",
}


class _Mistake(Exception):
    def __init__(self, node: Node, words: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {words}")


def parse_rules(text: str, label: str) -> tuple[list[Declared], str | None]:
    """The rules, and the one workflow in which they hold if the file names one."""
    try:
        # Text that is pasted from a web page is often indented with no-break spaces.
        root = yaml.compose(text.replace("\xa0", " "), yaml.SafeLoader)
        if root is None:
            raise OffscriptError(
                f"{label} is empty: start it with `rules:`, or see `offscript rules suggest`."
            )
        return _file(root)
    except _Mistake as mistake:
        raise OffscriptError(f"{label}, {mistake}.") from None
    except yaml.MarkedYAMLError as error:
        raise OffscriptError(f"{label}, {_syntax(error)}.") from None
    except (yaml.YAMLError, RecursionError):
        raise OffscriptError(f"{label} is not a YAML file of rules.") from None


def _syntax(error: yaml.MarkedYAMLError) -> str:
    words = f"{error.context} {error.problem}"
    fix = next((fix for sign, fix in _SYNTAX_FIXES.items() if sign in words), "check its indentation")
    # What was left open is found only lines later.
    mark = (error.context_mark if "flow" in words or "quoted" in words else None) or error.problem_mark
    return f"line {mark.line + 1 if mark else 1}: this is not valid YAML ({error.problem}); {fix}"


def _file(root: Node) -> tuple[list[Declared], str | None]:
    keys = (
        {"rules": root} if isinstance(root, SequenceNode) else _keys(root, ("rules", "workflow"), "the file")
    )
    if not isinstance(listed := keys.get("rules", root), SequenceNode):
        raise _Mistake(listed, "write `rules:`, and under it a list whose items start with `- name:`")
    if len(listed.value) > MOST_RULES:
        raise _Mistake(listed.value[MOST_RULES], f"a file may have at most {MOST_RULES} rules")
    declared: dict[str, Declared] = {}
    for node in listed.value:
        if declared.setdefault((one := _declared(node)).name, one) is not one:
            raise _Mistake(node, f"an earlier rule is also named {one.name}; give this one another name")
    return list(declared.values()), _name(keys["workflow"], "workflow") if "workflow" in keys else None


def _declared(node: Node) -> Declared:
    keys = _keys(node, _READERS, "a rule")
    for needed, example in (("name", "look-up-first"), ("step", "cancel_order")):
        if needed not in keys:
            raise _Mistake(node, f"this rule has no {needed}; add one, such as `{needed}: {example}`")
    values = {key: _READERS[key](value, key) for key, value in keys.items()}
    demands = [key for key in _DEMANDS if key in values and values[key] is not False]
    if not demands:
        raise _Mistake(node, f"this rule demands nothing; add one of {', '.join(_DEMANDS)}")
    if "never" in demands and len(demands) > 1:
        other = next(key for key in demands if key != "never")
        raise _Mistake(keys["never"], f"`never` cannot go with `{other}`; remove one of them")
    if "same" in values and not {"after", "then"} & values.keys():
        raise _Mistake(keys["same"], "`same` compares two steps; add `after` or `then`")
    name, tolerate = values.pop("name"), values.pop("tolerate", 0.0)
    if values.pop("never", False):
        values["at_most"] = 0
    return Declared(name, Rule(**values), tolerate)


def _keys(node: Node, known: Collection[str], what: str) -> dict[str, Node]:
    if not isinstance(node, MappingNode):
        raise _Mistake(node, f"{what} is written as `key: value` lines, with the keys {', '.join(known)}")
    found: dict[str, Node] = {}
    for key, value in node.value:
        typed = key.value[:LONGEST_NAME] if isinstance(key, ScalarNode) else ""
        if (name := typed.lower().replace("-", "_")) not in known:
            close = difflib.get_close_matches(name, known, n=1)
            fix = f"write `{close[0]}`" if close else f"its keys are {', '.join(known)}"
            raise _Mistake(key, f"{what} has no key `{typed}`; {fix}")
        if name in found:
            raise _Mistake(
                key, f"`{name}` is given twice; write a list, or start another rule with `- name:`"
            )
        found[name] = value
    return found


def _text(node: Node, key: str, form: str, longest: int = LONGEST_STEP) -> str:
    text = " ".join(node.value.split()) if isinstance(node, ScalarNode) else ""
    if not text or not text.replace("\u200c", "").replace("\u200d", "").isprintable():
        raise _Mistake(node, f"`{key}` takes {form}")
    if len(text) > longest:
        raise _Mistake(node, f"`{key}` takes at most {longest} characters; shorten it")
    return text


def _name(node: Node, key: str) -> str:
    return _text(node, key, "a short name", LONGEST_NAME)


def _items(node: Node, key: str) -> list[Node]:
    items: list[Node] = node.value if isinstance(node, SequenceNode) else [node]
    if not 0 < len(items) <= MOST_STEPS:
        raise _Mistake(node, f"the list of `{key}` takes from 1 to {MOST_STEPS} items")
    return items


def _steps(node: Node, key: str) -> AnyOf:
    steps: list[str] = []
    for item in _items(node, key):
        if isinstance(item, MappingNode):
            if [name.value for name, _ in item.value] != ["says"]:
                raise _Mistake(item, 'write a spoken step as {says: "a typical sentence"}, with the quotes')
            steps += (Says(_text(own, "says", "a sentence")) for own in _items(item.value[0][1], "says"))
        elif "," in (tool := _text(item, key, _STEP_FORMS)):
            raise _Mistake(item, f"put several steps in brackets: `{key}: [{tool}]`")
        else:
            steps.append(tool)
    return tuple(steps)


def _arguments(node: Node, key: str) -> tuple[str, ...]:
    return tuple(_text(item, key, "an argument's name") for item in _items(node, key))


def _flag(node: Node, key: str) -> bool:
    if (value := yaml.SafeLoader.bool_values.get(_text(node, key, "true or false").lower())) is None:
        raise _Mistake(node, f"`{key}` takes true or false")
    return value


def _count(node: Node, key: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", text := _text(node, key, form := "a whole number, such as 1")):
        raise _Mistake(node, f"`{key}` takes {form}")
    return int(text)


def _share(node: Node, key: str) -> float:
    text = _text(node, key, form := "a share from 0 to 1, such as 0.02 or 2%")
    found = re.fullmatch(r"([0-9]*[.,]?[0-9]+(?:e-[0-9]+)?) ?(%?)", text)
    if found is None or (share := float(found[1].replace(",", ".")) / (100 if found[2] else 1)) > 1:
        raise _Mistake(node, f"`{key}` takes {form}")
    return share


_READERS: dict[str, Callable[[Node, str], Any]] = {
    "name": _name,
    "step": _steps,
    **dict.fromkeys(_DEMANDS, _flag),
    "after": _steps,
    "then": _steps,
    "at_most": _count,
    "same": _arguments,
    "tolerate": _share,
}
