"""From a trace's signals to surprise, in units set by reference dialogues that were held out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from offscript.flow.dialogue import Dialogue, Floats
from offscript.flow.model import NOVELTY, ORDER, REPETITION, Trace

# Some steps are worded afresh every time. This much of a step's usual novelty is forgiven.
FORGIVEN_NOVELTY = 0.7

# A conversation's features: mean and peak novelty, disorder, repetition, and its end.
# The least spreads keep a perfectly uniform reference from making any difference infinite.
FEATURE_WEIGHTS = np.array([1.0, 0.3, 1.5, 0.3, 0.3])
FEATURE_LEAST_SPREADS = np.array([0.01, 0.04, 0.15, 0.01, 0.5])
# One move's signals: novelty, order and repetition.
MOVE_WEIGHTS = np.array([1.0, 1.0, 0.4])
MOVE_LEAST_SPREADS = np.array([0.04, 0.4, 0.03])
# What a move may cost before evidence builds up, in standard deviations above the mean.
ALLOWANCE_SPREADS = 0.25
# A surprise is large if it is this share of the largest in its run.
DEPARTURE_SHARE = 0.4


@dataclass(frozen=True, eq=False)
class Scales:
    """`moves` and `features` each have two rows: the reference's means, and its spreads."""

    usual_novelty: Floats
    moves: Floats
    features: Floats
    # The surprise that a move may have without counting towards a departure.
    allowance: Floats

    def move_surprise(self, signals: Floats) -> Floats:
        """One for each move and one for the end."""
        return _combine(_standard(signals, self.moves), MOVE_WEIGHTS)

    def surprise(self, signals: Floats, *, finished: bool) -> float:
        # What a conversation lacks, moves or an end, counts as average.
        standard = np.nan_to_num(_standard(_features(signals, finished=finished), self.features))
        return float(_combine(standard, FEATURE_WEIGHTS))

    def departure(self, move_surprise: Floats) -> int:
        """With hindsight: the first large surprise in the run that builds the most evidence."""
        excess = move_surprise - self.allowance
        gathered = evidence(excess)
        last = int(gathered.argmax())
        if gathered[last] == 0:
            return int(excess.argmax())
        first = int(np.flatnonzero(np.append(0, gathered[:last]) == 0)[-1])
        run = excess[first : last + 1]
        return first + int((run >= DEPARTURE_SHARE * run.max()).argmax())


def usual_novelty(exemplar_traces: Iterable[Trace]) -> Floats:
    return np.concatenate([trace.signals[:, NOVELTY] for trace in exemplar_traces])


def adjusted_signals(dialogue: Dialogue, trace: Trace, usual: Floats) -> Floats:
    signals, speaks = trace.signals.copy(), dialogue.speaks
    overall = usual[usual > 0].sum() / len(usual)
    expected = FORGIVEN_NOVELTY * (trace.resembles[speaks] @ usual) + (1 - FORGIVEN_NOVELTY) * overall
    signals[speaks, NOVELTY] -= expected
    return signals


def learn_scales(usual: Floats, held_out: Sequence[Floats]) -> Scales:
    moves = np.concatenate([signals[:-1] for signals in held_out])
    features = np.array([_features(signals, finished=True) for signals in held_out])
    moments = _moments(moves, MOVE_LEAST_SPREADS)
    pooled = _combine(_standard(moves, moments), MOVE_WEIGHTS)
    allowance = np.array(pooled.mean() + ALLOWANCE_SPREADS * pooled.std())
    return Scales(usual, moments, _moments(features, FEATURE_LEAST_SPREADS), allowance)


def _features(signals: Floats, *, finished: bool) -> Floats:
    moves = signals[:-1] if len(signals) > 1 else np.full_like(signals, np.nan)
    mean, peak = moves.mean(axis=0), moves.max(axis=0)
    end = signals[-1, ORDER] if finished else np.nan
    return np.array([mean[NOVELTY], peak[NOVELTY], mean[ORDER], mean[REPETITION], end])


def _moments(rows: Floats, least_spreads: Floats) -> Floats:
    return np.array([rows.mean(axis=0), np.maximum(rows.std(axis=0), least_spreads)])


def _standard(values: Floats, moments: Floats) -> Floats:
    return np.asarray((values - moments[0]) / moments[1])


def _combine(standard: Floats, weights: Floats) -> Floats:
    """A soft hinge on each, so that being typical in one way never excuses being odd in another."""
    return np.asarray(np.logaddexp(0, standard - 1) @ weights)


def evidence(excess: Floats) -> Floats:
    """A one-sided CUSUM along the last axis."""
    total = np.cumsum(excess, axis=-1)
    return np.asarray(total - np.minimum(np.minimum.accumulate(total, axis=-1), 0))
