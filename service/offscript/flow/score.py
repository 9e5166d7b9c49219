"""How one conversation fits the flow."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Score:
    """Meaningful only to the reference that made it. Step numbers index `Reference.steps`."""

    # Higher is worse.
    surprise: float
    # The index of the turn at which the conversation left the procedure, if it did.
    off_track_turn: int | None
    # One for each turn; None for the user's.
    turn_surprise: tuple[float | None, ...] = ()
    # One for each turn; None for the user's, -1 for a move new to the reference, -2 for a rare one.
    steps: tuple[int | None, ...] = ()
    # Where it most likely left the procedure, judged with hindsight. The number of turns stands for the end.
    worst_turn: int | None = None
    # The steps that the reference takes at the worst turn, likeliest first; -4 is the end.
    expected_steps: tuple[int, ...] = ()
    # For `Reference.compare` alone: what the user came for, and how strongly each step came due.
    request: tuple[float, ...] = ()
    due: tuple[float, ...] = ()
