"""What users come for, in a few coordinates. It tells a change in traffic from a change in the agent."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offscript.flow.dialogue import Dialogue, Floats

COORDINATES = 8
SMALLEST_SPREAD = 0.05


@dataclass(frozen=True, eq=False)
class Requests:
    centre: Floats
    # The main directions in which the reference's openings differ, scaled to unit variance.
    axes: Floats

    def locate(self, dialogue: Dialogue) -> Floats:
        return np.asarray(self.axes @ (dialogue.opening - self.centre))


def learn_requests(dialogues: Sequence[Dialogue]) -> Requests:
    openings = np.array([dialogue.opening for dialogue in dialogues])
    centre = openings.mean(axis=0)
    _, sizes, directions = np.linalg.svd(openings - centre, full_matrices=False)
    spreads = np.maximum(sizes[:COORDINATES] / np.sqrt(len(openings)), SMALLEST_SPREAD)
    return Requests(centre, (directions[:COORDINATES] / spreads[:, None]).astype(np.float32))
