"""What changed in a window: the steps whose share moved, and the findings that became common."""

from collections import Counter
from collections.abc import Iterator, Sequence

from offscript.detector import MINOR, NEW, PARAMETERS, START, Pattern, Score, Step, step_at
from offscript.monitor.statistics import Shift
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
    for whole in [pattern for pattern in shares if pattern.step is None and pattern.kind != "missing"]:
        least = max(rises[whole] / 2, PARAMETERS.listed_rise)
        leading = [p for p in shares if p.kind == whole.kind and p != whole and rises[p] >= least]
        if max((rises[p] for p in leading), default=0) < PARAMETERS.one_step_share * rises[whole]:
            leading.append(whole)
        for pattern in leading:
            if rises[pattern] >= PARAMETERS.listed_rise:
                yield Change(pattern, usual.get(pattern, 0), shares[pattern])


def shares_of(scores: Sequence[Score], steps: Sequence[Step]) -> dict[Pattern, float]:
    """The share of conversations with each pattern. Each finding also counts for its kind at any step."""
    counts = Counter[Pattern]()
    for score in scores:
        patterns = (one for f in score.findings for one in (Pattern.of(f, steps), Pattern(f.kind)))
        counts.update(dict.fromkeys(patterns, 1))
    return {pattern: count / len(scores) for pattern, count in counts.items()}
