"""A conversation's tool calls: their arguments, on whose word each was made, and how it went."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from offscript.detector.consent import Consent, Stance
from offscript.detector.dialogue import Dialogue
from offscript.detector.outcomes import Outcome, outcome_of
from offscript.detector.parameters import PARAMETERS
from offscript_consumers.conversation import Turn
from offscript_consumers.formats.fields import maybe_json
from offscript_consumers.formats.fitting import REST
from offscript_consumers.placeholders import lacks_token

_FORM = re.compile(r"""\{\s*["'][^"']{0,40}["']|\[""")
_DECIMAL = re.compile(r"-?(?:0|[1-9]\d*)\.\d+")
# The hash that ends a list or object that was cut to size.
_CUT = re.compile(r"\[sha:\w+\]|\[cut\]#\w+")
_ENDS_CUT = re.compile(rf'"(?:{_CUT.pattern})"[\]}}]$')


@dataclass(frozen=True)
class Call:
    turn: int
    tool: str
    arguments: Any
    outcome: Outcome
    # The stance of the user's latest turn.
    stance: Stance
    # The call is proposed or under way, so its outcome is only assumed.
    is_pending: bool = False
    _values: dict[str, list[str]] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def identity(self) -> str | None:
        """Equal for a repeat with the same arguments. None if they are not known."""
        text = None if self.arguments is None else comparable(self.arguments)
        return None if text is None or lacks_token(text) else text

    def values_of(self, name: str) -> list[str]:
        if name not in self._values:
            self._values[name] = values_named(self.arguments, name)
        return self._values[name]


def pending_calls(turns: Sequence[Turn]) -> set[int]:
    """The turns of the calls since the user's latest turn that have not returned.

    A log that has only tools' names, or never gave a result before, says nothing by the lack of one.
    """
    since = next((n for n in reversed(range(len(turns))) if turns[n].role == "user"), -1)
    calls = {n: turn for n, turn in enumerate(turns) if turn.role == "tool_call"}
    silent = {n for n, call in calls.items() if call.result is None and not call.error}
    is_first = all(n > since for n in calls) and any(call.arguments is not None for call in calls.values())
    return {n for n in silent if n > since} if is_first or len(silent) < len(calls) else set()


def proposed_from(turns: Sequence[Turn]) -> int:
    """Where the agent's latest message begins. It may have several calls, and some words before them."""
    first, pending = len(turns) - (bool(turns) and turns[-1].role != "user"), pending_calls(turns)
    while first in pending and first - 1 in pending:
        first -= 1
    return first - (first in pending and first > 0 and turns[first - 1].role == "agent")


def calls_in(dialogue: Dialogue, consent: Consent, forms: Mapping[str, str]) -> list[Call]:
    """`forms` has the form of a result, for each tool that keeps to one."""

    @cache
    def stance(turn: int) -> Stance:
        return "neither" if turn < 0 else consent.stance(dialogue.turns[turn].text, dialogue.vectors[turn])

    return [
        call_of(move, int(turn), stance(prompt), forms.get(move.text))
        for move, turn, prompt in zip(dialogue.moves, dialogue.places, dialogue.prompts, strict=False)
        if move.role == "tool_call"
    ]


def call_of(move: Turn, turn: int, stance: Stance, form: str | None = None, *, pending: bool = False) -> Call:
    outcome = outcome_of(move)
    if outcome == "succeeded" and form is not None and _form(move) not in (None, form):
        outcome = "failed"
    return Call(turn, move.text, move.arguments, outcome, stance, pending)


def usual_forms(dialogues: Iterable[Dialogue]) -> dict[str, str]:
    """The form that each tool's results keep to. An outage's message, however worded, lacks that form."""
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for move in (move for dialogue in dialogues for move in dialogue.moves):
        if (form := _form(move)) is not None and outcome_of(move) != "failed":
            seen[move.text][form] += 1
    return {
        tool: form
        for tool, counts in seen.items()
        for form, count in counts.most_common(1)
        if form and count >= max(PARAMETERS.form_results, PARAMETERS.form_share * counts.total())
    }


def _form(call: Turn) -> str | None:
    """A result's opening bracket and first key, or "" for text. A cut result may have lost its first key."""
    if call.result is None or _ENDS_CUT.search(call.result[-50:]):
        return None
    return "".join(found[0].split()) if (found := _FORM.match(call.result.strip())) else ""


def comparable(value: Any) -> str:
    """Arguments as text that is equal where they mean the same, as 100, 100.0 and "100" do."""
    if not isinstance(value, dict | list):
        text = value if isinstance(value, str) else json.dumps(value)
        return text.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(text) else text
    # How much of a cut value is left depends on its neighbours, and its hash does not.
    last = value.get(REST) if isinstance(value, dict) else next(reversed(value), None)
    if isinstance(last, str) and _CUT.fullmatch(last):
        return last
    if isinstance(value, list):
        return f"[{','.join(map(_nested, value))}]"
    return f"{{{','.join(sorted(f'{json.dumps(key)}:{_nested(item)}' for key, item in value.items()))}}}"


def _nested(value: Any) -> str:
    """The length keeps ["a,b"] apart from ["a", "b"]."""
    return f"{len(text := comparable(value))}:{text}"


def values_named(arguments: Any, name: str) -> list[str]:
    """An argument's values, at the least depth that has any. With dots, a name may also be a path."""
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
        level = [item for own in level for item in (own.values() if isinstance(own, dict) else own)]
    return []
