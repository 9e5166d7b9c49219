"""Group things by average linkage on cosine distance."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from offscript.flow.dialogue import Floats, Ints


def cluster_similarities(similarity: Floats, distance: float) -> Ints:
    """A label from 0 for each row of a symmetric matrix of cosines."""
    if len(similarity) < 2:
        return np.zeros(len(similarity), int)
    gaps = squareform(np.clip(1 - similarity, 0, 2), checks=False)
    return np.asarray(fcluster(linkage(gaps, "average"), distance, "distance") - 1)


def sums_by(labels: Ints, rows: Floats) -> Floats:
    sums = np.zeros((labels.max(initial=-1) + 1, *rows.shape[1:]), rows.dtype)
    np.add.at(sums, labels, rows)
    return sums
