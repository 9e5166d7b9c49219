"""Array types, and the operations that several packages need. SciPy loads late: rules run without it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-9))


def expit(odds: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -odds)))


def cluster_similarities(similarity: Floats, distance: float) -> Ints:
    """Average linkage: a label from 0 for each row of a symmetric matrix of cosines."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    if len(similarity) < 2:
        return np.zeros(len(similarity), int)
    gaps = squareform(np.clip(1 - similarity, 0, 2), checks=False)
    return np.asarray(fcluster(linkage(gaps, "average"), distance, "distance") - 1)


def sums_by(labels: Ints, rows: Floats) -> Floats:
    sums = np.zeros((labels.max(initial=-1) + 1, *rows.shape[1:]), rows.dtype)
    np.add.at(sums, labels, rows)
    return sums


def split_by(lengths: Iterable[int], rows: NDArray[Any]) -> list[NDArray[Any]]:
    """Undo a concatenation of arrays that had these lengths."""
    return np.split(rows, np.cumsum(list(lengths), dtype=int))[:-1]
