"""Sampling error, as several tests need it."""

import math

import numpy as np

from offscript.arrays import Floats, Ints

Z_95 = 1.96


def design_effect(values: Floats, families: Ints) -> float:
    """By how much near-duplicates inflate the variance of the mean of these values. At least 1."""
    centred = values - values.mean()
    together, apart = (np.bincount(families, centred) ** 2).sum(), (centred**2).sum()
    return max(float(together / max(apart, 1e-9)), 1.0)


def rise_interval(before: float, before_size: int, now: float, size: int) -> tuple[float, float]:
    """Newcombe's (1998) 95% interval for the difference of two shares."""
    (before_low, before_high), (low, high) = wilson_interval(before, before_size), wilson_interval(now, size)
    below, above = math.hypot(now - low, before_high - before), math.hypot(high - now, before - before_low)
    return now - before - below, now - before + above


def wilson_interval(share: float, size: int) -> tuple[float, float]:
    centre = (share + Z_95**2 / (2 * size)) / (1 + Z_95**2 / size)
    half = Z_95 * math.sqrt(share * (1 - share) / size + Z_95**2 / (4 * size**2)) / (1 + Z_95**2 / size)
    return max(0.0, centre - half), min(1.0, centre + half)
