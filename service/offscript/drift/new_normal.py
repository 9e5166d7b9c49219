"""A verdict's changes, worded as what would be normal if the window became the reference."""

from collections.abc import Sequence
from dataclasses import replace

from offscript.detector import Finding, Score, Steps
from offscript.drift.explanation import describe
from offscript.drift.verdict import Change, Verdict

# A step that is left in less than this part of the conversations that had it counts as gone.
GONE_SHARE = 0.1


def new_normal(verdict: Verdict, scores: Sequence[Score], steps: Steps) -> list[Change]:
    """`scores` are those that the verdict was made from."""
    findings = {describe(finding, steps): finding for score in scores for finding in score.findings}
    return [
        replace(change, description=_words(change, findings.get(change.description), steps))
        for change in verdict.changes
    ]


def _words(change: Change, finding: Finding | None, steps: Steps) -> str:
    if change.step is None or change.step < 0:
        return change.description
    name = _name(change.step, steps)
    verb = "called" if steps.is_tool[change.step] else "asked" if name.endswith('?"') else "said"
    if change.kind == "vanished":
        is_gone = change.live_share < GONE_SHARE * change.reference_share
        return f"{name} is no longer {verb}" if is_gone else f"{name} is {verb} less often"
    if change.kind == "appeared":
        return f"{name} is {verb} more often"
    if finding is not None and finding.kind in ("too_early", "swapped") and finding.after:
        return f"{name} no longer comes after {' or '.join(_name(step, steps) for step in finding.after)}"
    return change.description


def _name(step: int, steps: Steps) -> str:
    return steps.name(step) if step < 0 or steps.is_tool[step] else f'"{steps.name(step)}"'
