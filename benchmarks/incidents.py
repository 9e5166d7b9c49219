"""Whether an incident lists the conversations that changed, when the whole agent is forked for a while.

python -m benchmarks.incidents DATA

Each run is 150 healthy conversations, 120 forks and 350 healthy ones, drawn with replacement.
"""

import argparse
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import offscript
from benchmarks.corpus import load_workflows
from offscript import Reference, Score
from offscript.monitor.drift import DriftMonitor, DriftState
from offscript.monitor.monitor import Observation
from offscript.settings import Settings

RUNS, BEFORE, DURING, AFTER = 6, 150, 120, 350


def lists(reference: Reference, scores: Sequence[Score]) -> Iterator[tuple[set[int], bool]]:
    """Each incident's affected conversations, and whether it resolved."""
    test, rule = reference.window_test, Settings.model_construct().alert_rule
    observed = [Observation(n, n, n, score=score) for n, score in enumerate(scores)]
    monitor = DriftMonitor(test, rule, {step.text: step for step in test.steps})
    done = monitor.update(DriftState(), None, observed, lambda _: (), now=0)
    for incident, members in done.members.items():
        listed = {one.id for one, fault in members if fault is not None}
        yield listed - {one.id for one in done.cleared.get(incident, ())}, incident.ending is not None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    forked = set(range(BEFORE, BEFORE + DURING))
    for workflow in load_workflows(parser.parse_args().data):
        rng, n = random.Random(0), Counter()
        correct, live = workflow.halves(rng)
        reference = offscript.build_reference(correct)
        healthy, forks = reference.score(live), reference.score(rng.choices(workflow.forks, k=DURING))
        for _ in range(RUNS):
            scores = (
                rng.choices(healthy, k=BEFORE) + rng.sample(forks, DURING) + rng.choices(healthy, k=AFTER)
            )
            for listed, is_resolved in lists(reference, scores):
                n.update(incidents=1, resolved=is_resolved, listed=len(listed), right=len(listed & forked))
        print(
            f"{workflow.name:24}{n['resolved']} of {n['incidents']} resolved;",
            f"precision {n['right'] / max(n['listed'], 1):.2f}, recall {n['right'] / (RUNS * DURING):.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
