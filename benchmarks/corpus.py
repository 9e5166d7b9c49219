"""Evaluation data: folders of <corpus>/<workflow>/ with conformant.jsonl and forks.jsonl[.gz]."""

import gzip
import json
import random
import re
from dataclasses import dataclass
from pathlib import Path

from offscript import Conversation, Turn

FORK_TYPES = ("WIC", "SSPC", "GR", "CSC")


@dataclass
class Workflow:
    name: str
    correct: list[dict]
    forks: list[dict]
    # A pattern for each usual step.
    steps: list[str]

    @property
    def tools(self) -> set[str]:
        return {t["text"] for dialogue in self.correct for t in dialogue["turns"] if t["role"] == "tool_call"}

    def halves(self, rng: random.Random) -> tuple[list[dict], list[dict]]:
        """A reference and held-out traffic. Forks repeat their sources' openings, so those are held out."""
        sources = {fork["source"] for fork in self.forks}
        ordered = sorted(
            rng.sample(self.correct, len(self.correct)), key=lambda c: c["conversation_id"] in sources
        )
        return ordered[: len(ordered) // 2], ordered[len(ordered) // 2 :]


def load_workflow(folder: Path) -> Workflow:
    steps = folder / "steps.txt"
    return Workflow(
        name=folder.name,
        correct=read(folder / "conformant.jsonl"),
        forks=read(next(folder.glob("forks.jsonl*"))),
        steps=steps.read_text().splitlines() if steps.exists() else [],
    )


def load_workflows(data: Path) -> list[Workflow]:
    return [load_workflow(path.parent) for path in sorted(data.rglob("conformant.jsonl"))]


def typed(dialogues: list[dict]) -> list[Conversation]:
    return [Conversation(str(n), tuple(Turn(**turn) for turn in d["turns"])) for n, d in enumerate(dialogues)]


def without_step(dialogue: dict, pattern: str) -> dict:
    """The dialogue as if the agent had skipped the moves that match, so that nobody answered them."""
    kept, skipped = [], False
    for turn in dialogue["turns"]:
        unanswered = skipped and turn["role"] == "user"
        skipped = turn["role"] != "user" and re.search(pattern, turn["text"]) is not None
        if not skipped and not unanswered:
            kept.append(turn)
    return {"turns": kept}


def read(path: Path) -> list[dict]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
