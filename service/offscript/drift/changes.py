"""Put what moved into words."""

from collections.abc import Sequence

from offscript.drift.shares import Shift
from offscript.drift.verdict import Change, ChangeKind
from offscript.flow.steps import END, NEW, START, Steps

MOST_CHANGES = 8
# Once a window is known to differ, weaker evidence is enough to say how.
LISTED_FROM = 0.7


def describe_shifts(shifts: Sequence[Shift], steps: Steps) -> list[Change]:
    """The largest first. A step that goes takes its transitions with it, so those are left out."""
    moved = [shift for shift in shifts if max(shift.plain, shift.adjusted) >= LISTED_FROM]
    ranked = sorted(moved, key=lambda shift: -_importance(shift))
    changes: list[Change] = []
    for shift in ranked:
        told = {change.step for change in changes if change.after is None}
        is_echo = shift.trait.kind == "transition" and bool(told & {shift.trait.step, shift.trait.after})
        if shift.trait.kind == "repeat" and shift.live_share < shift.reference_share:
            is_echo = shift.trait.step in told
        if not is_echo and (change := _change(shift, shifts, steps)) is not None:
            changes.append(change)
    return changes[:MOST_CHANGES]


def _importance(shift: Shift) -> float:
    size = abs(shift.live_share - shift.reference_share)
    weight = {"step": 2.0, "repeat": 1.5, "transition": 1.0}[shift.trait.kind]
    return size * weight * (1.0 if shift.adjusted >= LISTED_FROM else 0.6)


def _change(shift: Shift, shifts: Sequence[Shift], steps: Steps) -> Change | None:
    (trait, step, after), rose = shift.trait, shift.live_share > shift.reference_share
    kind: ChangeKind = "appeared" if rose else "vanished"
    if NEW in (step, after):
        if trait != "step" or not rose:
            return None
        kind, after = "new_step", _usually_after(shifts)
        words = "new step" if after is None else f"new step after {_label(after, steps)}"
    elif after is not None:
        words = _transition(after, step, steps, rose=rose)
    elif trait == "repeat":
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
        shift.trait.after: shift.live_share - shift.reference_share
        for shift in shifts
        if shift.trait.step == NEW
    }
    overall = rises.pop(None)
    commonest = max(rises, key=rises.__getitem__, default=None)
    return commonest if commonest is not None and rises[commonest] >= overall / 2 else None


def _label(step: int, steps: Steps) -> str:
    if step < 0:
        return steps.name(step)
    return f"the tool {steps.name(step)}" if steps.is_tool[step] else f'"{steps.name(step)}"'
