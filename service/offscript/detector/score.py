"""What the detector says of a conversation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from offscript.arrays import Bools
from offscript.detector.rules import Breach

# Steps count from 0. These stand for a move that the reference does not know, for one that it knows
# and has no step for, and for the two ends of a conversation.
NEW, MINOR, START, END = -1, -2, -3, -4
_MARKER_NAMES = {NEW: "a new step", MINOR: "a rare step", START: "the start", END: "the end"}


def step_name(step: int, names: Sequence[str]) -> str:
    return _MARKER_NAMES.get(step) or names[step]


@dataclass(frozen=True, eq=False)
class Steps:
    """In the order in which they usually come."""

    names: NDArray[np.str_]
    is_tool: Bools

    def name(self, step: int) -> str:
        return step_name(step, self.names.tolist())


FindingKind = Breach | Literal["swapped", "new_step", "out_of_order", "repeated"]


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that went wrong in a conversation."""

    kind: FindingKind
    # For a missing step, the first turn that came in its place. The number of turns stands for the end.
    turn: int
    step: int
    # -ln of the chance that a correct conversation shows it.
    weight: float
    # For a step that came too early, those of which one should have come first.
    after: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Score:
    """Meaningful only to the reference that made it. Step numbers index `Reference.steps`."""

    # Higher is worse.
    surprise: float
    # The index of the turn at which the conversation left the procedure, if it did.
    off_track_turn: int | None
    # One for each turn; None for the user's.
    turn_surprise: tuple[float | None, ...] = ()
    # One for each turn; None for the user's, -1 for a move new to the reference, -2 for a rare one
    # or for narration before a tool call.
    steps: tuple[int | None, ...] = ()
    # Where it most likely left the procedure, judged with hindsight. The number of turns stands for the end.
    worst_turn: int | None = None
    # The steps that the reference takes at the worst turn, likeliest first; -4 is the end.
    expected_steps: tuple[int, ...] = ()
    # For `Reference.compare` alone: what the user came for, and the chance that it calls for each step.
    request: tuple[float, ...] = ()
    due: tuple[float, ...] = ()
    # Names the fit that made it, so that no other reference compares it.
    fit: str | None = None
    # What went wrong, if anything did. The first is the conversation's answer, and its turn is `worst_turn`.
    findings: tuple[Finding, ...] = ()
    # The share of word pairs in its speech that are new, beyond what is usual.
    new_wording: float = 0.0


@dataclass(frozen=True, slots=True)
class NextStep:
    # The words that the step usually has, a tool's name, or "the end".
    name: str
    is_tool: bool
    chance: float


@dataclass(frozen=True, slots=True)
class Violation:
    """One turn that breaks a declared rule."""

    rule: str
    conversation_id: str
    # For a step that was not followed as it should be, its own turn. For one that never came, the last.
    turn: int
    # What the rule demands, in words.
    description: str


@dataclass(frozen=True, slots=True)
class Guidance:
    """On one conversation so far. Turns count from 0."""

    workflow: str
    turns: int
    off_track: bool
    # The turn at which the evidence passed the limit. No later turn changes it.
    off_track_turn: int | None
    # Where it went wrong, which may be before `off_track_turn`, and what was due there.
    departure_turn: int | None
    expected_steps: tuple[NextStep, ...]
    # What the reference does after the last turn, likeliest first.
    next_steps: tuple[NextStep, ...]
    surprise: float
    # Of declared rules, by any turn so far.
    violations: tuple[Violation, ...] = ()
    # Of the agent's latest message alone, with all of its calls, whatever was flagged before it.
    may_proceed: bool = True
