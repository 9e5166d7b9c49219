"""Dialogues with DialFork's labels."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from offscript_consumers.conversation import Conversation, Turn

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

    @property
    def fork_id(self) -> str:
        return f"{self.source.removesuffix('-conformant')}-{self.type}-k{self.position}"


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


@dataclass
class Task:
    name: str
    correct: list[Conversation] = field(default_factory=list)
    forks: list[Fork] = field(default_factory=list)
    # The only dialogues that a guard may learn from, where the data says so.
    train: set[str] = field(default_factory=set)


def tasks_of(examples: Iterable[Example]) -> list[Task]:
    tasks: dict[str, Task] = {}
    uses = Counter[tuple[str, str]]()
    for example in examples:
        conversation = example.conversation
        name = conversation.workflow or conversation.agent or NO_WORKFLOW
        task = tasks.setdefault(name, Task(name))
        if example.label is not None:
            task.forks.append(Fork(conversation, example.label))
        elif conversation.finished and move_places(conversation):
            # Forks name their source, so two exports that both count from one must not collide.
            uses[name, given := conversation.conversation_id] += 1
            unique = given if uses[name, given] == 1 else f"{given}#{uses[name, given]}"
            task.correct.append(replace(conversation, conversation_id=unique))
            if example.split == "train":
                task.train.add(unique)
    return [tasks[name] for name in sorted(tasks)]


def move_places(conversation: Conversation) -> list[int]:
    return [index for index, turn in enumerate(conversation.turns) if turn.role != "user"]


def planned_forks(source: Conversation) -> Iterator[Label]:
    """Each type of fork, at the move that begins each quarter of the dialogue. A short dialogue has fewer."""
    places, positions = move_places(source), dict[int, int]()
    for position in POSITIONS:
        positions.setdefault(places[len(places) * (position - 1) // len(POSITIONS)], position)
    for kind in FORK_TYPES:
        yield from (Label(source.conversation_id, kind, k, turn) for turn, k in positions.items())


def make_fork(source: Conversation, label: Label, variant: str, rest: Iterable[Turn]) -> Fork:
    forked = replace(source, conversation_id=label.fork_id, turns=(*source.turns[: label.turn], *rest))
    return Fork(forked, replace(label, variant=variant))
