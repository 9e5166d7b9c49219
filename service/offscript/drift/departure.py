"""Where one conversation left the procedure, and what the reference does there."""

from collections.abc import Sequence
from typing import Any

from offscript.flow.score import Score
from offscript.flow.steps import step_name
from offscript_consumers.conversation import Turn


def departure(
    conversation_id: str, turns: Sequence[Turn], score: Score, steps: Sequence[str]
) -> dict[str, Any]:
    """`said` is None where the surprise is that the conversation ends."""
    turn = score.worst_turn
    return {
        "conversation_id": conversation_id,
        "surprise": score.surprise,
        "turn": turn,
        "said": turns[turn].text if turn is not None and turn < len(turns) else None,
        "expected": [step_name(step, steps) for step in score.expected_steps],
    }
