"""What went wrong in a conversation, and at which turn. Every surface shows this one answer."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from offscript.arrays import Bools, Floats
from offscript.detector.dialogue import Dialogue
from offscript.detector.model import MEANING, REPETITION, WORDING
from offscript.detector.observation import Knowledge, Observed
from offscript.detector.parameters import PARAMETERS
from offscript.detector.score import END, NEW, Finding, FindingKind, Score

T = TypeVar("T")

# Stored with every score, and more would be noise.
DIGITS = 2
_SIGNS_OF: dict[int, FindingKind] = {WORDING: "new_step", MEANING: "new_step", REPETITION: "repeated"}


def score_of(known: Knowledge, seen: Observed, chances: Floats, false_alarm_rate: float) -> Score:
    """`chances` are those that the conversation calls for each step."""
    dialogue, limit = seen.dialogue, known.limits.at(false_alarm_rate)
    is_above = seen.pressure(known.limits) > limit
    # The flag cannot wait to see whether a tool call follows. A finding can, and never blames narration.
    flagged, blamed = _first(is_above), _first(is_above & ~dialogue.narrates[:-1])
    found = [*_missing(known, seen, chances), *_breaches(known, seen, chances), *_inverted(known, seen)]
    if blamed is not None and (seen.strayed[blamed] > seen.breached[blamed] or not found):
        found.append(_strayed(seen, blamed, false_alarm_rate))
    findings = _in_order(found, None if blamed is None else int(dialogue.places[blamed]))
    weights = [signal.weight * known.scales.weights[0] for signal in PARAMETERS.signals]
    by_move = seen.flow.costs.clip(0) @ weights + np.diff(seen.breached, prepend=0)
    return Score(
        surprise=seen.surprise,
        off_track_turn=None if flagged is None else int(dialogue.places[flagged]),
        turn_surprise=_by_turn(dialogue, _rounded(by_move[:-1])),
        steps=_by_turn(dialogue, seen.path.tolist()),
        worst_turn=int(dialogue.places[_worst_move(seen, findings)]),
        expected_steps=tuple(step for step, _ in expected(seen, findings)),
        request=_rounded(seen.request),
        due=_rounded(chances),
        findings=findings,
        new_wording=round(seen.flow.new_wording, DIGITS),
    )


def _first(moves: Bools) -> int | None:
    return int(moves.argmax()) if moves.any() else None


def _missing(known: Knowledge, seen: Observed, chances: Floats) -> Iterator[Finding]:
    if not seen.dialogue.finished:
        return
    # A rule that misses a step says that it was called for, too.
    wanted: dict[int, float] = defaultdict(float)
    for breach, _, rule, weight in seen.broken:
        if breach == "missing" or (breach == "too_early" and len(rule.after) == 1):
            step = known.steps.tools[(rule.after or rule.step)[0]]
            wanted[step] = max(wanted[step], weight)
    for step in np.flatnonzero(~seen.has).tolist():
        weight = -math.log(max(1 - chances[step], PARAMETERS.least_chance))
        if wanted[step] > PARAMETERS.clear_finding:
            weight = max(weight, wanted[step])
        due = seen.due[:, step]
        move = int((due >= PARAMETERS.due_share * due.max()).argmax())
        if weight > PARAMETERS.least_finding:
            yield Finding("missing", int(seen.dialogue.places[move]), step, round(weight, DIGITS))


def _breaches(known: Knowledge, seen: Observed, chances: Floats) -> Iterator[Finding]:
    for breach, turn, rule, weight in seen.broken:
        after = tuple(known.steps.tools[tool] for tool in rule.after)
        # In talk, what came first is often only what the same requests call for, and this one may not.
        if after and known.scales.talk > 0.5:
            is_called_for = any(seen.has[step] or chances[step] > PARAMETERS.called_for for step in after)
            if not is_called_for or weight <= PARAMETERS.least_precedence:
                continue
        if breach != "missing" and weight > PARAMETERS.least_finding:
            yield Finding(breach, turn, known.steps.tools[rule.step[0]], round(weight, DIGITS), after)


def _inverted(known: Knowledge, seen: Observed) -> Iterator[Finding]:
    move, awaited, weight = known.order.worst_inversion(seen.path, held_out=seen.held_out) or (0, 0, 0)
    if weight > PARAMETERS.least_inversion:
        turn = int(seen.dialogue.places[move])
        yield Finding("swapped", turn, int(seen.path[move]), round(weight, DIGITS), (awaited,))


def _strayed(seen: Observed, flagged: int, false_alarm_rate: float) -> Finding:
    move, signal = seen.flow.departure(flagged)
    step = int(np.append(seen.path, END)[move])
    kind = "new_step" if step == NEW else _SIGNS_OF.get(signal, "out_of_order")
    weight = max(-math.log(false_alarm_rate), PARAMETERS.clear_finding)
    return Finding(kind, int(seen.dialogue.places[move]), step, round(weight, DIGITS))


def _in_order(found: Sequence[Finding], flagged_turn: int | None) -> tuple[Finding, ...]:
    """The earliest of the clear ones first, since what follows a fault is often its consequence."""
    last = math.inf if flagged_turn is None else flagged_turn
    return tuple(
        sorted(found, key=lambda f: (f.turn > last, -min(f.weight, PARAMETERS.clear_finding), f.turn))
    )


def _worst_move(seen: Observed, findings: Sequence[Finding]) -> int:
    if findings:
        return int(np.searchsorted(seen.dialogue.places, findings[0].turn))
    return seen.flow.departure(seen.flow.peak)[0]


def expected(seen: Observed, findings: Sequence[Finding]) -> list[tuple[int, float]]:
    """What should have come at the worst turn, with its chance."""
    if findings and (lead := findings[0]).kind in ("missing", "too_early", "swapped"):
        return [(step, 1 - math.exp(-lead.weight)) for step in lead.after or (lead.step,)]
    return seen.likely(_worst_move(seen, findings))


def _rounded(values: Floats) -> tuple[float, ...]:
    return tuple(values.astype(float).round(DIGITS).tolist())


def _by_turn(dialogue: Dialogue, by_move: Sequence[T]) -> tuple[T | None, ...]:
    values = dict(zip(dialogue.places[:-1].tolist(), by_move, strict=True))
    return tuple(values.get(turn) for turn in range(len(dialogue.turns)))
