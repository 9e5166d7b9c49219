"""Sampling error, as several tests need it."""

import numpy as np

from offscript.arrays import Bools, Floats, Ints

Z_95 = 1.96


def design_effect(values: Floats, families: Ints) -> float:
    """By how much near-duplicates inflate the variance of the mean of these values. At least 1."""
    centred = values - values.mean()
    together, apart = (np.bincount(families, centred) ** 2).sum(), (centred**2).sum()
    return max(float(together / max(apart, 1e-9)), 1.0)


def excess_share(
    seen: Bools, usual: float, reference_size: int, room: float
) -> tuple[float, tuple[float, float]]:
    """The share beyond what correct traffic gives, with Newcombe's (1998) interval for a difference.

    `room` is the share of faulty conversations that would not have been seen anyway.
    """
    live = float(seen.mean())
    live_low, live_high = wilson_interval(live, len(seen))
    own_low, own_high = wilson_interval(usual, reference_size)
    below = np.hypot(live - live_low, own_high - usual)
    above = np.hypot(live_high - live, usual - own_low)
    share, low, high = ((live - usual + np.array([0, -below, above])) / room).clip(0, 1).tolist()
    return share, (low, high)


def wilson_interval(share: float, size: int) -> tuple[float, float]:
    centre = (share + Z_95**2 / (2 * size)) / (1 + Z_95**2 / size)
    half = Z_95 * np.sqrt(share * (1 - share) / size + Z_95**2 / (4 * size**2)) / (1 + Z_95**2 / size)
    return max(0.0, centre - half), min(1.0, centre + half)
