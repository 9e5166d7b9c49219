"""The service's default alert rule over time, on every workflow under DATA.

python -m benchmarks.alerts DATA

Each run draws its own reference (half of a workflow's correct dialogues), and resamples its traffic from
the other half. Intervals are Wilson's, at 95%.
"""

import argparse
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import offscript
from benchmarks.corpus import FORK_TYPES, Workflow, load_workflows, without_step
from offscript import Reference, Score
from offscript.monitor.drift import DriftMonitor, DriftState
from offscript.monitor.monitor import Observation
from offscript.monitor.statistics import wilson_interval
from offscript.settings import Settings

RULE = Settings.model_construct().alert_rule
LONG, SHORT, AT_ONCE = 10_000, 300, 25
SLOW_DAY = 30
Outcome = tuple[str, bool]


def mixture(rng: random.Random, usual: Sequence[Score], other: Sequence[Score], share: float) -> Callable:
    return lambda: rng.choice(other if rng.random() < share else usual)


def watch(
    reference: Reference, draw: Callable, conversations: int, per_day: int = 5_000
) -> tuple[bool, list[offscript.Verdict]]:
    """Whether the alert ever fires, and the verdicts up to then."""
    scores, verdicts = [draw() for _ in range(conversations)], []
    observed = [Observation(n, n * 86_400 / per_day, 0, score=score) for n, score in enumerate(scores)]
    monitor = DriftMonitor(reference.window_test, RULE, {s.text: s for s in reference.window_test.steps})
    for window in monitor.update(DriftState(), None, observed, lambda _: (), now=0).windows:
        verdicts.append(window.verdict)
        if window.alerting:
            return True, verdicts
    return False, verdicts


def unchanged_agent(name: str, reference: Reference, draw: Callable) -> Iterator[Outcome]:
    fired, verdicts = watch(reference, draw, LONG)
    yield f"{name}: fires", fired
    yield f"{name}: last window is a traffic change", verdicts[-1].status == "traffic_change"


def random_half(workflow: Workflow, seed: int) -> Iterator[Outcome]:
    rng = random.Random(seed)
    shuffled, half = rng.sample(workflow.correct, len(workflow.correct)), len(workflow.correct) // 2
    reference, held_out = offscript.build_reference(shuffled[:half]), shuffled[half:]
    healthy = reference.score(held_out)
    yield from unchanged_agent("healthy", reference, partial(rng.choice, healthy))

    # These need far fewer runs than a rate of false alarms does.
    for step in workflow.steps if seed % 2 else ():
        lacking = reference.score(without_step(dialogue, step) for dialogue in held_out)
        fired, verdicts = watch(reference, mixture(rng, healthy, lacking, 0.5), SHORT)
        yield "half lose a step: fires", fired
        yield (
            f"all lose a step: fires within {AT_ONCE}",
            watch(reference, partial(rng.choice, lacking), AT_ONCE)[0],
        )
        if fired and workflow.tools:
            lead = verdicts[-1].changes[0]
            yield (
                f"{step.strip('^$')} lost: the alert names it first",
                bool(
                    lead.kind == "vanished"
                    and lead.after is None
                    and re.search(step, reference.steps[lead.step])
                ),
            )

    for tool in sorted({"cancel_reservation", "book_reservation"} & workflow.tools):
        calls = [any(turn["text"] == tool for turn in dialogue["turns"]) for dialogue in held_out]
        rest, calling = ([s for s, c in zip(healthy, calls, strict=True) if c == wanted] for wanted in (0, 1))
        yield from unchanged_agent(f"80% {tool}", reference, mixture(rng, rest, calling, 0.8))


def unseen_tasks(workflow: Workflow, seed: int) -> Iterator[Outcome]:
    rng, groups = random.Random(seed), sorted({d["group"] for d in workflow.correct if "group" in d})
    if groups:
        known = set(rng.sample(groups, len(groups) // 2))
        reference = offscript.build_reference(d for d in workflow.correct if d["group"] in known)
        unseen = reference.score(d for d in workflow.correct if d["group"] not in known)
        yield from unchanged_agent("unseen tasks", reference, partial(rng.choice, unseen))


def first_half(workflow: Workflow, seed: int) -> Iterator[Outcome]:
    half = len(workflow.correct) // 2
    reference = offscript.build_reference(workflow.correct[:half])
    later = reference.score(workflow.correct[half:])
    yield from unchanged_agent(
        "first half as reference", reference, partial(random.Random(seed).choice, later)
    )


def forks(workflow: Workflow, seed: int) -> Iterator[Outcome]:
    rng = random.Random(seed)
    correct, held_out = workflow.halves(rng)
    reference = offscript.build_reference(correct)
    healthy = reference.score(held_out)
    for kind in FORK_TYPES:
        forked = reference.score(fork for fork in workflow.forks if fork["type"] == kind)
        for share in (0.3, 1.0):
            yield (
                f"{share:.0%} forks: fires",
                watch(reference, mixture(rng, healthy, forked, share), SHORT)[0],
            )
        slowly = watch(reference, mixture(rng, healthy, forked, 0.3), SHORT, SLOW_DAY)
        yield f"30% forks, {SLOW_DAY} a day: fires", slowly[0]
        for per_day in (5, SLOW_DAY, 5_000):
            fired, _ = watch(reference, partial(rng.choice, forked), AT_ONCE, per_day)
            yield f"100% forks, {per_day} a day: fires within {AT_ONCE}", fired


def wrong_reference(workflow: Workflow, seed: int) -> Iterator[Outcome]:
    """A tenth of the reference are forks, of any type. No live fork shares a source with them."""
    rng = random.Random(seed)
    correct, held_out = workflow.halves(rng)
    sources = sorted({fork["source"] for fork in workflow.forks})
    known = set(rng.sample(sources, len(sources) // 2))
    wrong = rng.sample([fork for fork in workflow.forks if fork["source"] in known], round(len(correct) / 10))
    reference = offscript.build_reference(correct[len(wrong) :] + wrong)
    healthy = reference.score(held_out)
    yield (
        "healthy, a tenth of the reference wrong: fires",
        watch(reference, partial(rng.choice, healthy), LONG)[0],
    )
    for kind in FORK_TYPES:
        forked = reference.score(f for f in workflow.forks if f["type"] == kind and f["source"] not in known)
        fired, _ = watch(reference, mixture(rng, healthy, forked, 0.3), SHORT)
        yield "30% forks, a tenth of the reference wrong: fires", fired


def measure(workflow: Workflow, runs: int, first_seed: int) -> list[Outcome]:
    plan = {
        random_half: runs,
        unseen_tasks: runs,
        first_half: runs // 6,
        forks: runs // 6,
        wrong_reference: runs // 6,
    }
    seeds = ((scenario, first_seed + n) for scenario, count in plan.items() for n in range(count))
    return [outcome for scenario, seed in seeds for outcome in scenario(workflow, seed)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=56, help="healthy runs for each workflow")
    parser.add_argument("--seed", type=int, default=5_000)
    arguments = parser.parse_args()
    workflows, results = load_workflows(arguments.data)[::-1], defaultdict(lambda: defaultdict(list))
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        measured = pool.map(partial(measure, runs=arguments.runs, first_seed=arguments.seed), workflows)
        for workflow, outcomes in zip(workflows, measured, strict=True):
            for name, happened in outcomes:
                results[name][workflow.name].append(happened)
    for name, by_workflow in sorted(results.items()):
        pooled = [happened for own in by_workflow.values() for happened in own]
        low, high = wilson_interval(sum(pooled) / len(pooled), len(pooled))
        parts = " ".join(f"{workflow[:6]} {sum(own)}" for workflow, own in by_workflow.items())
        share = f"{sum(pooled) / len(pooled):7.1%} ({low:.1%} to {high:.1%})"
        print(f"{name:62}{sum(pooled):4}/{len(pooled):<4}{share}  {parts}")


if __name__ == "__main__":
    main()
