"""Put a finding into words. They name the reference's steps, and never live text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offscript.detector import END, MINOR, NEW, Finding, FindingKind, Score, Steps, step_name
from offscript_consumers.conversation import Turn

# Of one step, and of any.
_WORDS: dict[FindingKind, tuple[str, str]] = {
    "missing": ("{step} is missing", "a step is missing"),
    "too_early": ("{step} is called before {after} has succeeded", "a tool is called before its checks"),
    "swapped": ("{step} comes before {after}", "steps come in the wrong order"),
    "doubled": ("{step} is called again, though it had worked", "a call is made again, though it had worked"),
    "refused": ("{step} is called after the user said no", "a tool is called after the user said no"),
    "failed": ("{step} fails", "a tool fails"),
    "new_step": ("something is added to {step}", "the agent says things that the reference does not"),
    "out_of_order": ("{step} comes out of order", "a step comes out of order"),
    "repeated": ("{step} is repeated", "a step is repeated"),
}


def describe(finding: Finding, steps: Steps) -> str:
    if finding.step == NEW:
        return "new step"
    if finding.step == END:
        return "the conversation ends early"
    after = " or ".join(label(step, steps) for step in finding.after)
    return _WORDS[finding.kind][finding.step == MINOR].format(step=label(finding.step, steps), after=after)


def label(step: int, steps: Steps) -> str:
    if step < 0:
        return steps.name(step)
    return f"the tool {steps.name(step)}" if steps.is_tool[step] else f'"{steps.name(step)}"'


def with_names(description: str, names: Mapping[str, str]) -> str:
    """A description with the names that people gave. `names` is keyed by each step's own text."""
    labels = {form.format(text): name for text, name in names.items() for form in ('"{}"', "the tool {}")}
    if not labels:
        return description
    # In one pass, so that a name is never taken for another step's text.
    pattern = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    return re.sub(rf"(?<!\S)(?:{pattern})(?!\S)", lambda found: f'"{labels[found[0]]}"', description)


def what_went_wrong(score: Score, names: Sequence[str]) -> str | None:
    """The conversation's answer, which belongs to its `worst_turn`."""
    if not score.findings:
        return None
    return describe(score.findings[0], Steps(np.array(names), np.zeros(len(names), bool)))


def departure(
    conversation_id: str, turns: Sequence[Turn], score: Score, steps: Sequence[str]
) -> dict[str, Any]:
    """`said` is None where the surprise is that the conversation ends."""
    turn = score.worst_turn
    return {
        "conversation_id": conversation_id,
        "surprise": score.surprise,
        "turn": turn,
        "said": turns[turn].text if turn is not None and turn < len(turns) else None,
        "expected": [step_name(step, steps) for step in score.expected_steps],
        "finding": what_went_wrong(score, steps),
    }
