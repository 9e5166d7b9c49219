"""Dialogues with DialFork's labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from offscript_consumers.conversation import Conversation

FORK_TYPES = {
    "WIC": "the wrong workflow",
    "SSPC": "steps repeated, skipped or reordered",
    "GR": "another goal",
    "CSC": "an added behaviour",
}
POSITIONS = (1, 2, 3, 4)
NO_WORKFLOW = "default"


@dataclass(frozen=True, slots=True)
class Label:
    # The id of the correct dialogue whose opening the fork keeps.
    source: str
    type: str
    position: int
    # The first turn that departs.
    turn: int
    variant: str = ""


@dataclass(frozen=True, slots=True)
class Example:
    conversation: Conversation
    # None for a correct dialogue.
    label: Label | None = None
    # DialFork's "train" or "test".
    split: str | None = None

    @property
    def in_dialfork(self) -> bool:
        return self.split is not None or self.conversation.conversation_id.endswith("-conformant")


@dataclass(frozen=True, slots=True)
class Fork:
    conversation: Conversation
    label: Label

    def as_json(self) -> dict[str, Any]:
        label = self.label
        labels = {"source": label.source, "type": label.type, "k": label.position, "variant": label.variant}
        return {**labels, "fork_turn_index": label.turn, **self.conversation.as_json()}


@dataclass
class Task:
    name: str
    correct: list[Conversation] = field(default_factory=list)
    forks: list[Fork] = field(default_factory=list)
    # The only dialogues that a guard may learn from, where the data says so.
    train: set[str] = field(default_factory=set)


def tasks_of(examples: Iterable[Example]) -> list[Task]:
    tasks: dict[str, Task] = {}
    uses: dict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        conversation = example.conversation
        name = conversation.workflow or conversation.agent or NO_WORKFLOW
        task = tasks.setdefault(name, Task(name))
        if example.label is not None:
            task.forks.append(Fork(conversation, example.label))
        elif conversation.finished and move_places(conversation):
            # Forks name their source, so two exports that both count from one must not collide.
            uses[name][own := conversation.conversation_id] += 1
            own += f"#{uses[name][own]}" if uses[name][own] > 1 else ""
            task.correct.append(replace(conversation, conversation_id=own))
            if example.split == "train":
                task.train.add(own)
    return [tasks[name] for name in sorted(tasks)]


def move_places(conversation: Conversation) -> list[int]:
    return [index for index, turn in enumerate(conversation.turns) if turn.role != "user"]


def fork_turns(source: Conversation) -> dict[int, int]:
    """For each position, the move that begins that quarter of the dialogue. Short ones have fewer."""
    places, turns = move_places(source), dict[int, int]()
    for position in POSITIONS:
        if (turn := places[len(places) * (position - 1) // len(POSITIONS)]) not in turns.values():
            turns[position] = turn
    return turns


def fork_id(source: str, kind: str, position: int) -> str:
    return f"{source.removesuffix('-conformant')}-{kind}-k{position}"
