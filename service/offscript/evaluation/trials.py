"""Try a reference on forks and held-out dialogues, and average as DialFork does: by task, then over tasks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations
from math import prod
from random import Random
from statistics import fmean
from typing import Any

from offscript.detector import Score
from offscript.encoding.encoder import Encoder, Progress
from offscript.evaluation.datasets import FORK_TYPES, Fork, Task
from offscript.references.building import FEWEST_POSSIBLE, build
from offscript.references.embedding import embed
from offscript.settings import Settings
from offscript.similarity.sketch import Sketches
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.masking import masked

SHARES = (0.1, 0.2, 0.3, 0.5, 1.0)
HEALTHY_WINDOWS, MIXED_WINDOWS = 40, 8
# The kind of a dialogue that is no fork. A fork's kind is its type.
CORRECT = "Correct"
Split = tuple[list[Conversation], list[Conversation]]


@dataclass(frozen=True, slots=True)
class Guarded:
    conversation_id: str
    turns: int
    score: Score
    # The first turn that departs. For a correct dialogue that is just past its end.
    fork_turn: int


@dataclass
class Trials:
    task: Task
    reference_size: int
    # Whether each window drifted, by the kind of dialogue that was mixed in, and its share.
    drifted: dict[tuple[str, float], list[bool]] = field(default_factory=lambda: defaultdict(list))
    # DialFork's three tasks. Sets go by type and position, and guarded dialogues by kind.
    set_distances: dict[tuple[str, int], float] = field(default_factory=dict)
    pair_distances: list[tuple[Fork, float]] = field(default_factory=list)
    guarded: dict[str, list[Guarded]] = field(default_factory=lambda: defaultdict(list))


def splits_of(task: Task, count: int, seed: int) -> list[Split]:
    """A reference and held-out dialogues: DialFork's split, or else random halves."""
    if task.train:
        train = [c for c in task.correct if c.conversation_id in task.train]
        splits = [(train, [c for c in task.correct if c.conversation_id not in task.train])]
    else:
        # A fork repeats its source's opening, so sources are the last to enter the reference.
        sources, half = {fork.label.source for fork in task.forks}, len(task.correct) // 2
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
    window, strictness = settings.window, settings.strictness
    false_alarm_rate = settings.conversation_false_alarm_rate
    everything = [*task.correct, *(fork.conversation for fork in task.forks)]
    embedded = dict(zip(everything, embed(masked(everything), encoder, progress), strict=True))
    trials, rng = Trials(task, reference_size=len(splits[0][0])), Random(0)
    for train, held_out in splits:
        reference = build(train, encoder, "evaluation", None, FEWEST_POSSIBLE)
        known, pools = {c.conversation_id for c in train}, defaultdict(list)
        unseen = [fork for fork in task.forks if fork.label.source not in known]
        cases = [(c, CORRECT, len(c.turns)) for c in held_out]
        cases += [(fork.conversation, fork.label.type, fork.label.turn) for fork in unseen]
        for case, kind, fork_turn in cases:
            pools[kind].append(score := reference.detector.score(embedded[case], false_alarm_rate))
            trials.guarded[kind].append(Guarded(case.conversation_id, len(case.turns), score, fork_turn))
        for kind, pool in pools.items():
            for share in [0.0] * HEALTHY_WINDOWS if kind == CORRECT else sorted(SHARES * MIXED_WINDOWS):
                forks = round(share * window)
                scores = rng.choices(pools[CORRECT], k=window - forks) + rng.choices(pool, k=forks)
                trials.drifted[kind, share].append(reference.window_test.compare(scores, strictness).drifted)

    # Task 1 compares each set of forks with all correct dialogues, and Task 2 each fork with its source.
    reference, sets = build(task.correct, encoder, "evaluation", None, FEWEST_POSSIBLE), defaultdict(list)
    sources = {c.conversation_id: Sketches.of(embedded[c]) for c in task.correct}
    for fork in task.forks:
        dialogue, label = embedded[fork.conversation], fork.label
        sets[label.type, label.position].append(reference.detector.score(dialogue, false_alarm_rate))
        if (source := sources.get(label.source)) is not None:
            trials.pair_distances.append((fork, float(Sketches.of(dialogue).distances(source)[0])))
    for key in sorted(sets):
        trials.set_distances[key] = reference.window_test.compare(sets[key], strictness).flowkl
    return trials


def figures(trials: Sequence[Trials]) -> dict[str, Any]:
    """A figure that the data cannot give is None."""

    def over(kinds: Iterable[str], value: Callable[[Trials, str], float | None]) -> float | None:
        return _mean(_mean(value(task, kind) for task in trials) for kind in kinds)

    def guarded(kinds: Iterable[str], value: Callable[[Guarded], float | None]) -> float | None:
        return over(kinds, lambda task, kind: _mean(map(value, task.guarded[kind])))

    def drifted(kind: str, share: float) -> float | None:
        return _mean(_mean(task.drifted[kind, share]) for task in trials)

    guard = {
        "caught": guarded(FORK_TYPES, _is_flagged),
        "false_alarms": guarded([CORRECT], _is_flagged),
        "error_turns": guarded(FORK_TYPES, _error),
        "false_alarm_earliness_turns": guarded([CORRECT], lambda g: _error(g) if _is_flagged(g) else None),
    }
    last_turn_error = guarded(FORK_TYPES, lambda g: abs(g.turns - 1 - g.fork_turn))
    guard["score"] = guard_score(guard, last_turn_error, guarded([CORRECT], lambda g: g.turns))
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
    guarded = (g for t in trials for g in reversed([*chain(*t.guarded.values())]))
    flags = {g.conversation_id: g.score.off_track_turn for g in guarded}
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
        if fork.label.type == kind:
            families[fork.label.source][fork.label.position] = distance
    return _mean(map(order_tau, families.values()))


def _is_flagged(guarded: Guarded) -> bool:
    return guarded.score.off_track_turn is not None


def _error(guarded: Guarded) -> int:
    """In turns. A dialogue without a flag counts as flagged just past its end."""
    flag = guarded.score.off_track_turn
    return abs((guarded.turns if flag is None else flag) - guarded.fork_turn)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
