"""Put into words what changed in a window, and where one conversation left the procedure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from offscript.detector import END, NEW, PARAMETERS, START, Score, Steps, step_name
from offscript.drift.step_frequency import Shift
from offscript.drift.verdict import Change, ChangeKind
from offscript_consumers.conversation import Turn

MOST_CHANGES = 8


def describe_shifts(shifts: Sequence[Shift], steps: Steps) -> list[Change]:
    """The largest first. A step that goes takes its transitions with it, so those are left out."""
    moved = [shift for shift in shifts if max(shift.plain, shift.adjusted) >= PARAMETERS.listed_from]
    ranked = sorted(moved, key=lambda shift: -_importance(shift))
    changes: list[Change] = []
    for shift in ranked:
        told = {change.step for change in changes if change.after is None}
        is_echo = shift.feature.kind == "transition" and bool(
            told & {shift.feature.step, shift.feature.after}
        )
        if shift.feature.kind == "repeat" and shift.live_share < shift.reference_share:
            is_echo = shift.feature.step in told
        if not is_echo and (change := _change(shift, shifts, steps)) is not None:
            changes.append(change)
    return changes[:MOST_CHANGES]


def _importance(shift: Shift) -> float:
    size = abs(shift.live_share - shift.reference_share)
    weight = {"step": 2.0, "repeat": 1.5, "transition": 1.0}[shift.feature.kind]
    return size * weight * (1.0 if shift.adjusted >= PARAMETERS.listed_from else 0.6)


def _change(shift: Shift, shifts: Sequence[Shift], steps: Steps) -> Change | None:
    (feature, step, after), rose = shift.feature, shift.live_share > shift.reference_share
    kind: ChangeKind = "appeared" if rose else "vanished"
    if NEW in (step, after):
        if feature != "step" or not rose:
            return None
        kind, after = "new_step", _usually_after(shifts)
        words = "new step" if after is None else f"new step after {_label(after, steps)}"
    elif after is not None:
        words = _transition(after, step, steps, rose=rose)
    elif feature == "repeat":
        kind = "repeats" if rose else "repeats_less"
        words = f"{_label(step, steps)} is repeated" + ("" if rose else " less often")
    else:
        words = f"{_label(step, steps)} " + ("appears more often" if rose else "is missing")
    return Change(kind, words, step, after, shift.reference_share, shift.live_share)


def _transition(after: int, step: int, steps: Steps, *, rose: bool) -> str:
    often = "more often" if rose else "less often"
    if after == START:
        return f"the agent {'never speaks' if step == END else f'opens with {_label(step, steps)}'} {often}"
    if step == END:
        return f"conversations end after {_label(after, steps)} {often}"
    return f"{_label(step, steps)} follows {_label(after, steps)} {often}"


def _usually_after(shifts: Sequence[Shift]) -> int | None:
    """The step that new ones follow, if one stands out."""
    rises = {
        shift.feature.after: shift.live_share - shift.reference_share
        for shift in shifts
        if shift.feature.step == NEW
    }
    overall = rises.pop(None)
    commonest = max(rises, key=rises.__getitem__, default=None)
    return commonest if commonest is not None and rises[commonest] >= overall / 2 else None


def _label(step: int, steps: Steps) -> str:
    if step < 0:
        return steps.name(step)
    return f"the tool {steps.name(step)}" if steps.is_tool[step] else f'"{steps.name(step)}"'


def pointed_at(score: Score, changes: Sequence[Mapping[str, Any]]) -> Score:
    """As an example of a missing step, a conversation should show where it lacks that step."""
    if not changes or changes[0]["kind"] != "vanished" or changes[0]["after"] is not None:
        return score
    if (missing := changes[0]["step"]) in score.expected_steps:
        return score
    # Steps are numbered in their usual order.
    later = (turn for turn, step in enumerate(score.steps) if step is not None and step > missing)
    return replace(score, worst_turn=next(later, len(score.steps)), expected_steps=(missing,))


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
    }
