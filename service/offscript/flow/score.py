"""How one conversation fits the flow."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Score:
    # Higher is worse. Comparable only within one reference.
    surprise: float
    # The index of the turn at which the conversation left the procedure, if it did.
    off_track_turn: int | None
    # One for each turn; None for the user's.
    turn_surprise: tuple[float | None, ...] = ()
    # The step that each turn took; None for the user's.
    steps: tuple[int | None, ...] = ()
