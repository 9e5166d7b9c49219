"""Figures from trials, averaged as DialFork does: within a task, and then over tasks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, combinations
from math import prod
from statistics import fmean
from typing import Any

from offscript.evaluation.examples import FORK_TYPES
from offscript.evaluation.trials import CORRECT, SHARES, Guarded, Trials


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
