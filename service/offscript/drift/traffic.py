"""Whether users are opening with other requests than in the reference."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from offscript.drift.kinship import design_effect
from offscript.flow.dialogue import Floats, Ints

# It never pages, so it can afford more false alarms than the drift tests.
FALSE_ALARM_RATE = 0.005
# Distances are squared, between the mean requests, and in standard deviations.
LEAST_DISTANCE, DOUBT_FROM_DISTANCE = 0.45, 0.3
LEAST_SPREAD = 0.05
DOUBT_PER_DISTANCE, MOST_DOUBT = 2.0, 2.5


@dataclass(frozen=True, slots=True)
class Traffic:
    changed: bool
    # The reference says less about requests unlike its own. The drift tests scale their variance by this.
    doubt: float


def compare_traffic(reference: Floats, families: Ints, live: Floats) -> Traffic:
    """A chi-squared test on the means of the request coordinates, which are all but uncorrelated."""
    variance = np.maximum((reference.var(axis=0) + live.var(axis=0)) / 2, LEAST_SPREAD**2)
    moved = live.mean(axis=0) - reference.mean(axis=0)
    # The last coordinate is familiarity. It rises when the reference's own tasks are run again.
    moved[-1] = min(moved[-1], 0)
    squares = moved**2 / variance
    noise = np.array([design_effect(own, families) for own in reference.T]) / len(reference) + 1 / len(live)
    distance = max(0.0, float((squares - noise).sum()))
    significant = (squares / noise).sum() > chdtri(len(squares), FALSE_ALARM_RATE)
    doubt = min(1 + DOUBT_PER_DISTANCE * max(0, distance - DOUBT_FROM_DISTANCE), MOST_DOUBT)
    return Traffic(bool(significant) and distance > LEAST_DISTANCE, doubt)
