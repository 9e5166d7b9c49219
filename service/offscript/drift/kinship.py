"""Near-duplicate dialogues are less evidence than their number suggests."""

import numpy as np

from offscript.flow.dialogue import Floats, Ints


def design_effect(values: Floats, families: Ints) -> float:
    """By how much kinship inflates the variance of the mean of these values. At least 1."""
    centred = values - values.mean()
    together, apart = (np.bincount(families, centred) ** 2).sum(), (centred**2).sum()
    return max(float(together / max(apart, 1e-9)), 1.0)
