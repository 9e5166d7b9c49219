"""What the detector says of a conversation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offscript.detector.patterns import NEW, Finding, Pattern, Step, step_at
from offscript_consumers.conversation import Conversation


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
    # With hindsight, the likeliest turn of departure. The number of turns stands for the end.
    worst_turn: int | None = None
    # The steps that the reference takes at the worst turn, likeliest first; -4 is the end.
    expected_steps: tuple[int, ...] = ()
    # For `Reference.compare` alone: what the user came for, and the chance that it calls for each step.
    request: tuple[float, ...] = ()
    due: tuple[float, ...] = ()
    # Names the fit that made the score, so that no other reference compares it.
    fit: str | None = None
    # What went wrong, if anything did. The first is the conversation's answer, and its turn is `worst_turn`.
    findings: tuple[Finding, ...] = ()
    # The share of word pairs in the agent's speech that are new, beyond what is usual.
    new_wording: float = 0.0

    @property
    def path(self) -> list[int]:
        """The step of each of the agent's turns."""
        return [step for step in self.steps if step is not None]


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
    # If a step lacks its follow-up, that step's turn. If a required step never came, the last turn.
    turn: int
    # What the rule demands, or what it needed and the masked values that were there.
    description: str


@dataclass(frozen=True, slots=True)
class Guidance:
    """The guard's answer on one conversation so far. Turns count from 0."""

    workflow: str
    turns: int
    off_track: bool
    # The turn at which the evidence passed the limit. No later turn changes it.
    off_track_turn: int | None
    # Where the agent went wrong, which may be before `off_track_turn`, and what was due there.
    departure_turn: int | None
    expected_steps: tuple[NextStep, ...]
    # What the reference does after the last turn, likeliest first.
    next_steps: tuple[NextStep, ...]
    surprise: float
    # The declared rules that any turn so far has broken.
    violations: tuple[Violation, ...] = ()
    # Judges the agent's latest message alone, with all of its calls, whatever was flagged earlier.
    may_proceed: bool = True
    # The calls at which a rule could not be judged, each with the reason. They hold nothing back.
    not_judged: tuple[Violation, ...] = ()
    # What went wrong, in words: the latest fault that is plain to see, or else the leading finding.
    finding: str | None = None


class Sample:
    """Scores as arrays, in which a window and its reference are compared."""

    def __init__(self, scores: Sequence[Score]) -> None:
        self.scores = scores
        self.surprises = np.array([score.surprise for score in scores])
        self.requests = np.array([score.request for score in scores])
        self.due = np.array([score.due for score in scores])
        self.new_wording = np.array([score.new_wording for score in scores])
        # Conversations by steps, with a last column for `NEW`.
        self.has = np.zeros((len(scores), self.due.shape[-1] + 1))
        for has, score in zip(self.has, scores, strict=True):
            has[[step for step in score.path if step >= NEW]] = 1

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True, slots=True)
class Departure:
    """The turn at which a conversation went wrong, and how. Every surface shows this."""

    conversation_id: str
    surprise: float
    turn: int | None
    # None where the surprise is that the conversation ends.
    said: str | None
    expected: list[str]
    finding: str | None


def departure(conversation: Conversation, score: Score, steps: Sequence[Step]) -> Departure:
    turn, turns = score.worst_turn, conversation.turns
    said = turns[turn].text if turn is not None and turn < len(turns) else None
    expected = [step_at(steps, step).text for step in score.expected_steps]
    words = finding(score, steps)
    return Departure(conversation.conversation_id, score.surprise, turn, said, expected, words)


def finding(score: Score, steps: Sequence[Step]) -> str | None:
    return str(Pattern.of(score.findings[0], steps)) if score.findings else None


def flagged_turn(score: Score) -> int | None:
    """The first turn that went wrong, if one did. The evidence may pass its limit only at a later turn."""
    return score.worst_turn if score.findings or score.off_track_turn is not None else None
