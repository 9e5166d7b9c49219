"""Try a reference on forks and held-out dialogues, and average as DialFork does: by task, then over tasks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from math import prod
from random import Random
from statistics import fmean
from typing import Any

from offscript.detector import Score
from offscript.encoding.encoder import Encoder, Progress
from offscript.evaluation.datasets import CORRECT, FORK_TYPES, Example, Task
from offscript.references.building import FEWEST_POSSIBLE, build
from offscript.references.embedding import embed
from offscript.settings import Settings
from offscript.similarity.sketch import Sketches
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.masking import masked

SHARES = (0.1, 0.2, 0.3, 0.5, 1.0)
HEALTHY_WINDOWS, MIXED_WINDOWS = 40, 8
Split = tuple[list[Conversation], list[Conversation]]


@dataclass
class Trials:
    task: Task
    reference_size: int
    # Whether each window drifted, by the type of dialogue that was mixed in, and its share.
    drifted: dict[tuple[str, float], list[bool]] = field(default_factory=lambda: defaultdict(list))
    # DialFork's three tasks. Sets go by type and position.
    set_distances: dict[tuple[str, int], float] = field(default_factory=dict)
    pair_distances: list[tuple[Example, float]] = field(default_factory=list)
    guarded: list[tuple[Example, Score]] = field(default_factory=list)


def splits_of(task: Task, count: int, seed: int) -> list[Split]:
    """A reference and held-out dialogues: DialFork's split, or else random halves."""
    if task.train:
        train = [c for c in task.correct if c.conversation_id in task.train]
        splits = [(train, [c for c in task.correct if c.conversation_id not in task.train])]
    else:
        # A fork repeats its source's opening, so sources are the last to enter the reference.
        sources, half = {fork.source for fork in task.forks}, len(task.correct) // 2
        shuffles = (Random(f"{seed} {n}").sample(task.correct, len(task.correct)) for n in range(count))
        orders = [sorted(order, key=lambda c: c.conversation_id in sources) for order in shuffles]
        splits = [(order[:half], order[half:]) for order in orders]
    if len(splits[0][0]) < FEWEST_POSSIBLE or not splits[0][1]:
        size = len(task.correct)
        raise OffscriptError(f"{task.name} has {size} correct dialogues: too few to learn from half of them.")
    return splits


def run_trials(
    task: Task, splits: Sequence[Split], encoder: Encoder, progress: Progress, settings: Settings
) -> Trials:
    """Scores forks and held-out dialogues. The detector never sees an id or a label."""
    window, strictness, rate = settings.window, settings.strictness, settings.conversation_false_alarm_rate
    everything = [*task.correct, *(fork.conversation for fork in task.forks)]
    embedded = dict(zip(everything, embed(masked(everything), encoder, progress), strict=True))
    trials, rng = Trials(task, reference_size=len(splits[0][0])), Random(0)
    for train, held_out in splits:
        reference = build(train, encoder, "evaluation", None, FEWEST_POSSIBLE)
        known, pools = {c.conversation_id for c in train}, defaultdict(list)
        # A correct dialogue is taken to depart just past its end.
        cases = [Example(conversation, turn=len(conversation.turns)) for conversation in held_out]
        for case in cases + [fork for fork in task.forks if fork.source not in known]:
            pools[case.type].append(score := reference.detector.score(embedded[case.conversation], rate))
            trials.guarded.append((case, score))
        for kind, pool in pools.items():
            for share in [0.0] * HEALTHY_WINDOWS if kind == CORRECT else sorted(SHARES * MIXED_WINDOWS):
                forks = round(share * window)
                scores = rng.choices(pools[CORRECT], k=window - forks) + rng.choices(pool, k=forks)
                trials.drifted[kind, share].append(reference.window_test.compare(scores, strictness).drifted)

    # Task 1 compares each set of forks with all correct dialogues, and Task 2 each fork with its source.
    reference, sets = build(task.correct, encoder, "evaluation", None, FEWEST_POSSIBLE), defaultdict(list)
    sources = {c.conversation_id: Sketches.of(embedded[c]) for c in task.correct}
    for fork in task.forks:
        dialogue = embedded[fork.conversation]
        sets[fork.type, fork.position].append(reference.detector.score(dialogue, rate))
        if (source := sources.get(fork.source)) is not None:
            trials.pair_distances.append((fork, float(Sketches.of(dialogue).distances(source)[0])))
    for key in sorted(sets):
        trials.set_distances[key] = reference.window_test.compare(sets[key], strictness).flowkl
    return trials


def figures(trials: Sequence[Trials]) -> dict[str, Any]:
    """A figure that the data cannot give is None."""

    def over(kinds: Iterable[str], value: Callable[[Trials, str], float | None]) -> float | None:
        return _mean(_mean(value(task, kind) for task in trials) for kind in kinds)

    def guarded(kinds: Iterable[str], value: Callable[[Example, int | None], float | None]) -> float | None:
        """`value` is given the turn at which the guard flagged the dialogue, if it did."""
        return over(
            kinds, lambda t, k: _mean(value(e, s.off_track_turn) for e, s in t.guarded if e.type == k)
        )

    def drifted(kind: str, share: float) -> float | None:
        return _mean(_mean(task.drifted[kind, share]) for task in trials)

    guard = {
        "caught": guarded(FORK_TYPES, lambda _, flag: flag is not None),
        "false_alarms": guarded([CORRECT], lambda _, flag: flag is not None),
        "error_turns": guarded(FORK_TYPES, _error),
        "false_alarm_earliness_turns": guarded(
            [CORRECT], lambda e, at: None if at is None else _error(e, at)
        ),
    }
    last_turn_error = guarded(FORK_TYPES, lambda fork, _: _error(fork, len(fork.conversation.turns) - 1))
    guard["score"] = guard_score(guard, last_turn_error, guarded([CORRECT], lambda correct, _: correct.turn))
    return {
        "dialogues": sum(len(each.task.correct) for each in trials),
        "forks": sum(len(each.task.forks) for each in trials),
        "reference_dialogues": sum(each.reference_size for each in trials),
        "false_alarms": drifted(CORRECT, 0),
        "detection": {kind: {f"{share:g}": drifted(kind, share) for share in SHARES} for kind in FORK_TYPES},
        "set_tau": over(FORK_TYPES, _set_tau),
        "pair_tau": over(FORK_TYPES, _pair_tau),
        "guard": guard,
    }


def order_tau(by_position: Mapping[int, float]) -> float | None:
    """Kendall's tau against "earlier forks are farther". A tie counts as neither."""
    distances = [by_position[position] for position in sorted(by_position)]
    return _mean((early > late) - (early < late) for early, late in combinations(distances, 2))


def guard_score(
    guard: Mapping[str, float | None], last_turn_error: float | None, length: float | None
) -> float | None:
    """DialFork's Score. Errors are relative to always flagging the last turn, and the first."""
    caught, false_alarms, error = guard["caught"], guard["false_alarms"], guard["error_turns"]
    if caught is None or false_alarms is None or error is None or not last_turn_error or not length:
        return None
    earliness = guard["false_alarm_earliness_turns"] or 0
    terms = 1 - error / last_turn_error, 1 - earliness / length, caught, 1 - false_alarms
    weights = 0.35, 0.35, 0.15, 0.15
    return float(100 * prod(max(term, 0) ** weight for term, weight in zip(terms, weights, strict=True)))


def predictions(trials: Sequence[Trials]) -> dict[str, list[tuple[object, ...]]]:
    """The rows, with their header, of the three files that DialFork's evaluator takes."""
    sets = [(t.task.name, *key, distance) for t in trials for key, distance in t.set_distances.items()]
    pairs = [(fork.conversation.conversation_id, d) for t in trials for fork, d in t.pair_distances]
    # Over several splits a dialogue is guarded more than once, and its first verdict stands.
    flags = {e.conversation.conversation_id: s.off_track_turn for t in trials for e, s in t.guarded[::-1]}
    return {
        "task1.csv": [("task", "hallucination_type", "fork_position", "distance"), *sets],
        "task2.csv": [("id", "distance"), *pairs],
        "task3.csv": [("id", "predicted_turn_index"), *sorted(flags.items())],
    }


def _set_tau(trials: Trials, kind: str) -> float | None:
    return order_tau({k: distance for (of, k), distance in trials.set_distances.items() if of == kind})


def _pair_tau(trials: Trials, kind: str) -> float | None:
    families: dict[str, dict[int, float]] = defaultdict(dict)
    for fork, distance in trials.pair_distances:
        if fork.type == kind:
            families[fork.source][fork.position] = distance
    return _mean(map(order_tau, families.values()))


def _error(example: Example, flag: int | None) -> int:
    """In turns. A dialogue without a flag counts as flagged just past its end."""
    return abs((len(example.conversation.turns) if flag is None else flag) - example.turn)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
