"""How often `offscript compare` says that two versions differ.

python -m benchmarks.compare DATA [SPLITS [FIRST_SEED]]

Each trial splits a workflow's dialogues at random. No dialogue is on both sides, or twice on one.
"""

import random
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import offscript
from benchmarks.corpus import Workflow, load_workflow, read, without_step
from offscript.operations.comparison import Version, compare_versions
from offscript.references.embedding import checked

SIZE, SMALL, FAULTY = 100, 30, 0.3


class Trial(NamedTuple):
    case: str
    old: list[dict]
    new: list[dict]


def halves(dialogues: list[dict], rng: random.Random) -> tuple[list[dict], list[dict]]:
    shuffled, size = rng.sample(dialogues, len(dialogues)), min(SIZE, len(dialogues) // 2)
    return shuffled[size:][:SIZE], shuffled[:size]


def partly(dialogues: list[dict], fault, *arguments) -> list[dict]:
    count = round(FAULTY * len(dialogues))
    return [fault(dialogue, *arguments) for dialogue in dialogues[:count]] + dialogues[count:]


def failing(dialogue: dict, tool: str) -> dict:
    outage = {"result": "Error: 500 Internal Server Error"}
    return {"turns": [turn | outage if turn["text"] == tool else turn for turn in dialogue["turns"]]}


def of_dialogues(folder: Path, workflow: Workflow, rng: random.Random) -> Iterator[Trial]:
    old, new = halves(workflow.correct, rng)
    yield Trial("halves", old, new)
    yield Trial(f"halves of {SMALL}", old[:SMALL], new[:SMALL])
    for step in workflow.steps:
        size = "95 to 100" if len(new) >= 95 else "60 to 71"
        yield Trial(f"a step lost in 30% of {size}", old, partly(new, without_step, step))
        yield Trial(f"a step lost in 30% of {SMALL}", old[:SMALL], partly(new[:SMALL], without_step, step))
    forks = rng.sample(workflow.forks, round(FAULTY * len(new)))
    yield Trial("30% forks", old, forks + new[len(forks) :])
    if (path := folder / "reworded.jsonl").exists():
        for _ in range(2):
            new = rng.sample(reworded := read(path), min(len(reworded), len(workflow.correct) // 2))
            taken = {dialogue["conversation_id"] for dialogue in new}
            yield Trial("reworded", [d for d in workflow.correct if d["conversation_id"] not in taken], new)


def of_runs(path: Path, rng: random.Random) -> Iterator[Trial]:
    """Real agents' runs, with each call's result. A task may have been run several times."""
    by_agent = defaultdict(list)
    for run in read(path):
        by_agent[run.get("agent_version")].append(run)
    runs = rng.choice(list(by_agent.values()))
    old, new = halves(runs, rng)
    yield Trial("halves", old, new)
    tasks = set(rng.sample(every := sorted({run["task"] for run in runs}), len(every) // 2))
    apart = ([run for run in runs if (run["task"] in tasks) == side][:SIZE] for side in (True, False))
    yield Trial("halves with no task in common", *apart)
    if path.parent.name == "airline":
        yield Trial("a tool fails in 30%", old, partly(new, failing, "get_reservation_details"))


def trials(data: Path, seeds: range) -> Iterator[tuple[str, Trial]]:
    for path in sorted(data.rglob("conformant.jsonl")):
        workflow = load_workflow(path.parent)
        for seed in seeds:
            yield from ((workflow.name, t) for t in of_dialogues(path.parent, workflow, random.Random(seed)))
    for path in sorted([*data.rglob("with_results.jsonl.gz"), *data.rglob("runs.jsonl.gz")]):
        for seed in seeds:
            yield from ((f"{path.parent.name} runs", trial) for trial in of_runs(path, random.Random(seed)))


def version(name: str, dialogues: list[dict]) -> Version:
    given = checked({"turns": dialogue["turns"]} for dialogue in dialogues)
    return Version(name, [replace(conversation, finished=True) for conversation in given])


def main(data: Path, splits: int = 5, first_seed: int = 0) -> None:
    encoder, results = offscript.load_encoder(), defaultdict(lambda: defaultdict(list))
    for name, (case, old, new) in trials(data, range(first_seed, first_seed + splits)):
        result = compare_versions(version("old", old), version("new", new), encoder)
        results[case][name].append(result.status == "different")
    for case, by_workflow in results.items():
        every = [found for own in by_workflow.values() for found in own]
        print(f"{case:32}{sum(every):4} of {len(every):3} differ  {sum(every) / len(every):6.1%}")
        print("   ", ", ".join(f"{name} {sum(own)}/{len(own)}" for name, own in by_workflow.items()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
