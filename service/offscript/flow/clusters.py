"""Group vectors by average linkage on cosine distance."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from offscript.flow.dialogue import Floats, Ints


def cluster(vectors: Floats, distance: float) -> Ints:
    """A label from 0 for each unit vector."""
    if len(vectors) < 2:
        return np.zeros(len(vectors), int)
    gaps = squareform(np.clip(1 - vectors @ vectors.T, 0, 2), checks=False)
    return np.asarray(fcluster(linkage(gaps, "average"), distance, "distance") - 1)


def centroids(vectors: Floats, labels: Ints) -> Floats:
    sums = np.zeros((labels.max(initial=-1) + 1, vectors.shape[1]), vectors.dtype)
    np.add.at(sums, labels, vectors)
    return np.asarray(sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12))
