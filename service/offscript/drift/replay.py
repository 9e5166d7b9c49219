"""Cut past scores into windows and advance the alert, as the judge does with live ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from offscript.drift.alert import Alert, AlertRule
from offscript.drift.verdict import Verdict
from offscript.drift.window import Strictness, WindowTest
from offscript.flow.score import Score


@dataclass(frozen=True, slots=True)
class Replayed:
    members: range
    verdict: Verdict
    alerting: bool


def cut(times: Sequence[float], size: int, max_age_seconds: float) -> Iterator[range]:
    """`times` are in order. The last conversations stay in a window that has not closed."""
    start = 0
    for index, time in enumerate(times):
        if index > start and time - times[start] >= max_age_seconds:
            yield range(start, index)
            start = index
        if index + 1 - start == size:
            yield range(start, index + 1)
            start = index + 1


def replay(
    scores: Sequence[Score],
    windows: Iterator[range],
    test: WindowTest,
    strictness: Strictness,
    rule: AlertRule,
) -> Iterator[Replayed]:
    alert = Alert()
    for members in windows:
        verdict = test.compare(scores[members.start : members.stop], strictness)
        alert = rule.advance(alert, verdict)
        yield Replayed(members, verdict, alert.firing)
