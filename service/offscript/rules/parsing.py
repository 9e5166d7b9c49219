"""Read a rules file. Each mistake is reported with its line and its fix.

Pydantic validates YAML's nodes, which know their lines and keep a name such as `no` or `007` as typed.
"""

import difflib
import os
import re
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationInfo, WrapValidator
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from offscript.detector import LONGEST_EXPRESSION, Rule, Says, compiled
from offscript.encoding.encoder import Encoder
from offscript.encoding.loading import load_encoder
from offscript.rules.declared import Declared, GetEncoder, Rules, Severity
from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.text import file_text

T = TypeVar("T")

MOST_RULES, MOST_STEPS, LONGEST_NAME, LONGEST_STEP = 200, 50, 100, 300
# Persian and Indic scripts need the two joiners.
_PRINTABLE = r"^[\P{C}\u200c\u200d]+$"
_STEP_FORMS = 'a tool\'s name, a glob such as cancel_*, {says: "a typical sentence"}, or a list of these'
_SYNTAX_FIXES = {
    "'`'": "remove the ``` lines around it",
    "alias": 'put a glob that starts with * in quotes, as in "*_order"',
    "'\\t'": "indent with spaces, not tabs",
    "mapping values": "line the keys of a rule up under each other, and put text that has a colon in quotes",
    "flow": "close each [ and {, and put a sentence in quotes",
    "quoted": "close the quotes",
}
MOST_BYTES = 256 * 1024


class _Mistake(Exception):
    def __init__(self, node: Node, words: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {words}")


def _takes(form: str) -> WrapValidator:
    """Validates a node's text, and reports a failure at the node's line."""

    def validate(node: Node, handler: Any, info: ValidationInfo) -> Any:
        try:
            return handler(" ".join(node.value.split()) if isinstance(node, ScalarNode) else "")
        except pydantic.ValidationError as error:
            longest = error.errors()[0].get("ctx", {}).get("max_length")
            wanted = f"at most {longest} characters; shorten it" if longest else form
            raise _Mistake(node, f"`{info.field_name}` takes {wanted}") from None

    return WrapValidator(validate)


def _items(node: Node, info: ValidationInfo) -> list[Node]:
    items: list[Node] = node.value if isinstance(node, SequenceNode) else [node]
    if not 0 < len(items) <= MOST_STEPS:
        raise _Mistake(node, f"the list of `{info.field_name}` takes from 1 to {MOST_STEPS} items")
    return items


def _step(node: Node, tool: Any, info: ValidationInfo) -> list[str]:
    if isinstance(node, MappingNode):
        if [key.value for key, _ in node.value] != ["says"]:
            raise _Mistake(node, 'write a spoken step as {says: "a typical sentence"}, with the quotes')
        return list(map(Says, _Spoken(says=node.value[0][1]).says))
    if "," in (name := tool(node)):
        raise _Mistake(node, f"put several steps in brackets: `{info.field_name}: [{name}]`")
    return [name]


def _expression(node: Node, info: ValidationInfo) -> str:
    key = info.field_name
    if not isinstance(node, ScalarNode) or not node.tag.startswith("tag:"):
        raise _Mistake(node, f"put the condition on the next line, after `{key}: >-`")
    if not 0 < len(source := node.value.strip()) <= LONGEST_EXPRESSION:
        raise _Mistake(node, f"`{key}` takes a condition of up to {LONGEST_EXPRESSION:,} characters")
    try:
        if not (expression := compiled(source)).paths:
            raise ValueError("this reads nothing; use args, last, calls or metadata, without quotes")
    except ValueError as error:
        raise _Mistake(node, f"in `{key}`, {error}") from None
    return expression.source


def _share(text: str) -> float:
    return float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)


_Text = Annotated[str, Field(pattern=_PRINTABLE, max_length=LONGEST_STEP)]
_Name = Annotated[str, Field(pattern=_PRINTABLE, max_length=LONGEST_NAME), _takes("a short name")]
_Flag = Annotated[bool, _takes("true or false")]
_Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_share)]
_Severity = Annotated[Severity, BeforeValidator(str.lower), _takes("critical, warning or info")]
_Condition = Annotated[str | None, BeforeValidator(_expression)]
_OneOrMore = Annotated[tuple[T, ...], BeforeValidator(_items)]
_Step = Annotated[_Text, _takes(_STEP_FORMS), WrapValidator(_step)]
_Steps = Annotated[_OneOrMore[_Step], AfterValidator(lambda lists: tuple(chain(*lists)))]
_Arguments = _OneOrMore[Annotated[_Text, _takes("an argument's name")]]


class _Spoken(BaseModel):
    says: _OneOrMore[Annotated[_Text, _takes("a sentence")]]


class _Entry(BaseModel):
    name: _Name
    step: _Steps
    after: _Steps = ()
    then: _Steps = ()
    confirmed: _Flag = False
    at_most: Annotated[int | None, Field(ge=0, lt=10**6), _takes("a whole number, such as 1")] = None
    never: _Flag = False
    required: _Flag = False
    distinct: _Flag = False
    unless_refused: _Flag = False
    succeeds: _Flag = False
    not_after: _Steps = ()
    attempts: Annotated[int | None, Field(ge=1, lt=10**6), _takes("a whole number from 1, such as 3")] = None
    sourced: _Arguments = ()
    only_if: _Condition = None
    when: _Condition = None
    same: _Arguments = ()
    severity: _Severity = "critical"
    tolerate: Annotated[_Share, _takes("a share from 0 to 1, such as 0.02 or 2%")] = 0.0


class _File(BaseModel):
    rules: Any = None
    workflow: _Name = ""


_DEMANDS = [
    key for key in _Entry.model_fields if key not in ("name", "step", "when", "same", "severity", "tolerate")
]
_COMPARING = ("after", "then", "not_after", "at_most", "only_if", "when")


def rules_in(text: str, label: str, encoder: GetEncoder) -> Rules:
    try:
        # Text that is pasted from a web page is often indented with no-break spaces.
        if (root := yaml.compose(text.replace("\xa0", " "), yaml.SafeLoader)) is not None:
            return _file(root, encoder)
    except _Mistake as mistake:
        raise OffscriptError(f"{label}, {mistake}.") from None
    except yaml.MarkedYAMLError as error:
        raise OffscriptError(f"{label}, {_syntax(error)}.") from None
    except (yaml.YAMLError, RecursionError):
        raise OffscriptError(f"{label} is not a YAML file of rules.") from None
    raise OffscriptError(f"{label} is empty: start it with `rules:`, or see `offscript rules suggest`.")


def _syntax(error: yaml.MarkedYAMLError) -> str:
    words = f"{error.context} {error.problem}"
    fix = next((fix for sign, fix in _SYNTAX_FIXES.items() if sign in words), "check its indentation")
    # An open bracket or quote is noticed only lines later.
    mark = (error.context_mark if "flow" in words or "quoted" in words else None) or error.problem_mark
    line = "".join((mark.buffer or "").split("\n")[mark.line : mark.line + 1]) if mark else ""
    if found := re.match(r"[\s-]*(only_if|when): *[^>|\s]", line):
        fix = f"put the condition on the next line, after `{found[1]}: >-`"
    return f"line {mark.line + 1 if mark else 1}: this is not valid YAML ({error.problem}); {fix}"


def _file(root: Node, encoder: GetEncoder) -> Rules:
    file = _File(rules=root) if isinstance(root, SequenceNode) else _File(**_keys(root, _File, "the file"))
    if not isinstance(listed := file.rules or root, SequenceNode):
        raise _Mistake(listed, "write `rules:`, and under it a list whose items start with `- name:`")
    if len(listed.value) > MOST_RULES:
        raise _Mistake(listed.value[MOST_RULES], f"a file may have at most {MOST_RULES} rules")
    declared: dict[str, Declared] = {}
    for node in listed.value:
        if declared.setdefault((rule := _declared(node)).name, rule) is not rule:
            raise _Mistake(node, f"an earlier rule is also named {rule.name}; give this one another name")
    return Rules(list(declared.values()), file.workflow or None, encoder)


def _declared(node: Node) -> Declared:
    keys = _keys(node, _Entry, "a rule")
    for needed, example in (("name", "look-up-first"), ("step", "cancel_order")):
        if needed not in keys:
            raise _Mistake(node, f"this rule has no {needed}; add one, such as `{needed}: {example}`")
    entry = _Entry(**keys)
    demands = {key: value for key, value in entry if key in _DEMANDS and key in keys and value is not False}
    if not demands:
        raise _Mistake(node, f"this rule demands nothing; add one of {', '.join(_DEMANDS)}")
    if demands.pop("never", False) and demands:
        raise _Mistake(keys["never"], f"`never` cannot go with `{next(iter(demands))}`; remove one of them")
    if entry.same and not any(getattr(entry, key) for key in _COMPARING):
        raise _Mistake(keys["same"], f"`same` compares two calls; add one of {', '.join(_COMPARING)}")
    demands = {"at_most": 0} if entry.never else demands
    rule = Rule(entry.step, same=entry.same, when=entry.when, **demands)
    return Declared(entry.name, rule, entry.tolerate, entry.severity)


def _keys(node: Node, model: type[BaseModel], what: str) -> dict[str, Any]:
    known, found = list(model.model_fields), {}
    if not isinstance(node, MappingNode):
        raise _Mistake(node, f"{what} is written as `key: value` lines, with the keys {', '.join(known)}")
    for key, value in node.value:
        typed = key.value[:LONGEST_NAME] if isinstance(key, ScalarNode) else ""
        if (name := typed.lower().replace("-", "_")) not in known:
            # Only a slip of one letter gets a hint. A key that is merely alike may mean the opposite, as
            # `after` does for `never_after`, and `required` for `not_required`.
            close = [other for other in known if _is_slip(name, other)]
            fix = f"write `{close[0]}`" if close else f"its keys are {', '.join(known)}"
            raise _Mistake(key, f"{what} has no key `{typed}`; {fix}")
        if name in found:
            raise _Mistake(key, f"`{name}` is given twice; write a list, or start a new rule with `- name:`")
        found[name] = value
    return found


def _is_slip(typed: str, key: str) -> bool:
    shared = sum(block.size for block in difflib.SequenceMatcher(None, typed, key).get_matching_blocks())
    return shared >= max(len(typed), len(key)) - 1


def load_rules(path: str | os.PathLike[str], *, encoder: Encoder | None = None) -> Rules:
    """`encoder` reads `says` and `confirmed`. The default one is loaded only if a rule needs it."""
    return rules_in(read_text(Path(path)), str(path), lambda: encoder or load_encoder())


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return as_text(file.read(MOST_BYTES + 1), str(path))
    except OSError as error:
        raise OffscriptError(f"Cannot read the rules {path}: {error.strerror}.") from None


def as_text(data: bytes, label: str) -> str:
    if len(data) > MOST_BYTES:
        raise OffscriptError(f"{label} is larger than {MOST_BYTES >> 10} KiB, the limit for a rules file.")
    return plain_text(data, label)


def plain_text(data: bytes, label: str) -> str:
    """In any encoding that a log may have."""
    with suppress(UnicodeError):
        if "\0" not in (text := file_text(data)) and not text.startswith(("%PDF", "{\\rtf")):
            return re.sub(r"\r\n?", "\n", text)
    raise OffscriptError(f"Cannot read {label}: save it as plain text, in UTF-8.")
