"""FlowKL: how far a window's scores lie from the reference's."""

import numpy as np

from offscript.flow.dialogue import Floats

GRID = np.linspace(-7, 7, 57)
SMOOTHING = 0.001
PERMUTATIONS = 999


def flowkl(reference: Floats, live: Floats) -> float:
    """KL(live || reference) of log surprise, in the reference's own units."""
    logs = np.log(reference + 1e-3)
    centre, spread = np.median(logs), max(logs.std(), 0.05)

    def density(values: Floats) -> Floats:
        z = ((np.log(values + 1e-3) - centre) / spread).clip(-6, 6)
        mass = np.exp(-2 * (GRID[:, None] - z) ** 2).sum(axis=1)
        return np.asarray((1 - SMOOTHING) * mass / mass.sum() + SMOOTHING / len(GRID))

    p, q = density(live), density(reference)
    return float((p * np.log(p / q)).sum())


def threshold(reference: Floats, size: int, false_alarm_rate: float, rng: np.random.Generator) -> float:
    """The FlowKL that a healthy window of this size exceeds at the given rate."""
    draws = (rng.choice(reference, len(reference) + size) for _ in range(PERMUTATIONS))
    null = [flowkl(draw[size:], draw[:size]) for draw in draws]
    return float(np.quantile(null, 1 - false_alarm_rate))
