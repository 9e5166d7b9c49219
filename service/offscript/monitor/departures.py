"""A conversation's one answer: the turn at which it went wrong, and how. Every surface shows this."""

from collections.abc import Sequence
from dataclasses import dataclass

from offscript.detector import Pattern, Score, Step, step_at
from offscript_consumers.conversation import Conversation


@dataclass(frozen=True, slots=True)
class Departure:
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
