"""What changed in a window: the steps whose share moved, and the findings that became common."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from offscript.arrays import Bools
from offscript.detector import MINOR, NEW, PARAMETERS, START, Finding, FindingKind, Sample, Score, Steps
from offscript.drift.excuses import Excuse
from offscript.drift.explanation import describe, label
from offscript.drift.step_frequency import Shift
from offscript.drift.verdict import Change, ChangeKind

MOST_CHANGES = 8
_KINDS: dict[FindingKind, ChangeKind] = {
    "new_step": "new_step",
    "repeated": "repeats",
    "out_of_order": "off_procedure",
    "swapped": "off_procedure",
}
# A lost step takes rules and order with it, and is their cause.
_LOSS_WEIGHT = 1.5


@dataclass(frozen=True, eq=False)
class Explained:
    change: Change
    # The conversations that show it, each with the turn at which it does.
    turns: Mapping[int, int]
    # The conversations that count towards its share, and the share that correct traffic would give.
    seen: Bools
    usual: float

    @property
    def importance(self) -> float:
        weight = _LOSS_WEIGHT if self.change.kind == "vanished" else 1
        return weight * (float(self.seen.mean()) - self.usual)


def explain(
    scores: Sequence[Score], baseline: Sample, shifts: Sequence[Shift], steps: Steps, *, is_reworded: bool
) -> list[Explained]:
    """The largest first. In other words a step is now and then mistaken, so only sure shifts count then."""
    moved = [
        _of_shift(shift, scores, steps)
        for shift in shifts
        if (shift.adjusted > 1 if is_reworded else max(shift.plain, shift.adjusted) >= PARAMETERS.listed_from)
    ]
    has_new = any(one.change.step == NEW for one in moved)
    found = [one for one in _of_findings(scores, baseline, steps) if not (has_new and one.change.step == NEW)]
    return sorted(moved + found, key=lambda one: -one.importance)[:MOST_CHANGES]


def turns_showing(change: Change, scores: Sequence[Score]) -> dict[int, int]:
    """The conversations that show a change in a step or a finding, each with the turn at which it does."""
    if change.finding is None and change.kind != "vanished":
        return {
            row: own.steps.index(change.step) for row, own in enumerate(scores) if change.step in own.steps
        }
    covers = Excuse(change.finding or "missing", change.step, change.after).covers
    first = (next(filter(covers, score.findings), None) for score in scores)
    return {row: finding.turn for row, finding in enumerate(first) if finding is not None}


def _of_shift(shift: Shift, scores: Sequence[Score], steps: Steps) -> Explained:
    step, shares = shift.step, (shift.reference_share, shift.live_share)
    has = np.array([step in score.steps for score in scores])
    if shift.live_share < shift.reference_share:
        change = Change("vanished", f"{label(step, steps)} is missing", step, None, *shares)
        usual = float(np.clip(1 - shift.expected_share, 0, 1))
        return Explained(change, turns_showing(change, scores), ~has, usual)
    change = Change("appeared", f"{label(step, steps)} appears more often", step, None, *shares)
    turns = turns_showing(change, scores)
    if step == NEW:
        before = Counter(_step_before(scores[row], turn) for row, turn in turns.items())
        commonest, count = before.most_common(1)[0]
        after = commonest if count >= len(turns) / 2 else None
        words = "new step" if after is None else f"new step after {label(after, steps)}"
        change = Change("new_step", words, step, after, *shares)
    return Explained(change, turns, has, float(np.clip(shift.expected_share, 0, 1)))


def _step_before(score: Score, turn: int) -> int:
    return [START, *(step for step in score.steps[:turn] if step is not None and step != MINOR)][-1]


def _of_findings(scores: Sequence[Score], baseline: Sample, steps: Steps) -> Iterator[Explained]:
    """Each kind of finding at its commonest step, or wherever it occurs if no step stands out."""
    live = _grouped((row, finding) for row, score in enumerate(scores) for finding in score.findings)
    own = _grouped(baseline.findings)

    def rise(group: Finding) -> float:
        return len(live[group]) / len(scores) - len(own.get(group, ())) / len(baseline)

    for whole in [group for group in live if group.step == MINOR]:
        parts = [group for group in live if group.kind == whole.kind and group != whole]
        leading = [group for group in parts if rise(group) >= max(rise(whole) / 2, PARAMETERS.listed_rise)]
        if not leading or max(map(rise, leading)) < PARAMETERS.one_step_share * rise(whole):
            leading.append(whole)
        for group in leading:
            if rise(group) >= PARAMETERS.listed_rise:
                seen, usual = np.isin(range(len(scores)), list(live[group])), len(own.get(group, ()))
                kind, usual_share = _KINDS.get(group.kind, "broken_rule"), usual / len(baseline)
                step, after = None if group == whole else group.step, next(iter(group.after), None)
                shares = usual_share, float(seen.mean())
                change = Change(kind, describe(group, steps), step, after, *shares, group.kind)
                yield Explained(change, live[group], seen, usual_share)


def _grouped(findings: Iterable[tuple[int, Finding]]) -> dict[Finding, dict[int, int]]:
    """The conversations of each, with their turns. Each is also filed under `MINOR`, for any step."""
    groups: dict[Finding, dict[int, int]] = defaultdict(dict)
    for row, found in findings:
        if found.kind != "missing":
            groups[Finding(found.kind, 0, found.step, 0, found.after)].setdefault(row, found.turn)
            groups[Finding(found.kind, 0, MINOR, 0)].setdefault(row, found.turn)
    return groups
