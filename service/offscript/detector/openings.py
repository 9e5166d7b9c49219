"""What users come for, in a few coordinates. It tells a change in traffic from a change in the agent."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offscript.arrays import Floats
from offscript.detector.dialogue import Dialogue
from offscript.detector.parameters import PARAMETERS


@dataclass(frozen=True, eq=False)
class Openings:
    centre: Floats
    # The main directions in which the reference's openings differ, scaled to unit variance.
    axes: Floats

    def locate(self, dialogue: Dialogue) -> Floats:
        return np.asarray(self.axes @ (dialogue.opening - self.centre))


def learn_openings(dialogues: Sequence[Dialogue]) -> Openings:
    openings = np.array([dialogue.opening for dialogue in dialogues])
    centre = openings.mean(axis=0)
    _, sizes, directions = np.linalg.svd(openings - centre, full_matrices=False)
    spreads = np.maximum(
        sizes[: PARAMETERS.opening_axes] / np.sqrt(len(openings)), PARAMETERS.least_opening_spread
    )
    return Openings(centre, (directions[: PARAMETERS.opening_axes] / spreads[:, None]).astype(np.float32))
