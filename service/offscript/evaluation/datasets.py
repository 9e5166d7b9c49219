"""Dialogues with DialFork's labels, read from any log, from `offscript fork`, or from DialFork itself."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO

from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError, Unreadable
from offscript_consumers.events import Record
from offscript_consumers.formats.fields import first
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.payloads import parse_bytes
from offscript_consumers.formats.plain import read_conversation
from offscript_consumers.formats.values import quoted, read_name
from offscript_consumers.pairing import as_plain_turns

FORK_TYPES = {
    "WIC": "the wrong workflow",
    "SSPC": "steps repeated, skipped or reordered",
    "GR": "another goal",
    "CSC": "an added behaviour",
}
CORRECT = "Correct"
POSITIONS = (1, 2, 3, 4)
NO_WORKFLOW = "default"
HUB_NAME = "DialFork/dialfork"
SPLITS_FILE = "task3_splits.csv"
# In a task's folder, in sdialog's format. A fork's first folder is its type.
_ORIGINALS, _FORKS = "originals/dialog_*.json", "*/n_hallucinations_4/fork_at_segment_*/dialog_*.json"
# Raised by a value of the wrong shape.
_MISSHAPEN = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True, slots=True)
class Example:
    """A correct dialogue or a fork."""

    conversation: Conversation
    # DialFork's "train" or "test".
    split: str | None = None
    type: str = CORRECT
    # The id of the correct dialogue whose opening the fork keeps.
    source: str = ""
    position: int = 0
    # The first turn that departs.
    turn: int = 0

    @property
    def in_dialfork(self) -> bool:
        return self.split is not None or self.conversation.conversation_id.endswith("-conformant")

    def named(self, source: str) -> "Example":
        """With the id that DialFork would give it."""
        fork = f"{source.removesuffix('-conformant')}-{self.type}-k{self.position}"
        name = source if self.type == CORRECT else fork
        return replace(self, conversation=replace(self.conversation, conversation_id=name))


@dataclass
class Task:
    name: str
    correct: list[Conversation] = field(default_factory=list)
    forks: list[Example] = field(default_factory=list)
    # The only dialogues that a guard may learn from, where the data says so.
    train: set[str] = field(default_factory=set)


def tasks_of(examples: Iterable[Example]) -> list[Task]:
    tasks: dict[str, Task] = {}
    uses = Counter[tuple[str, str]]()
    for example in examples:
        conversation = example.conversation
        name = conversation.workflow or conversation.agent or NO_WORKFLOW
        task = tasks.setdefault(name, Task(name))
        if example.type != CORRECT:
            task.forks.append(example)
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


def sift(
    paths: Sequence[Path], read: Callable[[Path], Iterable[Record]], mapping: LogMapping, into: list[Example]
) -> Iterator[Record]:
    """Put the labelled dialogues `into` the list, and yield every other record, which is an ordinary log."""
    for source in paths:
        folders = [source, *sorted(source.iterdir())] if source.is_dir() else []
        if tasks := [folder.resolve() for folder in folders if any(folder.glob(_ORIGINALS))]:
            into.extend(example for task in tasks for example in _in_tree(task))
            continue
        for path in _from_hub() if source.as_posix() == HUB_NAME and not source.exists() else [source]:
            for record in read(path):
                if (row := _labelled_row(record)) is None:
                    yield record
                else:
                    into.append(_example(row, str(record.position), mapping))


def _from_hub() -> list[Path]:
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(HUB_NAME, repo_type="dataset", allow_patterns="*.parquet")
    # The hub raises exceptions of its own and of its HTTP client.
    except Exception as error:
        raise OffscriptError(
            f"Cannot download {HUB_NAME} ({type(error).__name__}): fetch its Parquet files, and pass those."
        ) from error
    return sorted(Path(folder).rglob("*.parquet"))


def _labelled_row(record: Record) -> dict[str, Any] | None:
    if b'"fork_turn_index"' in record.value or b'"task3_split"' in record.value:
        with suppress(Unreadable):
            row = parse_bytes(record.value)
            if isinstance(row, dict) and first(row, "fork_turn_index", "task3_split") is not None:
                return row
    return None


def _example(row: Mapping[str, Any], where: str, mapping: LogMapping) -> Example:
    try:
        # Labels count turns, so an empty turn must keep its place.
        turns = [t if str(t.get("text", "x") or "").strip() else {**t, "text": "..."} for t in row["turns"]]
        event = read_conversation({**row, "turns": turns}, mapping)
        read = as_plain_turns((event if mapping.tool_details else event.without_details()).turns)
        name, workflow = event.conversation_id or where, event.workflow or event.agent
        conversation = Conversation(name, read, workflow, event.agent_version)
        split = str(row.get("task3_split") or "").strip().lower()
        if split not in ("train", "test", ""):
            raise OffscriptError(f"Cannot read {where}: task3_split is {quoted(split)}, not train or test.")
        if row.get("kind") != "fork" and first(row, "fork_turn_index") is None:
            return Example(conversation, split or None)
        if len(read) == len(turns):
            return _fork(conversation, split or None, row)
        problem = "prompts or tool results among its turns would shift its label"
    except Unreadable as error:
        problem = str(error)
    except _MISSHAPEN:
        problem = "a fork needs a source, a type, a position (1 to 4) and a fork_turn_index among its turns"
    raise OffscriptError(f"Cannot read {where}: {problem}.")


def _fork(conversation: Conversation, split: str | None, row: Mapping[str, Any]) -> Example:
    given = str(first(row, "hallucination_type_short", "hallucination_type", "type"))
    # The long names, such as goal_replacement, shorten to their initials.
    kind = ("".join(word[0] for word in given.split("_")) if "_" in given else given).upper()
    if kind not in FORK_TYPES:
        raise OffscriptError(f"A fork has the type {quoted(given)}, not one of {', '.join(FORK_TYPES)}.")
    position, turn = int(first(row, "fork_position", "k")), int(row["fork_turn_index"])
    if position not in POSITIONS or not 0 <= turn <= len(conversation.turns):
        raise ValueError(position, turn)
    source = read_name(row.get("source"), "source") or f"{int(row['dialog_id'])}-conformant"
    return Example(conversation, split, kind, source, position, turn)


def _in_tree(task: Path) -> Iterator[Example]:
    splits, originals = {}, {}
    if (listed := task.parent / SPLITS_FILE).is_file():
        with _opened(listed, "it needs the columns task, dialog_id and split") as lines:
            splits = {r["dialog_id"]: r["split"] for r in csv.DictReader(lines) if r["task"] == task.name}
    for file in [*sorted(task.glob(_ORIGINALS)), *sorted(task.glob(_FORKS))]:
        with _opened(file, "it is not a dialogue in JSON") as lines:
            number, dialog = file.stem.removeprefix("dialog_"), dict(json.load(lines))
        turns, notes = dialog.get("turns"), dialog.get("annotations") or {}
        row = {"task": task.name, "dialog_id": number, "turns": turns, "task3_split": splits.get(number)}
        if file.parent.name == "originals":
            originals[number] = turns
        else:
            pairs = enumerate(zip(turns or (), originals.get(number) or (), strict=False))
            first_difference = next((index for index, (one, other) in pairs if one != other), None)
            row |= {
                "kind": "fork",
                "hallucination_type": file.parents[2].name,
                "fork_position": re.sub(r"\D", "", file.parent.name),
                "fork_turn_index": notes.get("fork_turn_index", first_difference),
            }
        yield _example(row, str(file), LogMapping()).named(f"{number}-conformant")


@contextmanager
def _opened(file: Path, problem: str) -> Iterator[TextIO]:
    try:
        with file.open(encoding="utf-8-sig", newline="") as lines:
            yield lines
    except (OSError, csv.Error, *_MISSHAPEN):
        raise OffscriptError(f"Cannot read {file}: {problem}.") from None
