"""Whether a verdict lists the conversations that lost a step, when half of them have.

python -m benchmarks.affected DATA

Only windows that drift count, since no other has a list. A turn is right if it is within one.
"""

import argparse
import random
import re
from collections import Counter
from pathlib import Path

import offscript
from benchmarks.corpus import Workflow, load_workflows, without_step

SPLITS = 6


def first_turn(dialogue: dict, step: str) -> int | None:
    turns = enumerate(dialogue["turns"])
    return next((n for n, turn in turns if turn["role"] != "user" and re.search(step, turn["text"])), None)


def measure(workflow: Workflow, seed: int) -> Counter[str]:
    correct, live = workflow.halves(random.Random(seed))
    reference, counts = offscript.build_reference(correct), Counter()
    for step in workflow.steps:
        lost = {n: turn for n, d in enumerate(live) if n % 2 and (turn := first_turn(d, step)) is not None}
        sent = (without_step(d, step) if n in lost else d for n, d in enumerate(live))
        verdict = reference.compare(reference.score(sent))
        counts["windows"] += 1
        if verdict.drifted:
            right = [abs(turn - lost[n]) <= 1 for n, turn in verdict.affected if n in lost]
            counts.update(drifted=1, lost=len(lost), listed=len(verdict.affected))
            counts.update(right=len(right), right_turn=sum(right))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    for workflow in load_workflows(parser.parse_args().data):
        n = sum((measure(workflow, seed) for seed in range(SPLITS)), Counter())
        if n["right"]:
            print(
                f"{workflow.name:24}{n['drifted']:3} of {n['windows']} drifted;",
                f"precision {n['right'] / n['listed']:.2f}, recall {n['right'] / n['lost']:.2f},",
                f"turn {n['right_turn'] / n['right']:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
