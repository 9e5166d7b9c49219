"""Find the spoken steps of one version of a reference in another."""

from collections.abc import Sequence

import numpy as np

from offscript.arrays import Floats, unit
from offscript.references.reference import Reference

# Between an utterance and the centre of a step. Below it, another wording cannot be told from another step.
LEAST_COSINE = 0.5


def find_step(reference: Reference, text: str, siblings: Sequence[str]) -> int | None:
    """The step that means what `text` does.

    `siblings` name the other steps of the version that `text` is from. A step that is closer to a sibling is
    no match, so that a removed step does not pass its name to its neighbour.
    """
    cosines = reference.encoder.encode([text, *siblings]) @ _centres(reference).T
    if not cosines.size:
        return None
    best = int(cosines[0].argmax())
    return best if cosines[0, best] >= max(LEAST_COSINE, cosines[:, best].max()) else None


def _centres(reference: Reference) -> Floats:
    """Steps by dimensions. A tool's row is zero."""
    fit = reference.detector
    sums = np.zeros((len(fit.steps.names), fit.exemplars[0].vectors.shape[1]))
    for dialogue, path in zip(fit.exemplars, fit.baseline.paths, strict=False):
        for turn, step in zip(dialogue.places[:-1], path, strict=True):
            if step >= 0 and not fit.steps.is_tool[step]:
                sums[step] += dialogue.vectors[turn]
    return unit(sums)
