"""Where windows lie along a chart."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median
from typing import Any

from offscript.periods import written

# As many as fit on a phone.
MOST_TICKS = 4
# To scale, the usual gap between windows must be this long, and this share of an even one.
LEAST_GAP_SECONDS, LEAST_GAP_SHARE = 1, 0.05


class TimeAxis:
    """To scale, unless that would heap windows up: a backlog without times closes many in one moment."""

    def __init__(self, times: Sequence[float]) -> None:
        self._times, gaps = times, [later - earlier for earlier, later in pairwise(times)]
        self._is_to_scale = (
            bool(gaps)
            and all(times)
            and min(gaps) >= 0
            and median(gaps) >= max(LEAST_GAP_SECONDS, LEAST_GAP_SHARE * sum(gaps) / len(gaps))
        )
        self.places: Sequence[float] = times if self._is_to_scale else range(len(times))
        margin = median(gaps) / 2 if self._is_to_scale else 0.5
        between = ((left + right) / 2 for left, right in pairwise(self.places))
        # Window i lies between edges i and i + 1.
        self.edges = [self.places[0] - margin, *between, self.places[-1] + margin]

    def place_of(self, time: float) -> float:
        if self._is_to_scale:
            return min(max(time, self.edges[0]), self.edges[-1])
        return min(range(len(self._times)), key=lambda index: abs(self._times[index] - time))

    def written(self, places: Iterable[float]) -> list[float | str]:
        """Plotly would move a number into the browser's time zone, and leaves a written time alone."""
        return [written(place, "%Y-%m-%d %H:%M:%S.%f") if self._is_to_scale else place for place in places]

    def layout(self) -> dict[str, Any]:
        extent = {"range": self.written([self.edges[0], self.edges[-1]])}
        if self._is_to_scale:
            return extent | {"type": "date"}
        ticks = range(0, len(self._times), -(-len(self._times) // MOST_TICKS))
        labels = [
            written(self._times[i], "%H:%M:%S<br>%b %d") if self._times[i] else str(i + 1) for i in ticks
        ]
        return extent | {"tickvals": list(ticks), "ticktext": labels}
