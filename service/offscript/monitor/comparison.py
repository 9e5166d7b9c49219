"""What one version of an agent does wrong by the standard of another.

The detector only knows what its own dialogues keep to. So a comparison takes each version as the standard in
turn: a step that was added is one that the old version lacks, and a mended rule is one that it breaks.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from offscript.arrays import Bools, Floats, Ints
from offscript.detector import MINOR, NEW, PARAMETERS, Finding, FindingKind, Sample, Score, Steps, outcome_of
from offscript.monitor.broken_rules import BREACHES
from offscript.monitor.statistics import design_effect, wilson_interval
from offscript.monitor.verdict import Verdict
from offscript_consumers.conversation import Conversation

# The false-alarm rate of each kind of test, in one direction, shared among its tests. Most goes to
# the loss of a usual step. They add up to more than is measured, since the tests overlap.
RATES = {"lost": 0.06, "gained": 0.008, "branch": 0.002, "gone": 0.001, "rule": 0.004, "flow": 0.002}
# With thousands of conversations any two samples differ, so a smaller move in a share never counts.
LEAST_MOVE = 0.08
# In other words a spoken step is now and then mistaken.
LEAST_MOVE_IF_REWORDED = 0.25
# A step's fall is the users' doing if they call for it less by more than this part of the fall.
MOST_EXPLAINED = 0.67
# Steps that go together predict each other's absence, so one that keeps under this part is tested plainly.
GONE = 0.25
# Some requests break rules far more than others, so with other requests the variance counts this many times.
TRAFFIC_DOUBT = 2.0
# Less than this cannot be significant, and would only thin out the rate of the other tests.
FEWEST_OCCURRENCES = 6


@dataclass(frozen=True, eq=False)
class View:
    """Both versions, as the detector of one of them sees them."""

    steps: Steps
    telling: Bools
    # All of its own conversations, held out. The other version has its odd ones too, so none is set aside.
    own: Sequence[Sample]
    families: Ints
    other: Sequence[Score]
    verdict: Verdict
    # Of each version, in the same order.
    own_conversations: Sequence[Conversation]
    other_conversations: Sequence[Conversation]
    is_old: bool


@dataclass(frozen=True, eq=False)
class Lapse:
    """Something that more of the other version's conversations show."""

    # Its step is `MINOR` if it stands for any. None stands for a surprising conversation.
    finding: Finding | None
    own_share: float
    other_share: float
    # For the other's share less its own.
    interval: tuple[float, float]
    # The other's conversations that show it, each with its turn, the clearest first.
    turns: Mapping[int, int]


def lapses(view: View) -> list[Lapse]:
    found = [*_lost_steps(view), *_findings(view)]
    return found or list(_surprises(view))


def _lost_steps(view: View) -> Iterator[Lapse]:
    """Users' requests move a step's share too, so it is held against what these conversations call for."""
    live = Sample.of(view.other)
    lacked, lacks = 1 - np.concatenate([part.has for part in view.own])[:, :NEW], 1 - live.has[:, :NEW]
    was_due = np.concatenate([part.due for part in view.own])
    is_usual = 1 - lacked.mean(axis=0) >= PARAMETERS.usual_share
    tested = view.telling & ((1 - lacked).sum(axis=0) >= FEWEST_OCCURRENCES)
    if view.verdict.wording_changed:
        # One step may be put in two ways, and then seem to be two branches of which the other lacks one.
        tested &= is_usual | view.steps.is_tool
    for step in np.flatnonzero(tested).tolist():
        own, other, own_due, due = lacked[:, step], lacks[:, step], was_due[:, step], live.due[:, step]
        if (fall := other.mean() - own.mean()) < _least_move(view, step):
            continue
        kind = "branch" if not is_usual[step] else "lost" if view.is_old else "gained"
        rate = RATES[kind] / (tested & (is_usual == is_usual[step])).sum()
        # An absence says the more, the surer it is that the step was called for.
        is_skipped = _has_risen(own_due * own, due * other, view.families, rate)
        is_explained = own_due.mean() - due.mean() > MOST_EXPLAINED * fall
        is_gone = 1 - other.mean() <= GONE * (1 - own.mean()) and not view.verdict.traffic_changed
        if (is_skipped and not is_explained) or (
            is_gone and _has_risen(own, other, view.families, RATES["gone"] / tested.sum())
        ):
            rows = [row for row in np.argsort(-due, kind="stable").tolist() if other[row]]
            turns = {row: _turn_without(step, view.other[row]) for row in rows}
            yield _lapse(Finding("missing", 0, step, 0), own, other, view.families, turns)


def _turn_without(step: int, score: Score) -> int:
    """The first that came in its place. Steps are numbered in their usual order."""
    named = (f.turn for f in score.findings if (f.kind, f.step) == ("missing", step))
    later = (turn for turn, taken in enumerate(score.steps) if taken is not None and taken > step)
    return next(named, next(later, len(score.steps)))


def _findings(view: View) -> Iterator[Lapse]:
    """Each kind at the steps at which it rose, or as a whole if it rose at none in particular."""
    starts = np.cumsum([0, *map(len, view.own)]).tolist()
    own_found = [
        (at + row, f) for at, part in zip(starts, view.own, strict=False) for row, f in part.findings
    ]
    other_found = [(row, f) for row, score in enumerate(view.other) for f in score.findings]
    own = _grouped([*own_found, *_failures(view.own_conversations, view.steps)])
    other = _grouped([*other_found, *_failures(view.other_conversations, view.steps)])
    tested = [group for group in other if len(other[group]) + len(own[group]) >= FEWEST_OCCURRENCES]
    named: set[FindingKind] = set()
    doubt = TRAFFIC_DOUBT if view.verdict.traffic_changed else 1
    for group in sorted(tested, key=lambda group: group.step == MINOR):
        is_rule = group.kind in BREACHES
        # New words look like additions and disorder, so then only the surprise as a whole judges the flow.
        if (group.step == MINOR and group.kind in named) or (view.verdict.wording_changed and not is_rule):
            continue
        had, has = _marked(own[group], starts[-1]), _marked(other[group], len(view.other))
        rate = RATES["rule" if is_rule else "flow"] / sum((g.kind in BREACHES) == is_rule for g in tested)
        least = _least_move(view, group.step) if group.kind == "swapped" else LEAST_MOVE
        if has.mean() - had.mean() >= least and _has_risen(had, has, view.families, rate, doubt):
            named.add(group.kind)
            yield _lapse(group, had, has, view.families, _worst_first(other[group], view))


def _failures(conversations: Sequence[Conversation], steps: Steps) -> Iterator[tuple[int, Finding]]:
    """The detector has no finding for a tool that often fails anyway, nor for one that it does not know."""
    tools = {steps.name(step): step for step in np.flatnonzero(steps.is_tool).tolist()}
    for row, conversation in enumerate(conversations):
        for index, turn in enumerate(conversation.turns):
            if turn.role == "tool_call" and outcome_of(turn) == "failed":
                yield row, Finding("failed", index, tools.get(turn.text, MINOR), 0)


def _grouped(findings: Sequence[tuple[int, Finding]]) -> dict[Finding, dict[int, int]]:
    groups: dict[Finding, dict[int, int]] = defaultdict(dict)
    for row, found in findings:
        if found.kind != "missing":
            if found.step != MINOR:
                groups[replace(found, turn=0, weight=0)].setdefault(row, found.turn)
            groups[Finding(found.kind, 0, MINOR, 0)].setdefault(row, found.turn)
    return groups


def _surprises(view: View) -> Iterator[Lapse]:
    """FlowKL knows nothing of the conversations that were set aside, so the share must rise with them too."""
    own = np.concatenate([part.surprises for part in view.own])
    high = 1.01 * np.quantile(own, 1 - PARAMETERS.unusual_share) + 1e-6
    turns = {row: score.worst_turn or 0 for row, score in enumerate(view.other) if score.surprise > high}
    had, has = (own > high).astype(float), _marked(turns, len(view.other))
    if "flowkl" in view.verdict.reasons and _has_risen(had, has, view.families, RATES["flow"]):
        yield _lapse(None, had, has, view.families, _worst_first(turns, view))


def _least_move(view: View, step: int) -> float:
    is_tool = step >= 0 and view.steps.is_tool[step]
    return LEAST_MOVE_IF_REWORDED if view.verdict.wording_changed and not is_tool else LEAST_MOVE


def _marked(rows: Mapping[int, int], size: int) -> Floats:
    return np.isin(range(size), list(rows)).astype(float)


def _worst_first(turns: Mapping[int, int], view: View) -> dict[int, int]:
    """The clearest are those in which this is what went wrong first."""
    scores = view.other
    rows = sorted(turns, key=lambda row: (scores[row].worst_turn != turns[row], -scores[row].surprise))
    return {row: turns[row] for row in rows}


def _has_risen(own: Floats, other: Floats, families: Ints, rate: float, doubt: float = 1) -> bool:
    """A one-sided test of two means, with the variance that they would have as one population."""
    variance = np.concatenate([own, other]).var() * (design_effect(own, families) / len(own) + 1 / len(other))
    return bool(other.mean() - own.mean() > -ndtri(rate) * math.sqrt(doubt * variance))


def _lapse(finding: Finding | None, had: Floats, has: Floats, families: Ints, turns: dict[int, int]) -> Lapse:
    """With Newcombe's (1998) interval. Near-duplicates count for less."""
    own, other = float(had.mean()), float(has.mean())
    own_low, own_high = wilson_interval(own, round(len(had) / design_effect(had, families)))
    low, high = wilson_interval(other, len(has))
    below, above = math.hypot(other - low, own_high - own), math.hypot(high - other, own - own_low)
    return Lapse(finding, own, other, (other - own - below, other - own + above), turns)
