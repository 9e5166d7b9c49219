"""Take the patterns that a person has marked fine out of a score, with their consequences.

Leaving out the conversations that show such a pattern would be simpler, but once every conversation
shows it, nothing would be watched.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from offscript.detector import FAULTS, MINOR, NEW, Finding, Pattern, Score
from offscript.monitor.changes import new_turns

# After these, the next move is out of its usual context too.
_DISPLACING = ("missing", "appeared", "new_step", "swapped", "repeated", "doubled", "out_of_order")
# These take the place of the rest of the task.
_CUTTING_SHORT = ("stalled", "unsent_call", "no_reply")


def excused(score: Score, fine: Sequence[Pattern]) -> Score:
    """The score as if these patterns were part of the procedure."""
    steps, due, turns, dropped = list(score.steps), list(score.due), set(), set()
    for pattern in fine:
        own, step = set(filter(pattern.covers, score.findings)), pattern.number
        shown = {finding.turn for finding in own}
        if step == NEW or (step is None and pattern.kind == "new_step"):
            for turn, before in new_turns(score).items():
                if not pattern.after or pattern.after[0].number == before:
                    steps[turn] = MINOR
                    shown.add(turn)
            own |= {f for f in score.findings if f.kind == "new_step" and f.turn in shown}
        elif pattern.kind == "missing" and step is not None and step not in steps:
            due[step] = 0
        elif pattern.kind == "appeared" and step in steps:
            shown.add(steps.index(step))
        elif pattern.kind == "repeated":
            # A conversation's findings hold only the first place at which its flow strays.
            shown |= set(_repeats(score, step))
        elif pattern.kind in FAULTS and own:
            is_cut, tools = pattern.kind in _CUTTING_SHORT, {finding.step for finding in own}
            caused = {n for n in range(len(due)) if n in tools or (is_cut and n not in steps)}
            due = [0 if n in caused and n not in steps else chance for n, chance in enumerate(due)]
            shown |= {turn for turn, n in enumerate(steps) if n in caused or (is_cut and n in (NEW, MINOR))}
            steps = [MINOR if n == NEW and turn in shown else n for turn, n in enumerate(steps)]
            own |= {
                f for f in score.findings if f.kind not in FAULTS and (f.step in caused or f.turn in shown)
            }
        if pattern.kind in (*_DISPLACING, *FAULTS):
            shown |= {_next_move(score, turn) for turn in shown}
        own |= {finding for finding in score.findings if _follows(finding, pattern, score, shown)}
        turns |= shown | {finding.turn for finding in own}
        dropped |= own
    findings = tuple(finding for finding in score.findings if finding not in dropped)
    # A turn at which something else went wrong stays surprising. Missing steps have a test of their own.
    turns -= {finding.turn for finding in findings if finding.kind != "missing"}
    surprise = _surprise_without(score, turns) if turns else score.surprise
    return replace(score, surprise=surprise, steps=tuple(steps), due=tuple(due), findings=findings)


def _repeats(score: Score, wanted: int | None) -> Iterator[int]:
    for turn, step in enumerate(score.steps):
        if step is not None and step >= 0 and wanted in (None, step) and score.steps.index(step) < turn:
            yield turn


def _next_move(score: Score, turn: int) -> int:
    later = range(turn + 1, len(score.steps))
    return next((move for move in later if score.steps[move] is not None), len(score.steps))


def _follows(finding: Finding, pattern: Pattern, score: Score, turns: set[int]) -> bool:
    """Whether the finding is a consequence of the pattern, which shows at these turns."""
    if finding.kind == "out_of_order":
        return finding.turn in turns
    if finding.kind == "too_early" and pattern.kind == "missing":
        return pattern.number in finding.after and pattern.number not in score.steps
    if finding.kind == "too_early" and pattern.kind == "failed":
        return any(pattern.covers(other) and other.step in finding.after for other in score.findings)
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
