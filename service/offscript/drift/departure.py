"""Where one conversation left the procedure, and what the reference does there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from offscript.flow.score import Score
from offscript.flow.steps import step_name
from offscript_consumers.conversation import Turn


def pointed_at(score: Score, changes: Sequence[Mapping[str, Any]]) -> Score:
    """As an example of a missing step, a conversation should show where it lacks that step."""
    if not changes or changes[0]["kind"] != "vanished" or changes[0]["after"] is not None:
        return score
    if (missing := changes[0]["step"]) in score.expected_steps:
        return score
    # Steps are numbered in their usual order.
    later = (turn for turn, step in enumerate(score.steps) if step is not None and step > missing)
    return replace(score, worst_turn=next(later, len(score.steps)), expected_steps=(missing,))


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
