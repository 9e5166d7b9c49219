"""The one way from conversations to an alert and its incident, for the service and for a backtest.

A policy gives each conversation's evidence, and a CUSUM (Page, 1954) for each of its checks adds that up.
The sums are stored, so a new conversation costs the same however many came before.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Generic, Literal, Self, TypeVar

from offscript.detector import Score
from offscript.monitor.verdict import Change, Verdict

UNSCORED = Score(0, None)
_ByPerson = Literal["accepted", "rolled_back", "reference_changed", "marked_fine", "rule_changed", "deleted"]
Ending = Literal["recovered", "retired", _ByPerson]


@dataclass(frozen=True, slots=True)
class Observation:
    """One finished conversation. `id` is that of its stored score, or else the conversation's number."""

    id: int
    finished_at: float
    # By the log's own clock, which in a backlog is long before the other two.
    logged_at: float = 0
    scored_at: float = 0
    score: Score = UNSCORED
    # A candidate reference scored it.
    shadow: bool = False
    # The first turn that broke the declared rule that is monitored.
    broken_turn: int | None = None
    # False if it was counted while it was held back, and has come again with a violation.
    is_new: bool = True
    published_likelihood: float = 0


Observed = Sequence[Observation]


@dataclass(slots=True)
class Fault:
    # With the shares of the time at which it was worst.
    change: Change
    # The share of correct conversations that would be listed for it.
    background: float = 0
    # Counted by the store, so that it outlasts the conversations.
    affected: int = 0


@dataclass(eq=False, slots=True)
class Incident:
    """Its fields are columns of the table."""

    began_at: float
    fired_at: float
    id: int | None = None
    # The version of the reference that last judged it, and its latest drifted window.
    reference: int | None = None
    window: int | None = None
    last_affected_at: float | None = None
    resolved_at: float | None = None
    ending: Ending | None = None
    faults: list[Fault] = field(default_factory=list)
    conversations: int = 0

    def count(self, fault: int, logged_at: float) -> None:
        self.faults[fault].affected += 1
        self.began_at = logged_at if self.last_affected_at is None else min(self.began_at, logged_at)
        self.last_affected_at = max(self.last_affected_at or logged_at, logged_at)


@dataclass(slots=True)
class State:
    """What a monitor remembers of one workflow and agent version. Positions count its conversations."""

    firing: bool = False
    # None after an alert that a person ended, which is not held.
    fired_at: float | None = None
    count: int = 0
    # Each check's sum, from 0 to its limit of 1, and the position at which it began to rise.
    sums: list[float] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    # Conversations before this position precede the ongoing incident, or belong to earlier incidents.
    settled: int = 0

    def is_alerting(self, now: float, hold_seconds: float) -> bool:
        """A backlog can fire and resolve an alert between two scrapes, so each is held for a while."""
        return self.firing or (self.fired_at is not None and now < self.fired_at + hold_seconds)

    def add(self, evidence: Sequence[float], conversations: int = 1) -> None:
        """The sums stop at the limit, so that a long fault is forgotten as soon as a short one."""
        if len(self.sums) != len(evidence):
            self.sums, self.starts = [0.0] * len(evidence), [self.count] * len(evidence)
        self.count += conversations
        for check, added in enumerate(evidence):
            self.sums[check] = min(max(self.sums[check] + added, 0), 1)
            if not self.sums[check]:
                self.starts[check] = self.count


@dataclass(frozen=True, slots=True)
class Window:
    members: Observed
    verdict: Verdict
    # What the verdict's positions refer to. The sequential test reaches back past the members.
    tested: Observed
    alerting: bool
    incident: Incident | None = None


S = TypeVar("S", bound=State)
# Gives the conversations that earlier updates took, from a position or a time on. Only a window that closes
# or an alert that fires needs them.
Recall = Callable[[float], Observed]
# An incident's conversations, each with the position of its fault, if any.
Members = list[tuple[Observation, int | None]]


@dataclass
class Update(Generic[S]):
    """The new state, and what happened on the way."""

    state: S
    # The ongoing incident.
    incident: Incident | None
    now: float
    recall: Recall = lambda _: ()
    observed: list[Observation] = field(default_factory=list)
    windows: list[Window] = field(default_factory=list)
    # Each incident that opened, went on or ended, with its new members.
    members: dict[Incident, Members] = field(default_factory=dict)
    # Members of a resolved incident that came after its faults had ended.
    cleared: dict[Incident, Observed] = field(default_factory=dict)
    # The conversation on which each new incident fired.
    fired_by: dict[Incident, Observation] = field(default_factory=dict)

    @classmethod
    def of(cls, state: S, incident: Incident | None, now: float, recall: Recall = lambda _: ()) -> Self:
        return cls(deepcopy(state), deepcopy(incident), now, recall)

    def fire(self, began_at: float) -> Incident:
        """An incident that a person ended goes on if the update was given it."""
        if not self.state.firing:
            self.state.firing, self.state.fired_at = True, self.now
        self.incident = self.incident or Incident(began_at, self.state.fired_at or self.now)
        self.incident.resolved_at = self.incident.ending = None
        self.members.setdefault(self.incident, [])
        if self.observed:
            self.fired_by.setdefault(self.incident, self.observed[-1])
        return self.incident

    def end(self, ending: Ending, cleared: Observed = ()) -> None:
        if self.incident is not None and self.incident.ending is None:
            self.incident.resolved_at, self.incident.ending = self.now, ending
            self.members.setdefault(self.incident, [])
            self.cleared[self.incident] = cleared
        self.incident, self.state.firing, self.state.settled = None, False, self.state.count
        if ending != "recovered":
            self.state.fired_at, self.state.sums = None, []


class Monitor(ABC, Generic[S]):
    def update(
        self, state: S, incident: Incident | None, observed: Observed, recall: Recall, now: float
    ) -> Update[S]:
        """Pure: the same conversations give the same result, however they are split into updates."""
        update = Update.of(state, incident, now, recall)
        for one, evidence in zip(observed, self._evidence(observed), strict=True):
            self._before(update, one)
            update.state.add(evidence, one.is_new)
            update.observed.append(one)
            self._list(update, [one])
            self._after(update, one)
        update.now = now
        self._catch_up(update)
        return update

    def _list(self, update: Update[S], members: Observed) -> None:
        if (incident := update.incident) is not None:
            update.members.setdefault(incident, []).extend((m, self._fault_of(m, incident)) for m in members)

    @abstractmethod
    def _evidence(self, observed: Observed) -> Iterable[Sequence[float]]:
        """For each conversation, what it adds to each check's sum."""

    @abstractmethod
    def _fault_of(self, one: Observation, incident: Incident) -> int | None:
        """The position of the incident's fault under which the conversation stands."""

    @abstractmethod
    def _before(self, update: Update[S], one: Observation) -> None:
        """What the time that has passed until this conversation does."""

    @abstractmethod
    def _after(self, update: Update[S], one: Observation) -> None:
        """Fire or resolve on the evidence so far."""

    @abstractmethod
    def _catch_up(self, update: Update[S]) -> None:
        """Bring the alert up to `update.now`, whether or not a conversation has come."""
