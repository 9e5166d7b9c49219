"""How detection depends on the reference's size, and on wrong dialogues in it.

python -m benchmarks.reference_size DATA

Single windows of 100 with the service's thresholds, on the workflows that have 140 correct dialogues.
"""

import random
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

import offscript
from benchmarks.alerts import mixture
from benchmarks.corpus import FORK_TYPES, Workflow, load_workflows, without_step

# Dialogues in the reference, and how many of them are forks.
REFERENCES = [(30, 0), (60, 0), (100, 0), (100, 10)]
SEEDS, WINDOWS, WINDOW = 4, 5, 100


def measure(workflow: Workflow, size: int, wrong: int, seed: int, results: dict[str, list[bool]]) -> None:
    rng = random.Random(seed)
    first, second = workflow.halves(rng)
    correct, held_out = (first + second)[:100], (first + second)[100:]
    forks = rng.sample(workflow.forks, 200)
    reference = offscript.build_reference(correct[: size - wrong] + forks[:wrong])
    healthy = reference.score(held_out)

    def run(name: str, dialogues: list[dict], shares: tuple[float, ...]) -> None:
        other = reference.score(dialogues)
        for share in shares:
            draw = mixture(rng, healthy, other, share)
            windows = ([draw() for _ in range(WINDOW)] for _ in range(WINDOWS))
            results[name.format(share)] += [reference.compare(window).drifted for window in windows]

    run("healthy", [], (0, 0, 0, 0))
    for kind in FORK_TYPES:
        run("{:.0%} forks", [fork for fork in forks[10:] if fork["type"] == kind], (0.1, 0.2, 0.3))
    for step in workflow.steps:
        run("half lose a step", [without_step(dialogue, step) for dialogue in held_out], (0.5,))


if __name__ == "__main__":
    workflows = [workflow for workflow in load_workflows(Path(sys.argv[1])) if len(workflow.correct) >= 140]
    for size, wrong in REFERENCES:
        results = defaultdict(list)
        for workflow in workflows:
            for seed in range(SEEDS):
                measure(workflow, size, wrong, seed, results)
        print(
            f"{size} dialogues, {wrong} wrong:",
            *(f"{name} {mean(own):.1%};" for name, own in results.items()),
        )
