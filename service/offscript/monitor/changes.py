"""What changed in a window: the steps whose share moved, and the findings that became common."""

from collections import Counter
from collections.abc import Iterator, Sequence

from offscript.detector import FAULTS, MINOR, NEW, PARAMETERS, START, Pattern, Score, Step, step_at
from offscript.monitor.statistics import LEAST_MOVE, Shift, patterns_of
from offscript.monitor.verdict import Change


def of_shift(shift: Shift, scores: Sequence[Score], steps: Sequence[Step]) -> Change:
    step = step_at(steps, shift.step)
    if shift.live_share < shift.reference_share:
        return Change(Pattern("missing", step), 1 - shift.reference_share, 1 - shift.live_share)
    after: tuple[Step, ...] = ()
    if shift.step == NEW:
        before = Counter(next(iter(new_turns(score).values())) for score in scores if NEW in score.steps)
        after = tuple(step_at(steps, n) for n, count in before.most_common(1) if count >= before.total() / 2)
    return Change(Pattern("appeared", step, after), shift.reference_share, shift.live_share)


def new_turns(score: Score) -> dict[int, int]:
    """The turns that are new to the reference, each with the known step before it."""
    before, found = START, {}
    for turn, step in enumerate(score.steps):
        if step == NEW:
            found[turn] = before
        elif step is not None and step != MINOR:
            before = step
    return found


def of_findings(
    scores: Sequence[Score], steps: Sequence[Step], usual: dict[Pattern, float]
) -> Iterator[Change]:
    """Each kind of finding at its commonest steps, or wherever it occurs if no step stands out."""
    shares = shares_of(scores, steps)
    rises = {pattern: share - usual.get(pattern, 0) for pattern, share in shares.items()}
    for whole in [p for p in shares if p == Pattern(p.kind) and p.kind != "missing"]:
        least = max(rises[whole] / 2, LEAST_MOVE)
        leading = [p for p in shares if p.kind == whole.kind and p != whole and rises[p] >= least]
        # A check that is skipped before several tools is one change, and before one tool it names that tool.
        for check in [p for p in leading if p.step is None]:
            own = [p for p in shares if p.kind == check.kind and p.after == check.after and p.step]
            leading = [p for p in leading if p not in (own if len(own) > 1 else [check])]
        # Likewise a fault, so that marking it fine covers every tool.
        if whole.kind in FAULTS:
            leading = [p for p in leading if shares[p] == shares[whole]][:1]
        if max((rises[p] for p in leading), default=0) < PARAMETERS.one_step_share * rises[whole]:
            leading.append(whole)
        for pattern in leading:
            if rises[pattern] >= LEAST_MOVE:
                yield Change(pattern, usual.get(pattern, 0), shares[pattern])


def shares_of(scores: Sequence[Score], steps: Sequence[Step]) -> dict[Pattern, float]:
    """The share of conversations with each pattern."""
    counts = Counter[Pattern]()
    for score in scores:
        patterns = (Pattern.of(one, steps) for finding in score.findings for one in patterns_of(finding))
        counts.update(dict.fromkeys(patterns, 1))
    return {pattern: count / len(scores) for pattern, count in counts.items()}
