"""Describe a masked log's tools to a model. Masking leaves names and addresses, so values show as types."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from textwrap import shorten
from typing import Any, TypeVar

from offscript.detector import outcome_of
from offscript_consumers.conversation import PLACEHOLDER, Conversation
from offscript_consumers.formats.fields import spelling
from offscript_consumers.formats.values import parsed_result

K = TypeVar("K")
# The values in one place, each with the number of its conversation.
Seen = list[tuple[int, Any]]

MOST_TOOLS, MOST_DEPTH, MOST_CHARACTERS = 100, 6, 40_000
# An enumeration has few values, and each of them is in many conversations.
MOST_CHOICES, FEWEST_SHARING = 12, 5
# One customer may have had many conversations, so these fields never count as enumerations.
_PERSONAL = re.compile(
    r"name|addr|street|city|town|province|zip|post|birth|mail|phone|pass|ident|owner|holder"
    r"|(?:^|_)(?:id|user|login|customer|client|patient|recipient|sender)s?$"
)
# Programs write their constants in one letter case, unlike names.
_CONSTANT = re.compile(r"[a-z_ -]{1,30}|[A-Z_ -]{1,30}")
_MONTH = r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_FORMAT = re.compile(r"(?=.*9)(?:[9 /:.,+TZ-]|Month|th|[AP]M){1,35}")
_FIELD = re.compile(r"[^\W\d]{1,60}\d?")


def tools_in_words(log: Sequence[Conversation], policy: str) -> str:
    calls = _grouped((t.text, n, t) for n, c in enumerate(log) for t in c.turns if t.role == "tool_call")
    public = set(re.findall(r"\w+", policy.lower()))
    given = (call.arguments for own in calls.values() for _, call in own if isinstance(call.arguments, dict))
    shapes = _Shapes(public, {str(value).lower() for fields in given for value in fields.values()} - public)
    tools = sorted(calls, key=lambda tool: -_sharing(calls[tool]))[:MOST_TOOLS]
    room, lines = MOST_CHARACTERS // (len(tools) + 1), []
    for tool in sorted(tools):
        parts = _grouped(("arguments", n, t.arguments) for n, t in calls[tool] if t.arguments is not None)
        results = ((n, call) for n, call in calls[tool] if call.result is not None)
        parts |= _grouped((f"result ({outcome_of(t)})", n, parsed_result(t.result)) for n, t in results)
        lines.append(f"- {shorten(tool, 100)}, in {_sharing(calls[tool]):,} of {len(log):,} conversations")
        for part in sorted(parts):
            shape = shapes.of(parts[part], part if part == "arguments" else tool)
            lines.append(f"  {part}: {shorten(shape, room)}")
    lines.append(f"- and {len(calls) - len(tools):,} rarer tools\n" if len(calls) > len(tools) else "")
    metadata = shapes.of([(n, dict(c.metadata)) for n, c in enumerate(log)], "metadata")
    return "\n".join([*lines, f"metadata: {shorten(metadata, room)}"])


@dataclass(frozen=True)
class _Shapes:
    # In lower case: the policy's words, and the other values that arguments have had.
    public: set[str]
    private: set[str]

    def of(self, seen: Seen, name: str, depth: int = 0) -> str:
        """`name` is the values' key."""
        if depth > MOST_DEPTH:
            return "…"
        kinds = _grouped((type(value), n, value) for n, value in seen)
        forms = sorted({json.dumps(value) for _, value in kinds[bool] + kinds[type(None)]})
        forms += ["number"] * bool(kinds[int] or kinds[float]) + self._texts(kinds[str], name)
        if lists := kinds[list] + kinds[tuple]:
            forms.append(f"[{self.of([(n, item) for n, items in lists for item in items], name, depth + 1)}]")
        if kinds[dict]:
            named = self._fields(kinds[dict], name).items()
            fields = (f"{key}: {self.of(own, key, depth + 1)}" for key, own in named)
            forms.append(f"{{{', '.join(fields)}}}")
        return " | ".join(forms)

    def _fields(self, objects: Seen, name: str) -> dict[str, Seen]:
        """A key may be a customer's value, as in a map from names to bookings."""
        keys = _grouped((str(key), n, item) for n, fields in objects for key, item in fields.items())
        # An optional argument is rare, and still part of the tool's schema.
        majority = 1 if name == "arguments" else min(FEWEST_SHARING, _sharing(objects) // 2 + 1)
        shared = (k for k in keys if _sharing(keys[k]) >= (FEWEST_SHARING if k.istitle() else majority))
        named = {key for key in shared if _FIELD.fullmatch(key) and key.lower() not in self.private}
        return _grouped((key if key in named else "<key>", *pair) for key in keys for pair in keys[key])

    def _texts(self, seen: Seen, name: str) -> list[str]:
        values = _grouped((text, n, text) for n, text in seen)
        is_enumeration = len(values) <= MOST_CHOICES and not _PERSONAL.search(spelling(name))

        def form(text: str) -> str:
            if masked := PLACEHOLDER.fullmatch(text):
                return f"masked {masked['kind']}"
            digits = re.sub(r"(?<=9)(?:st|nd|rd)", "th", re.sub(r"\d", "9", text[:50]))
            if _FORMAT.fullmatch(pattern := re.sub(_MONTH, "Month", digits)):
                return f"text like {pattern}"
            is_shared = _CONSTANT.fullmatch(text) and _sharing(values[text]) >= FEWEST_SHARING
            is_shown = is_enumeration and (is_shared or text.lower() in self.public)
            return json.dumps(text) if is_shown else "text"

        return sorted(set(map(form, values)))[:MOST_CHOICES]


def _grouped(found: Iterable[tuple[K, int, Any]]) -> defaultdict[K, Seen]:
    groups = defaultdict[K, Seen](list)
    for key, number, value in found:
        groups[key].append((number, value))
    return groups


def _sharing(seen: Seen) -> int:
    return len({number for number, _ in seen})
