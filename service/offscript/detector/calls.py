"""A conversation's tool calls: on whose word each was made, and how it went."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from offscript.detector.consent import Consent, Stance
from offscript.detector.dialogue import Dialogue
from offscript.detector.parameters import PARAMETERS
from offscript_consumers.conversation import Turn

# How programs begin a report of failure, as text or as an object's first key.
_ERROR = re.compile(
    r"""\W{0,4}(\w{0,30}(error|exception)s?|traceback|failed|failure)\b(?!["']: ?(null|none|false|""|\[]))""",
    re.IGNORECASE,
)
_FORM = re.compile(r"""\{\s*["'][^"']{0,40}["']|\[""")


@dataclass(frozen=True, slots=True)
class Call:
    turn: int
    tool: str
    arguments: Any
    failed: bool
    # It neither failed nor answered "false", so trying it again is no retry.
    worked: bool
    # Of the user's latest turn.
    stance: Stance

    def repeats(self, earlier: "Call") -> bool:
        return self.arguments is not None and bool(self.arguments == earlier.arguments)

    def value_of(self, name: str) -> str | None:
        """As text, since one tool may take an id as a number and the next as a string."""
        value = self.arguments.get(name) if isinstance(self.arguments, dict) else None
        return value if value is None or isinstance(value, str) else json.dumps(value, sort_keys=True)

    def shares(self, other: "Call", names: Iterable[str]) -> bool:
        """Of these arguments, those that this call has."""
        return all(self.value_of(name) in (None, other.value_of(name)) for name in names)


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


def call_of(move: Turn, turn: int, stance: Stance, form: str | None = None) -> Call:
    result = (move.result or "").strip()
    failed = _says_failed(move) or (move.result is not None and form not in (None, _form(result)))
    return Call(turn, move.text, move.arguments, failed, not failed and result.lower() != "false", stance)


def usual_forms(dialogues: Iterable[Dialogue]) -> dict[str, str]:
    """An outage words its message in any way, and the one thing that it lacks is the usual form."""
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for move in (move for dialogue in dialogues for move in dialogue.moves):
        if move.result is not None and not _says_failed(move):
            seen[move.text][_form(move.result.strip())] += 1
    return {
        tool: form
        for tool, counts in seen.items()
        for form, count in counts.most_common(1)
        if form and count >= max(PARAMETERS.form_results, PARAMETERS.form_share * counts.total())
    }


def _says_failed(call: Turn) -> bool:
    return call.error or bool(_ERROR.match((call.result or "").lstrip()))


def _form(result: str) -> str:
    """A list, an object with a certain first key, or else none."""
    return "".join(found[0].split()) if (found := _FORM.match(result)) else ""
