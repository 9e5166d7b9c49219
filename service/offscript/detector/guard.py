"""The guard: the first move at which a conversation has gathered too much evidence against it.

A fault tends to show in one way and to last, while a correct dialogue is odd now and then in any way.
So each sign has a CUSUM (Page, 1954) of its own, and one wild move cannot outweigh a run of odd ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from offscript.arrays import Floats
from offscript.detector.dialogue import Dialogue
from offscript.detector.model import NOVELTY, ORDER, REPETITION, Trace
from offscript.detector.parameters import PARAMETERS
from offscript.detector.steps import StepMatcher
from offscript.detector.surprise import evidence

_WEIGHTS, _LEAST_SPREADS, _AS_RESEMBLED, _AS_PREDICTED = np.array(PARAMETERS.guard_signs).T

# A sign's rarity is tabled over these standard deviations.
_GRID = np.linspace(-4, 16, 161)


@dataclass(frozen=True, eq=False)
class Guard:
    # States by signs: what each exemplar's moves showed when it was held out.
    usual: Floats
    # The signs' means, and their spreads.
    moments: Floats
    # Signs by `_GRID`: what a move adds to the evidence.
    costs: Floats
    # For each move, how much of a usual conversation is still to come. A false alarm costs more the
    # earlier it interrupts, so the limit starts twice as high and falls.
    remaining: Floats
    # The most evidence that each held-out dialogue gathered, in rising order.
    peaks: Floats

    def first_off_track(self, measured: Floats, trace: Trace, false_alarm_rate: float) -> int | None:
        # The conformal rank: a new healthy conversation exceeds it at no more than this rate.
        rank = int(np.ceil((len(self.peaks) + 1) * (1 - false_alarm_rate)))
        limit = self.peaks[min(rank, len(self.peaks)) - 1]
        if rank > len(self.peaks):
            # Rarer than the reference can show, so follow an exponential tail past its worst dialogue.
            tail = self.peaks[-len(self.peaks) // 5 :]
            limit += (tail.mean() - tail[0]) * np.log(1 / (false_alarm_rate * (len(self.peaks) + 1)))
        above = np.flatnonzero(
            self.evidence(unusual(measured, trace, self.usual)) > max(limit, PARAMETERS.least_guard_limit)
        )
        return int(above[0]) if len(above) else None

    def evidence(self, signs: Floats) -> Floats:
        costs = _looked_up(self.costs, (signs - self.moments[0]) / self.moments[1])
        remaining = self.remaining[np.arange(len(signs)).clip(max=len(self.remaining) - 1)]
        return np.asarray(
            (_WEIGHTS @ evidence(costs) ** PARAMETERS.evidence_power / (1 + remaining))
            ** (1 / PARAMETERS.evidence_power)
        )


def measure(dialogue: Dialogue, trace: Trace, steps: StepMatcher) -> Floats:
    """Moves, and the end, by signs."""
    chances = steps.chances(trace)
    before = np.maximum.accumulate(np.vstack([np.zeros_like(chances[:1]), chances[:-1]]))
    sizes = [(sum(length for length, _ in w.sentences), len(w.sentences)) for w in dialogue.wordings]
    return np.column_stack(
        [
            trace.signals[:, NOVELTY],
            1 - trace.best_match,
            1 - trace.predicted_match,
            trace.signals[:, [ORDER, ORDER, REPETITION]],
            (chances * before).sum(axis=1),
            np.maximum(np.append(0, trace.progress[:-1]) - trace.progress, 0),
            np.log1p(sizes),
        ]
    )


def unusual(measured: Floats, trace: Trace, usual: Floats) -> Floats:
    """Moves by signs. The end is left out, since a guard never knows that it has come."""
    forgiven = _AS_RESEMBLED * (trace.resembles @ usual) + _AS_PREDICTED * (trace.predicted @ usual)
    return np.asarray((measured - forgiven)[:-1])


def learn_guard(usual: Floats, held_out: Sequence[Floats]) -> Guard:
    """`held_out` has `unusual` for each dialogue, scored as a stranger."""
    moves, lengths = np.concatenate(held_out), np.array([len(own) for own in held_out])
    moments = np.array([moves.mean(axis=0), np.maximum(moves.std(axis=0), _LEAST_SPREADS)])
    remaining = [
        (lengths[lengths > move] - 1 - move).mean() / lengths.mean() for move in range(lengths.max())
    ]
    # For each dialogue, sign and point of the grid: how many of its moves lie above.
    standard = [(own - moments[0]) / moments[1] for own in held_out]
    above = [expit((own[:, :, None] - _GRID) / PARAMETERS.sign_smoothing).sum(axis=0) for own in standard]
    total = sum(above, np.zeros(1))

    def rarity(counts: Floats, size: int) -> Floats:
        """-ln P(a correct move shows more), which has the same scale for every sign."""
        return np.asarray(-np.log((counts + PARAMETERS.rarest_moves) / size))

    seen = _looked_up(rarity(total, len(moves)), np.concatenate(standard))
    mean, spread = seen.mean(axis=1)[:, None], seen.std(axis=1).clip(PARAMETERS.least_rarity_spread)[:, None]

    def guard_from(counts: Floats, size: int) -> Guard:
        costs = (rarity(counts, size) - mean) / spread - PARAMETERS.guard_allowance
        return Guard(usual, moments, costs, np.array(remaining), np.zeros(0))

    # Among its own moves a dialogue would look less rare than a new one, and the limit would be too low.
    peaks = [
        guard_from(total - counts, len(moves) - len(own)).evidence(own).max()
        for own, counts in zip(held_out, above, strict=True)
    ]
    return replace(guard_from(total, len(moves)), peaks=np.sort(peaks))


def _looked_up(tables: Floats, standard: Floats) -> Floats:
    """Signs by moves."""
    return np.array([np.interp(own, _GRID, table) for own, table in zip(standard.T, tables, strict=True)])
