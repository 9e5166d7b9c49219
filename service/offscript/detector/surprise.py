"""From a trace's signals to surprise, in units set by reference dialogues that were held out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from offscript.arrays import Floats
from offscript.detector.dialogue import Dialogue
from offscript.detector.model import NOVELTY, ORDER, REPETITION, Trace
from offscript.detector.parameters import PARAMETERS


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
        return _combine(_standard(signals, self.moves), PARAMETERS.move_weights)

    def surprise(self, signals: Floats, *, finished: bool) -> float:
        # What a conversation lacks, moves or an end, counts as average.
        standard = np.nan_to_num(_standard(_features(signals, finished=finished), self.features))
        return float(_combine(standard, PARAMETERS.feature_weights))

    def departure(self, move_surprise: Floats) -> int:
        """With hindsight: the first large surprise in the run that builds the most evidence."""
        excess = move_surprise - self.allowance
        gathered = evidence(excess)
        last = int(gathered.argmax())
        if gathered[last] == 0:
            return int(excess.argmax())
        first = int(np.flatnonzero(np.append(0, gathered[:last]) == 0)[-1])
        run = excess[first : last + 1]
        return first + int((run >= PARAMETERS.departure_share * run.max()).argmax())


def usual_novelty(exemplar_traces: Iterable[Trace]) -> Floats:
    return np.concatenate([trace.signals[:, NOVELTY] for trace in exemplar_traces])


def adjusted_signals(dialogue: Dialogue, trace: Trace, usual: Floats) -> Floats:
    signals, speaks = trace.signals.copy(), dialogue.speaks
    overall = usual[usual > 0].sum() / len(usual)
    expected = (
        PARAMETERS.forgiven_novelty * (trace.resembles[speaks] @ usual)
        + (1 - PARAMETERS.forgiven_novelty) * overall
    )
    signals[speaks, NOVELTY] -= expected
    return signals


def learn_scales(usual: Floats, held_out: Sequence[Floats]) -> Scales:
    moves = np.concatenate([signals[:-1] for signals in held_out])
    features = np.array([_features(signals, finished=True) for signals in held_out])
    moments = _moments(moves, PARAMETERS.move_least_spreads)
    pooled = _combine(_standard(moves, moments), PARAMETERS.move_weights)
    allowance = np.array(pooled.mean() + PARAMETERS.departure_allowance * pooled.std())
    return Scales(usual, moments, _moments(features, PARAMETERS.feature_least_spreads), allowance)


def _features(signals: Floats, *, finished: bool) -> Floats:
    moves = signals[:-1] if len(signals) > 1 else np.full_like(signals, np.nan)
    mean, peak = moves.mean(axis=0), moves.max(axis=0)
    end = signals[-1, ORDER] if finished else np.nan
    return np.array([mean[NOVELTY], peak[NOVELTY], mean[ORDER], mean[REPETITION], end])


def _moments(rows: Floats, least_spreads: Sequence[float]) -> Floats:
    return np.array([rows.mean(axis=0), np.maximum(rows.std(axis=0), least_spreads)])


def _standard(values: Floats, moments: Floats) -> Floats:
    return np.asarray((values - moments[0]) / moments[1])


def _combine(standard: Floats, weights: Sequence[float]) -> Floats:
    """A soft hinge on each, so that being typical in one way never excuses being odd in another."""
    return np.asarray(np.logaddexp(0, standard - 1) @ np.array(weights))


def evidence(excess: Floats) -> Floats:
    """A one-sided CUSUM along the last axis."""
    total = np.cumsum(excess, axis=-1)
    return np.asarray(total - np.minimum(np.minimum.accumulate(total, axis=-1), 0))
