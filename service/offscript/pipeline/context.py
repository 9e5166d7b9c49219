"""What stages and operations work with, and the counters of what this process has done."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

from prometheus_client import CollectorRegistry, Counter, Histogram

from offscript.settings import Settings
from offscript.store import deletions
from offscript.store.catalog import Catalog
from offscript.store.conversations import Fate
from offscript.store.database import Database
from offscript_consumers.errors import Reason
from offscript_consumers.events import Reject
from offscript_consumers.formats.found import OTHER, bounded_type


class Counters:
    """Unlike the drift gauges, these differ between copies: sum their rates."""

    def __init__(self, registry: CollectorRegistry) -> None:
        counter = partial(Counter, namespace="offscript", registry=registry)
        self.records = counter("records_read", "Records taken from Kafka or over HTTP.")
        self.by_fate: Mapping[Fate, Counter] = {
            "skipped": counter("records_skipped", "Items that are no turns, such as unrelated spans."),
            "duplicates": counter("events_duplicate", "Events that had been stored before."),
            "late": counter("events_late", "Events that came after their conversation was judged."),
            "deleted": counter("events_deleted", "Events dropped because their conversation was deleted."),
        }
        self.scored = counter("conversations_scored", "Conversations scored against a reference.")
        self.unmatched = counter("conversations_unmatched", "Conversations that matched no reference.")
        self._rejected = counter("records_rejected", "Records that could not be read or scored.", ["reason"])
        self._unknown = counter("parts_unknown", "Parts of messages that were not understood.", ["type"])
        self._unknown_types: set[str] = set()
        self.delay = Histogram(
            "offscript_scoring_delay_seconds",
            "From the moment a conversation counts as finished to its stored score.",
            buckets=(0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200),
            registry=registry,
        )
        self.dropped = counter("events_dropped", "Events that a full backlog pushed out.", ["destination"])
        self.published = Histogram(
            "offscript_event_delay_seconds",
            "From the arrival of a turn to the delivery of the event about it.",
            ["destination"],
            buckets=(1, 2.5, 5, 6, 7, 8, 10, 15, 30, 60, 300, 1800),
            registry=registry,
        )
        # A series that starts at zero lets rate() see the first reject.
        for reason in Reason:
            self._rejected.labels(reason.value)
        self._unknown.labels(OTHER)

    def count_rejects(self, rejects: Iterable[Reject]) -> None:
        for reject in rejects:
            self._rejected.labels(reject.reason.value).inc()

    def count_unknown_parts(self, counts: Mapping[str, int]) -> None:
        for name, count in counts.items():
            self._unknown_types.add(label := bounded_type(name, self._unknown_types))
            self._unknown.labels(label).inc(count)


@dataclass
class Context:
    database: Database
    catalog: Catalog
    settings: Settings

    @classmethod
    def of(cls, other: "Context") -> Self:
        return cls(other.database, other.catalog, other.settings)


@dataclass
class CountingContext(Context):
    """For the stages that store conversations."""

    counters: Counters

    def __post_init__(self) -> None:
        with self.database.read() as connection:
            self.secret = deletions.hash_secret(connection)
