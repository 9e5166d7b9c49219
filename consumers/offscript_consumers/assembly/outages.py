"""Times in which senders could not deliver. They are no silence of the customer's."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Outages:
    # Each with its beginning and its end. They are in order, and do not overlap.
    spans: tuple[tuple[float, float], ...] = ()

    def outside(self, since: float, until: float) -> Iterator[tuple[float, float]]:
        """The parts of this period in which senders could deliver."""
        for began, ended in self.spans:
            if since < min(began, until):
                yield since, min(began, until)
            since = max(since, ended)
        if since < until:
            yield since, until

    def after(self, since: float, seconds: float) -> float:
        """The time by which senders have had this long to deliver.

        >>> Outages(((100, 1_000),)).after(90, 30)
        1020
        """
        due = since + seconds
        for began, ended in self.spans:
            if began < due and since < min(ended, due):
                due += ended - max(began, since)
        return due
