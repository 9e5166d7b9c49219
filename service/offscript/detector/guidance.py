"""The guard's answer."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class NextStep:
    # A typical utterance, a tool's name, or "the end".
    name: str
    is_tool: bool
    chance: float


@dataclass(frozen=True, slots=True)
class Guidance:
    """On one conversation so far. Turns count from 0."""

    workflow: str
    turns: int
    off_track: bool
    # The turn at which the evidence passed the limit. No later turn changes it.
    off_track_turn: int | None
    # Where that evidence began, at or before `off_track_turn`, and what the reference does there.
    departure_turn: int | None
    expected_steps: tuple[NextStep, ...]
    # What the reference does after the last turn, likeliest first.
    next_steps: tuple[NextStep, ...]
    surprise: float
