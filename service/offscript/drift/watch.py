"""From a stream of scores to windows and an alert, for the service and for a backtest.

Windows in a row are slow where conversations are few, and a full window is slow where the agent is plainly
broken. So a CUSUM (Page, 1954) for each check also runs over the conversations, whatever their windows.
When one reaches its limit, the conversations since it began to rise are tested as a window. If they have
drifted, the open window closes there and the alert fires.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from offscript.arrays import Floats
from offscript.detector import PARAMETERS, Score
from offscript.drift.alert import Alert, AlertRule
from offscript.drift.verdict import FEWEST_CONVERSATIONS, Verdict
from offscript.drift.window_test import Strictness, WindowTest
from offscript.drift.windowing import Windowing

# The sums start afresh from this many conversations before each window, so no state is stored for them.
LOOK_BACK = 200
# While the alert fires, a window that is too small is judged with those before it, up to this many.
RECOVERY_CONVERSATIONS = 25


@dataclass(frozen=True, slots=True)
class Closed:
    count: int
    # Its positions count from the window's first conversation, and are negative for earlier ones.
    verdict: Verdict
    alert: Alert
    # If it was cut short, the size of the next window, so that later ones end where they would have.
    rest: int | None = None


@dataclass(frozen=True, slots=True)
class Watch:
    windowing: Windowing
    strictness: Strictness
    rule: AlertRule
    sequential: bool

    def next_window(
        self,
        test: WindowTest,
        alert: Alert,
        rest: int | None,
        earlier: Sequence[Score],
        pending: Sequence[Score],
        finished_at: Sequence[float],
        waited_seconds: float = 0,
    ) -> Closed | None:
        """`earlier` are the last `LOOK_BACK` in closed windows. None if the window stays open."""
        size = min(rest or self.windowing.size, self.windowing.size)
        count = replace(self.windowing, size=size).first(finished_at[:size], waited_seconds)
        scores, start = [*earlier, *pending[: count or size]], len(earlier)
        if start == len(scores):
            return None
        sums = (
            _sums(test.evidence(scores, self.strictness)) if self.sequential else np.zeros((len(scores), 1))
        )
        if not alert.firing and (found := self._alarm(test, scores, sums, start, size)):
            return found
        if not count:
            return None
        verdict = judged = test.compare(scores[start:], self.strictness)
        if alert.firing and self.sequential and verdict.status == "too_little_data":
            judged = test.compare(scores[-RECOVERY_CONVERSATIONS:], self.strictness)
        after = self.rule.advance(alert, judged)
        is_held = alert.firing and sums[-1].max() > PARAMETERS.holding_share
        return Closed(count, verdict, replace(after, firing=True, streak=0) if is_held else after)

    def holds(self, test: WindowTest, scores: Sequence[Score]) -> bool:
        """Whether the sequential test would keep an alert firing after these, the latest conversations."""
        if not (self.sequential and scores):
            return False
        return bool(_sums(test.evidence(scores, self.strictness))[-1].max() > PARAMETERS.holding_share)

    def replay(
        self, test: WindowTest, scores: Sequence[Score], finished_at: Sequence[float]
    ) -> Iterator[tuple[int, Closed]]:
        """Each window with its first position. The last conversations stay in one that has not closed."""
        start, alert, rest = 0, Alert(), None
        while True:
            earlier, own = (
                scores[max(0, start - LOOK_BACK) : start],
                slice(start, start + self.windowing.size),
            )
            closed = self.next_window(test, alert, rest, earlier, scores[own], finished_at[own])
            if closed is None:
                return
            yield start, closed
            start, alert, rest = start + closed.count, closed.alert, closed.rest

    def _alarm(
        self, test: WindowTest, scores: Sequence[Score], sums: Floats, start: int, size: int
    ) -> Closed | None:
        for last in np.flatnonzero(sums.max(axis=1) >= 1).tolist():
            count = last + 1 - start
            # What is left of the window must be enough for a verdict of its own.
            if count < 1 or last + 1 < FEWEST_CONVERSATIONS or 0 < size - count < FEWEST_CONVERSATIONS:
                continue
            rising = np.append(0, sums[: last + 1, sums[last].argmax()])
            first = min(int(np.flatnonzero(rising == 0)[-1]), last + 1 - FEWEST_CONVERSATIONS)
            rate = PARAMETERS.sequential_budget * self.strictness.false_alarm_rate
            verdict = test.compare(scores[first : last + 1], replace(self.strictness, false_alarm_rate=rate))
            if verdict.drifted:
                verdict = replace(
                    verdict,
                    conversations=count,
                    sequence=verdict.conversations,
                    worst=tuple(row + first - start for row in verdict.worst),
                    affected=tuple((row + first - start, turn) for row, turn in verdict.affected),
                )
                return Closed(count, verdict, Alert(firing=True), size - count or None)
        return None


def _sums(evidence: Floats) -> Floats:
    """They stop at the limit, so that a long fault is forgotten as soon as a short one."""
    sums, total = np.empty_like(evidence), np.zeros(evidence.shape[1])
    for row, added in enumerate(evidence):
        sums[row] = total = np.minimum(np.maximum(total + added, 0), 1)
    return sums
