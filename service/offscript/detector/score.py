"""What the detector says of a conversation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, get_args

import numpy as np

from offscript.arrays import Floats, Ints, split_by
from offscript.detector.patterns import NEW, Finding, FindingKind, Pattern, Step, step_at
from offscript_consumers.conversation import Conversation

_KINDS: tuple[FindingKind, ...] = tuple(kind for part in get_args(FindingKind) for kind in get_args(part))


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
    # What the rule demands, in words.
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


@dataclass(frozen=True, eq=False)
class Sample:
    """Scores as arrays, in which a window and its reference are compared. Paths are joined end to end."""

    surprises: Floats
    requests: Floats
    due: Floats
    new_wording: Floats
    path_steps: Ints
    path_lengths: Ints
    # One row for each finding: its conversation, its kind, turn, step and weight, and two steps or NaN.
    finding_rows: Floats

    @classmethod
    def of(cls, scores: Sequence[Score]) -> Self:
        paths = [[step for step in score.steps if step is not None] for score in scores]
        findings = [
            (row, _KINDS.index(f.kind), f.turn, f.step, f.weight, *(*f.after, np.nan, np.nan)[:2])
            for row, score in enumerate(scores)
            for f in score.findings
        ]
        return cls(
            surprises=np.array([score.surprise for score in scores]),
            requests=np.array([score.request for score in scores]),
            due=np.array([score.due for score in scores]),
            new_wording=np.array([score.new_wording for score in scores]),
            path_steps=np.array([step for path in paths for step in path], int),
            path_lengths=np.array([len(path) for path in paths], int),
            finding_rows=np.array(findings, float).reshape(-1, 7),
        )

    def __len__(self) -> int:
        return len(self.surprises)

    @property
    def paths(self) -> list[list[int]]:
        return [path.tolist() for path in split_by(self.path_lengths, self.path_steps)]

    @cached_property
    def has(self) -> Floats:
        """Conversations by steps, with a last column for `NEW`."""
        has, counted = np.zeros((len(self), self.due.shape[1] + 1)), self.path_steps >= NEW
        has[np.repeat(np.arange(len(self)), self.path_lengths)[counted], self.path_steps[counted]] = 1
        return has

    @cached_property
    def findings(self) -> list[tuple[int, Finding]]:
        """Each finding, with its conversation's row."""
        findings = []
        for row, kind, turn, step, weight, *padded in self.finding_rows.tolist():
            after = tuple(int(earlier) for earlier in padded if not math.isnan(earlier))
            findings.append((int(row), Finding(_KINDS[int(kind)], int(turn), int(step), weight, after)))
        return findings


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
