"""Choose the numbers that decide whether a window drifts without one domain, and measure on that domain.

python -m benchmarks.left_out DATA [FOLDS]

A domain is a workflow, or a folder whose runs.jsonl.gz has real runs with `task`, `agent_version` and
`compliant`. The numbers that shape a conversation's score stay as they are.
"""

import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import mean
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import offscript
from benchmarks.corpus import FORK_TYPES, load_workflow, read, without_step
from offscript.detector import PARAMETERS
from offscript.monitor import statistics
from offscript.monitor.window_test import Strictness, WindowTest

WINDOW, DRAWS = 40, 4
# The aims for false alarms, as a mean over domains. Every other kind of traffic is faulty.
ALLOWED = {"correct": 0.02, "reworded": 0.1, "same model": 0.05, "other model": 0.15}


class Choice(NamedTuple):
    false_alarm_rate: float
    least_ratio: tuple[float, float]
    reference_errors: float


RATIOS = list(product((1.1, 1.3, 1.5), (1.2, 1.42, 1.65)))
CHOICES = [Choice(*own) for own in product((0.004, 0.01, 0.025), RATIOS, (2, 4, 6))]
SHIPPED = Choice(Strictness().false_alarm_rate, *(getattr(PARAMETERS, name) for name in Choice._fields[1:]))


class Fold:
    """A reference, and windows of each kind of traffic."""

    def __init__(self, dialogues: list[dict], encoder, rng: random.Random) -> None:
        self.reference = offscript.build_reference(only_turns(dialogues), encoder=encoder)
        self.rng, self.windows = rng, defaultdict(list)

    def score(self, dialogues: list[dict]) -> list:
        return self.reference.score(only_turns(dialogues))

    def draw(self, traffic: str, good: list, bad: list = (), share: float = 0) -> None:
        count = round(share * WINDOW)
        for _ in range(DRAWS if len(good) >= WINDOW - count and len(bad) >= count else 0):
            self.windows[traffic].append(self.rng.sample(good, WINDOW - count) + self.rng.sample(bad, count))

    def drifted(self) -> Iterator[tuple[Choice, dict[str, list[bool]]]]:
        detector, known = self.reference.detector, {}
        for choice in CHOICES:
            # Most references heed only one of the two ratios.
            key = choice._replace(least_ratio=np.interp(detector.talk, (0, 1), choice.least_ratio))
            if key not in known:
                numbers = choice._asdict()
                strictness = Strictness(numbers.pop("false_alarm_rate"))
                with patch.object(statistics, "PARAMETERS", PARAMETERS._replace(**numbers)):
                    test = WindowTest(detector)
                    known[key] = {
                        traffic: [test.compare(window, strictness).drifted for window in windows]
                        for traffic, windows in self.windows.items()
                    }
            yield choice, known[key]


def only_turns(dialogues: list[dict]) -> list[dict]:
    return [{"turns": dialogue["turns"]} for dialogue in dialogues]


def of_workflow(folder: Path, encoder, rng: random.Random) -> Iterator[Fold]:
    workflow = load_workflow(folder)
    past, live = workflow.halves(rng)
    fold = Fold(past, encoder, rng)
    good = fold.score(live)
    for kind in FORK_TYPES:
        fold.draw("correct", good)
        fold.draw("20% forks", good, fold.score([f for f in workflow.forks if f["type"] == kind]), 0.2)
    for step in workflow.steps:
        fold.draw("half lose a step", good, fold.score([without_step(own, step) for own in live]), 0.5)
    yield fold
    if (path := folder / "reworded.jsonl").exists():
        live = rng.sample(read(path), 50)
        taken = {dialogue["conversation_id"] for dialogue in live}
        fold = Fold([own for own in workflow.correct if own["conversation_id"] not in taken], encoder, rng)
        fold.draw("reworded", fold.score(live))
        yield fold


def of_runs(folder: Path, encoder, rng: random.Random) -> Iterator[Fold]:
    """A reference of each of the two best models. Live traffic has the third of the tasks that it lacks."""
    runs = read(folder / "runs.jsonl.gz")
    tasks = sorted({run["task"] for run in runs})
    unseen, sides = set(rng.sample(tasks, len(tasks) // 3)), defaultdict(list)
    for run in runs:
        sides[run["agent_version"], run["task"] in unseen, run["compliant"]].append(run)
    models = Counter(run["agent_version"] for run in runs if run["compliant"])
    for maker, _ in models.most_common(2):
        fold = Fold(sides[maker, False, True], encoder, rng)
        for model in models:
            good, bad = (fold.score(sides[model, True, is_good]) for is_good in (True, False))
            traffic = "same model" if model == maker else "other model"
            fold.draw(traffic, good)
            fold.draw(f"{traffic}, half violate", good, bad, 0.5)
        yield fold


def measure(path: Path, encoder, folds: int) -> dict[Choice, dict[str, float]]:
    make, drifted = of_runs if path.name == "runs.jsonl.gz" else of_workflow, defaultdict(list)
    for fold in (fold for seed in range(folds) for fold in make(path.parent, encoder, random.Random(seed))):
        for choice, by_traffic in fold.drifted():
            for traffic, own in by_traffic.items():
                drifted[choice, traffic] += own
    return {c: {traffic: mean(own) for (of, traffic), own in drifted.items() if of == c} for c in CHOICES}


def means(rows: list[dict[str, float]]) -> dict[str, float]:
    return {traffic: mean(row[traffic] for row in rows if traffic in row) for traffic in set().union(*rows)}


def choose(domains: list[dict[Choice, dict[str, float]]]) -> Choice:
    """The choice that catches most, of those that exceed the allowed false alarms least."""

    def merit(choice: Choice) -> tuple[float, float]:
        shares = means([domain[choice] for domain in domains])
        excess = sum(max(shares.get(traffic, 0) - most, 0) for traffic, most in ALLOWED.items())
        return -excess, sum(share for traffic, share in shares.items() if traffic not in ALLOWED)

    return max(CHOICES, key=merit)


def say(label: str, shares: dict[str, float]) -> None:
    print(f"{label:28}", "; ".join(f"{traffic} {share:.3f}" for traffic, share in sorted(shares.items())))


def main(data: Path, folds: int = 6) -> None:
    encoder = offscript.load_encoder()
    paths = sorted([*data.rglob("conformant.jsonl"), *data.glob("sop/*/runs.jsonl.gz")])
    domains = {path.parent.name: measure(path, encoder, folds) for path in paths}
    left_out = []
    for name, domain in domains.items():
        choice = choose([other for other in domains.values() if other is not domain])
        left_out.append(domain[choice])
        print(f"Without {name}: {choice}")
        say("  on it", domain[choice])
        say("  as shipped", domain[SHIPPED])
    say("Mean, each left out", means(left_out))
    say("Mean, as shipped", means([domain[SHIPPED] for domain in domains.values()]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
