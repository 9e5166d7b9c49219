"""Figures from trials, averaged as DialFork does: within a task, and then over tasks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations
from math import prod
from statistics import fmean
from typing import Any

from offscript.evaluation.examples import FORK_TYPES
from offscript.evaluation.trials import SHARES, Guarded, Trials


def figures(trials: Sequence[Trials]) -> dict[str, Any]:
    """A figure that the data cannot give is None."""

    def over_tasks(values: Callable[[Trials], Iterable[float | None]]) -> float | None:
        return _mean(_mean(values(own)) for own in trials)

    def over_types(value: Callable[[Trials, str], float | None]) -> float | None:
        return _mean(_mean(value(own, kind) for own in trials) for kind in FORK_TYPES)

    def of_forks(value: Callable[[Guarded, int], float]) -> float | None:
        return over_types(
            lambda own, kind: _mean(
                value(g, g.fork.label.turn) for g in own.guarded if g.fork and g.fork.label.type == kind
            )
        )

    def of_correct(value: Callable[[Guarded], float | None]) -> float | None:
        return over_tasks(lambda own: (value(g) for g in own.guarded if g.fork is None))

    guard = {
        "caught": of_forks(lambda g, _: _is_flagged(g)),
        "false_alarms": of_correct(_is_flagged),
        "error_turns": of_forks(lambda g, turn: abs(_flag(g) - turn)),
        "false_alarm_earliness_turns": of_correct(
            lambda g: _length(g) - _flag(g) if _is_flagged(g) else None
        ),
    }
    anchors = of_forks(lambda g, turn: abs(_length(g) - 1 - turn)), of_correct(_length)
    return {
        "dialogues": sum(len(own.task.correct) for own in trials),
        "forks": sum(len(own.task.forks) for own in trials),
        "reference_dialogues": sum(own.reference_size for own in trials),
        "false_alarms": over_tasks(lambda own: own.healthy),
        "detection": {
            kind: {f"{s:g}": _mean(_mean(own.mixed.get((kind, s), ())) for own in trials) for s in SHARES}
            for kind in FORK_TYPES
        },
        "set_tau": over_types(
            lambda own, kind: order_tau({k: d for (t, k), d in own.set_distances.items() if t == kind})
        ),
        "pair_tau": over_types(_pair_tau),
        "guard": {**guard, "score": guard_score(guard, *anchors)},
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
    terms = (
        (1 - error / last_turn_error, 0.35),
        (1 - earliness / length, 0.35),
        (caught, 0.15),
        (1 - false_alarms, 0.15),
    )
    return float(100 * prod(max(value, 0) ** weight for value, weight in terms))


def predictions(trials: Sequence[Trials]) -> dict[str, list[tuple[object, ...]]]:
    """The rows, with their header, of the three files that DialFork's evaluator takes."""
    # Over several splits a dialogue is guarded more than once, and its first verdict stands.
    flags = {
        g.conversation.conversation_id: g.score.off_track_turn for own in trials for g in own.guarded[::-1]
    }
    return {
        "task1.csv": [
            ("task", "hallucination_type", "fork_position", "distance"),
            *(
                (own.task.name, *key, distance)
                for own in trials
                for key, distance in own.set_distances.items()
            ),
        ],
        "task2.csv": [
            ("id", "distance"),
            *((fork.conversation.conversation_id, d) for own in trials for fork, d in own.pair_distances),
        ],
        "task3.csv": [("id", "predicted_turn_index"), *sorted(flags.items())],
    }


def _pair_tau(trials: Trials, kind: str) -> float | None:
    families: dict[str, dict[int, float]] = defaultdict(dict)
    for fork, distance in trials.pair_distances:
        if fork.label.type == kind:
            families[fork.label.source][fork.label.position] = distance
    return _mean(map(order_tau, families.values()))


def _length(guarded: Guarded) -> int:
    return len(guarded.conversation.turns)


def _is_flagged(guarded: Guarded) -> bool:
    return guarded.score.off_track_turn is not None


def _flag(guarded: Guarded) -> int:
    """One that is not flagged counts as flagged just past its end."""
    return _length(guarded) if guarded.score.off_track_turn is None else guarded.score.off_track_turn


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
