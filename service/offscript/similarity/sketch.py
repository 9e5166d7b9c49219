"""How a conversation unfolded, in a fixed number of values, and the procedural distance between two.

A sketch has three parts: what the agent did, the order of the turns, and the agent's manner. The last
holds no topic, so it finds two agents that loop, or stall, or tack a sentence on, whatever they talk about.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from offscript.arrays import Floats, unit
from offscript.detector import Dialogue

CONTENT_SIZE, ORDER_SIZE = 384, 128
CONTENT_WEIGHT, ORDER_WEIGHT, MANNER_WEIGHT = 0.5, 0.25, 0.1
# How much each of `_manner`'s values varies within one workflow.
MANNER_SPREADS = np.array([0.14, 0.2, 0.13, 0.16, 0.27, 0.35, 0.28, 0.22, 0.11, 0.08])
# Repeats are looked for among this many moves, which keeps a long conversation's cost linear.
MOST_COMPARED = 256
_PACKED = np.dtype(
    [("content", "i1", CONTENT_SIZE), ("order", "i1", ORDER_SIZE), ("manner", "<f2", len(MANNER_SPREADS))]
)


@dataclass(frozen=True, eq=False)
class Sketches:
    """One row for each conversation."""

    content: Floats
    order: Floats
    manner: Floats

    @classmethod
    def of(cls, dialogue: Dialogue) -> Self:
        # Where the agent never moves, the user's turns are all that there is to compare.
        moves = dialogue.vectors[dialogue.places[:-1]] if dialogue.moves else dialogue.vectors
        # A product with the shifted predecessor stands for the pair, and differs when the two swap places.
        turns = dialogue.vectors
        pairs = turns[1:] * np.roll(turns[:-1], 1, axis=1) if len(turns) > 1 else turns
        content, order = _folded(moves.sum(axis=0), CONTENT_SIZE), _folded(pairs.sum(axis=0), ORDER_SIZE)
        return cls(content[None], order[None], _manner(dialogue)[None] / MANNER_SPREADS)

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        rows = np.frombuffer(data, _PACKED)
        return cls(*(rows[part].astype(np.float32) for part in ("content", "order", "manner")))

    def packed(self) -> bytes:
        rows = np.empty(len(self.manner), _PACKED)
        for name, part in (("content", self.content), ("order", self.order)):
            rows[name] = np.round(127 * part / np.abs(part).max(axis=1, keepdims=True).clip(1e-9))
        rows["manner"] = self.manner
        return rows.tobytes()

    def distances(self, one: Self) -> Floats:
        """From each row to a single sketch: 0 for the same, and always below 1."""
        total = (
            CONTENT_WEIGHT * (1 - _cosines(self.content, one.content[0]))
            + ORDER_WEIGHT * (1 - _cosines(self.order, one.order[0]))
            # Squared, as a cosine's shortfall is, or it would drown the other two between close dialogues.
            + MANNER_WEIGHT * np.abs(self.manner - one.manner).mean(axis=1) ** 2
        )
        return np.asarray(-np.expm1(-total.round(6).clip(0)))


def _cosines(rows: Floats, other: Floats) -> Floats:
    return np.asarray(rows @ unit(other) / np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(1e-9))


def _folded(vector: Floats, size: int) -> Floats:
    """Sums of coordinates keep cosines roughly as they are, and give every encoder the same size."""
    return unit(np.bincount(np.arange(len(vector)) % size, vector, size).astype(np.float32))


def _manner(dialogue: Dialogue) -> Floats:
    spoken = np.flatnonzero(dialogue.speaks)[:MOST_COMPARED]
    if not len(spoken):
        return np.zeros(len(MANNER_SPREADS))
    turns, wordings = dialogue.places[spoken], [dialogue.wordings[move] for move in spoken]
    said = dialogue.vectors[turns]
    cosines = said @ said.T
    echoes = np.tril(cosines, -1).max(axis=1)[1:]
    lengths = np.log1p([wording.length for wording in wordings])
    seen: set[str] = set()
    reused = []
    for wording in wordings:
        pairs = {term for term in wording.terms if " " in term}
        reused.append(len(pairs & seen) / max(len(pairs), 1))
        seen |= pairs
    replies = turns[np.append(False, dialogue.is_user)[turns]]
    return np.array(
        [
            # The agent repeats itself: on average, at worst, straight away, and word for word.
            _mean(echoes),
            echoes.max(initial=0),
            _mean(np.diagonal(cosines, 1)),
            _mean(reused),
            # How much the agent says, overall and towards the end, and how often it asks.
            _mean(lengths),
            _mean(lengths[len(lengths) // 2 :]),
            np.log(_mean([len(wording.sentences) for wording in wordings])),
            _mean([wording.asks for wording in wordings]),
            # The agent stays with what the user came for, and with what the user just said.
            _mean(said[len(said) // 3 :] @ dialogue.opening),
            _mean((dialogue.vectors[replies] * dialogue.vectors[replies - 1]).sum(axis=1)),
        ]
    )


def _mean(values: Floats | list[float]) -> float:
    return math.fsum(values) / max(len(values), 1)
