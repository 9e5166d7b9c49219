"""Take the changes that a person has marked fine out of a score, with what they drag along.

Leaving out the conversations that show such a change would be simpler, but once every conversation
shows it, nothing would be watched.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from offscript.detector import MINOR, NEW, START, Finding, FindingKind, Score
from offscript.drift.step_frequency import Shift
from offscript.drift.verdict import ChangeKind

Cause = FindingKind | Literal["appeared", "reworded"]
_OF_STEPS: dict[ChangeKind, Cause] = {
    "vanished": "missing",
    "appeared": "appeared",
    "new_step": "new_step",
    "reworded": "reworded",
}
# After these, the next move is out of its usual context too.
_DISPLACING = ("missing", "appeared", "new_step", "swapped", "repeated", "doubled", "out_of_order")


@dataclass(frozen=True, slots=True)
class Excuse:
    """A change in one reference's step numbers, as `Change` has them. None stands for any step."""

    cause: Cause
    step: int | None
    after: int | None = None

    def covers(self, finding: Finding) -> bool:
        is_placed = self.after is None or self.after in finding.after
        return finding.kind == self.cause and self.step in (None, finding.step) and is_placed

    def covers_shift(self, shift: Shift) -> bool:
        cause = "missing" if shift.live_share < shift.reference_share else "appeared"
        return (self.cause, self.step) == (cause, shift.step)


def cause_of(kind: ChangeKind, finding: FindingKind | None) -> Cause | None:
    """None for a change so vague that to excuse it would be to excuse everything."""
    return finding or _OF_STEPS.get(kind)


def excused(score: Score, excuses: Sequence[Excuse]) -> Score:
    """The score as if these changes were part of the procedure."""
    steps, due, turns, dropped = list(score.steps), list(score.due), set(), set()
    for excuse in excuses:
        own = {finding for finding in score.findings if excuse.covers(finding)}
        shown = {finding.turn for finding in own}
        if excuse.cause == "new_step" and excuse.step in (None, NEW):
            for turn in _new_turns(score, excuse.after):
                steps[turn] = MINOR
                shown.add(turn)
            own |= {f for f in score.findings if f.kind == "new_step" and f.turn in shown}
        elif excuse.cause == "missing" and excuse.step is not None and excuse.step not in steps:
            due[excuse.step] = 0
        elif excuse.cause == "appeared" and excuse.step in steps:
            shown.add(steps.index(excuse.step))
        elif excuse.cause == "repeated":
            # A conversation's findings hold only the first place at which its flow strays.
            shown |= set(_repeats(score, excuse.step))
        if excuse.cause in _DISPLACING:
            shown |= {_next_move(score, turn) for turn in shown}
        own |= {finding for finding in score.findings if _follows(finding, excuse, score, shown)}
        turns |= shown | {finding.turn for finding in own}
        dropped |= own
    findings = tuple(finding for finding in score.findings if finding not in dropped)
    # A turn at which something else went wrong stays surprising. Missing steps have a test of their own.
    turns -= {finding.turn for finding in findings if finding.kind != "missing"}
    surprise = _surprise_without(score, turns) if turns else score.surprise
    return replace(score, surprise=surprise, steps=tuple(steps), due=tuple(due), findings=findings)


def _new_turns(score: Score, after: int | None) -> Iterator[int]:
    before = START
    for turn, step in enumerate(score.steps):
        if step == NEW:
            if after in (None, before):
                yield turn
        elif step is not None and step != MINOR:
            before = step


def _repeats(score: Score, wanted: int | None) -> Iterator[int]:
    for turn, step in enumerate(score.steps):
        if step is not None and step >= 0 and wanted in (None, step) and score.steps.index(step) < turn:
            yield turn


def _next_move(score: Score, turn: int) -> int:
    later = range(turn + 1, len(score.steps))
    return next((move for move in later if score.steps[move] is not None), len(score.steps))


def _follows(finding: Finding, excuse: Excuse, score: Score, turns: set[int]) -> bool:
    """Whether it is a consequence of the change, which shows at these turns."""
    if finding.kind == "out_of_order":
        return finding.turn in turns
    if finding.kind == "too_early" and excuse.cause == "missing":
        return excuse.step in finding.after and excuse.step not in score.steps
    if finding.kind == "too_early" and excuse.cause == "failed":
        return any(excuse.covers(other) and other.step in finding.after for other in score.findings)
    return False


def _surprise_without(score: Score, turns: set[int]) -> float:
    """An estimate, since a score keeps each move's cost and not the sums. A cost lasts until it
    has faded, which takes the longer the larger it is, or until the conversation ends.
    """
    costs = [(turn, cost) for turn, cost in enumerate(score.turn_surprise) if cost]
    weights = {turn: cost * min(cost, len(score.steps) + 1 - turn) for turn, cost in costs}
    share = sum(weights[turn] for turn in weights.keys() - turns) / (sum(weights.values()) or 1)
    # The cost of the end is not kept, and must not be charged to the other moves.
    return min(share * score.surprise, sum(cost for turn, cost in costs if turn not in turns))
