"""FlowKL and FlowScore exactly as DialFork (Burdisso et al., 2026) defines them."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from offscript.arrays import Floats, cluster_similarities, split_by, sums_by, unit
from offscript.detector import END, START, Dialogue

STEP_DISTANCE = 0.01
GRID_POINTS = 100
DENSITY_FLOOR = 1e-12


class PublishedFlow:
    """A graph of near-identical turns, with add-one transition probabilities."""

    def __init__(self, reference: Sequence[Dialogue]) -> None:
        vectors = np.concatenate([d.vectors for d in reference]).astype(np.float64)
        roles = np.concatenate([d.roles for d in reference])
        steps, self.step_count, self._spans = np.zeros(len(vectors), int), 0, {}
        for role in sorted(set(roles)):
            spoken = vectors[roles == role]
            steps[roles == role] = self.step_count + cluster_similarities(spoken @ spoken.T, STEP_DISTANCE)
            self._spans[role] = slice(self.step_count, steps[roles == role].max() + 1)
            self.step_count = int(self._spans[role].stop)
        self._centroids = unit(sums_by(steps, vectors)).astype(np.float32)

        paths = split_by((len(d.turns) for d in reference), steps)
        edges = [(a, b) for path in paths for a, b in pairwise([START, *path.tolist(), END]) if a != b]
        outgoing = Counter(source for source, _ in edges)
        self._log_probability = {
            edge: np.log((count + 1) / (outgoing[edge[0]] + self.step_count))
            for edge, count in Counter(edges).items()
        }
        self._own = np.array([self.likelihood(dialogue) for dialogue in reference])

    def likelihood(self, dialogue: Dialogue) -> float:
        """Transitions that the reference lacks are skipped, and the end is not scored."""
        path = np.zeros(len(dialogue.turns), int)
        for role in {turn.role for turn in dialogue.turns}:
            own, span = dialogue.roles == role, self._spans.get(role, slice(0, None))
            path[own] = span.start + (self._centroids[span] @ dialogue.vectors[own].T).argmax(axis=0)
        edges = pairwise([START, *path.tolist()])
        known = [self._log_probability[edge] for edge in edges if edge in self._log_probability]
        return float(np.exp(sum(known) / (len(known) + 1)))

    def flowkl(self, likelihoods: Sequence[float]) -> float:
        """KL(reference || other) between kernel density estimates of the likelihoods."""
        both = np.r_[self._own, likelihoods]
        grid = np.linspace(both.min(), both.max(), GRID_POINTS)
        p, q = _density(self._own, grid), _density(np.array(likelihoods), grid)
        return float((p * np.log(p / q)).sum() / p.sum())


def _density(values: Floats, grid: Floats) -> Floats:
    # Scott's rule. The floor gives equal values a density, where SciPy's estimator raises.
    width = max(values.std(ddof=1), 1e-9) * len(values) ** -0.2
    kernels = np.exp(-0.5 * ((grid[:, None] - values) / width) ** 2)
    return np.asarray(np.maximum(kernels.mean(axis=1) / (width * np.sqrt(2 * np.pi)), DENSITY_FLOOR))


def flow_score(a: Dialogue, b: Dialogue) -> float:
    """One minus the F1 of matching each turn to its most similar turn in the other dialogue."""
    similarity = a.vectors @ b.vectors.T
    precision, recall = float(similarity.max(axis=0).mean()), float(similarity.max(axis=1).mean())
    if min(precision, recall) <= 0:
        return 1.0
    return max(0.0, 1 - 2 * precision * recall / (precision + recall))
