"""What a reference has learned, which of its dialogues look wrong, and what it can detect."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from offscript.detector import FAULTS, PARAMETERS, Departure, Dialogue, Pattern, Score, departure
from offscript.monitor.window_test import Strictness
from offscript.references.reference import Reference

# Tukey's fence for values that are far out, in interquartile ranges.
ODD_RANGES = 3.0
MOST_ODD = 10
SHARES = np.linspace(0.05, 1, 20)
TRIALS = 5


@dataclass(frozen=True)
class StepReport:
    name: str
    is_tool: bool
    share: float
    # The share of conversations that must skip the step for a window to drift. None if all would not do.
    loss_detected_from: float | None


@dataclass(frozen=True)
class QualityReport:
    steps: list[StepReport]
    # Best kept first: a rule's words, the dialogues that it applies to, and the dialogues that break it.
    rules: list[tuple[str, int, int]]
    # The words for each kind of fault that kept dialogues show, and their ids.
    faults: dict[str, list[str]]
    set_aside: int
    odd_dialogues: list[Departure]
    # The share of conversations that must take their later steps out of order for a window to drift.
    disorder_detected_from: float | None


def assess(reference: Reference, strictness: Strictness, window: int) -> QualityReport:
    """Detection is estimated by spoiling the reference's own dialogues, each scored held out."""
    fit, rng = reference.detector, np.random.default_rng(0)
    healthy = fit.baseline.scores[: len(fit.exemplars)]
    windows = rng.integers(len(healthy), size=(TRIALS, min(window, 500)))

    def detected_from(spoiled: list[Score]) -> float | None:
        def is_detected(share: float) -> bool:
            count = round(share * windows.shape[1])
            mixed = ([(spoiled if n < count else healthy)[i] for n, i in enumerate(w)] for w in windows)
            return sum(reference.window_test.compare(w, strictness).drifted for w in mixed) > TRIALS / 2

        index = bisect_left(SHARES, True, key=is_detected)
        return float(SHARES[index]) if index < len(SHARES) else None

    steps, shares = [], fit.baseline.has.mean(axis=0).tolist()
    for step in fit.steps.listed:
        lacking = [replace(s, steps=tuple(n for n in s.steps if n != step.number)) for s in healthy]
        steps.append(StepReport(step.text, step.is_tool, shares[step.number], detected_from(lacking)))
    disorder = detected_from(fit.score_held_out(_disordered(dialogue, rng) for dialogue in fit.exemplars))
    clear = (habit for habit in fit.procedure.habits if habit.weight() > PARAMETERS.clear_finding)
    rules = [(rule.in_words(), support, exceptions) for rule, support, exceptions in clear]
    faults = defaultdict(list)
    for position, score in zip(fit.kept, fit.baseline.scores, strict=True):
        for kind in sorted({finding.kind for finding in score.findings}.intersection(FAULTS)):
            faults[str(Pattern(kind))].append(reference.conversations[position].conversation_id)
    return QualityReport(steps, rules, dict(faults), len(fit.set_aside), _odd_dialogues(reference), disorder)


def _odd_dialogues(reference: Reference) -> list[Departure]:
    """The dialogues that were set aside, and then the kept dialogues that are still far out."""
    fit = reference.detector
    low, high = np.quantile(fit.baseline.surprises, [0.25, 0.75])
    far_out = fit.kept[fit.baseline.surprises > high + ODD_RANGES * max(high - low, 1)]
    held_out, found = dict(zip(fit.kept.tolist(), fit.baseline.scores, strict=True)), []
    for position in [*fit.set_aside.tolist(), *far_out.tolist()][: 10 * MOST_ODD]:
        odd = reference.conversations[position]
        score = held_out.get(position) or reference.score([odd])[0]
        found.append((position not in fit.set_aside, departure(odd, score, fit.steps.listed)))
    return [odd for _, odd in sorted(found, key=lambda pair: (pair[0], -pair[1].surprise))[:MOST_ODD]]


def _disordered(dialogue: Dialogue, rng: np.random.Generator) -> Dialogue:
    """The dialogue, with the later two thirds of its exchanges shuffled."""
    exchanges = np.split(np.arange(len(dialogue.turns)), dialogue.places[:-1])
    kept = 1 + len(dialogue.moves) // 3
    later = [exchanges[kept + index] for index in rng.permutation(len(exchanges) - kept)]
    order = np.concatenate(exchanges[:kept] + later)
    return Dialogue(tuple(dialogue.turns[turn] for turn in order), dialogue.vectors[order])
