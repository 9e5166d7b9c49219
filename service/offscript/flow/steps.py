"""Readable steps: coarse clusters of the agent's moves, each named by a typical one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from offscript.flow.clusters import centroids, cluster
from offscript.flow.dialogue import Dialogue, Floats, Ints

STEP_DISTANCE = 0.55


@dataclass(frozen=True, eq=False)
class Steps:
    names: NDArray[np.str_]
    centroids: Floats

    def path(self, dialogue: Dialogue) -> Ints:
        return np.asarray((dialogue.said @ self.centroids.T).argmax(axis=1))


def learn_steps(exemplars: Sequence[Dialogue]) -> Steps:
    said = np.concatenate([d.said for d in exemplars])
    texts = [d.turns[turn].text for d in exemplars for turn in d.move_turns]
    centres = centroids(said, cluster(said, STEP_DISTANCE))
    return Steps(np.array([texts[move][:120] for move in (centres @ said.T).argmax(axis=1)]), centres)
