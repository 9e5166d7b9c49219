"""Whether users are opening with other requests than in the reference."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from offscript.arrays import Floats, Ints
from offscript.detector import PARAMETERS
from offscript.monitor.statistics import design_effect


@dataclass(frozen=True, slots=True)
class Traffic:
    changed: bool
    # The reference says less about requests unlike its own. The drift tests scale their variance by this.
    doubt: float


def compare_traffic(reference: Floats, families: Ints, live: Floats) -> Traffic:
    """A chi-squared test on the means of the request coordinates, which are all but uncorrelated."""
    variance = np.maximum((reference.var(axis=0) + live.var(axis=0)) / 2, PARAMETERS.least_opening_spread**2)
    moved = live.mean(axis=0) - reference.mean(axis=0)
    # The last coordinate is familiarity. It rises when the reference's own tasks are run again.
    moved[-1] = min(moved[-1], 0)
    squares = moved**2 / variance
    noise = np.array([design_effect(own, families) for own in reference.T]) / len(reference) + 1 / len(live)
    distance = max(0.0, float((squares - noise).sum()))
    significant = (squares / noise).sum() > chdtri(len(squares), PARAMETERS.traffic_false_alarm_rate)
    doubt = min(
        1 + PARAMETERS.doubt_per_distance * max(0, distance - PARAMETERS.doubt_from_distance),
        PARAMETERS.most_doubt,
    )
    return Traffic(bool(significant) and distance > PARAMETERS.least_traffic_distance, doubt)
