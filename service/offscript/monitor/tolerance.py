"""The policy for a declared rule: alert on a rate of violations above what the rule tolerates.

A rule that tolerates none fires on its first. Otherwise each sum is a likelihood ratio of a higher rate
against the tolerated one, so that chance alone neither fires the alert nor ends it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from offscript.detector import Pattern
from offscript.monitor.monitor import Fault, Incident, Monitor, Observation, State, Update
from offscript.monitor.verdict import Change

LONGEST_SECONDS = 24 * 3600
BUCKETS_PER_PERIOD = 12
# The higher rates, as multiples of the tolerated odds. The first is sensitive, and the last is quick.
ODDS_RATIOS = (2, 8, 64)
# At exactly the tolerated rate, each sum reaches its limit about once in this many conversations.
RUN_LENGTH = 1_000_000


class Bucket(NamedTuple):
    started_at: float
    conversations: int
    broken: int


@dataclass(slots=True)
class RuleState(State):
    recent: list[Bucket] = field(default_factory=list)
    # The tolerance that the sums were made under, and when they began to rise.
    tolerate: float | None = None
    rose_at: float = 0
    # The highest recent share since the alert fired.
    peak: float = 0


@dataclass(frozen=True)
class RuleMonitor(Monitor[RuleState]):
    pattern: Pattern
    tolerate: float
    # "Recent" is this period. Where it holds too few conversations, it reaches back up to a day.
    period_seconds: float
    fewest_conversations: int

    def recent(self, state: RuleState, now: float) -> tuple[int, int]:
        """How many recent conversations there are, and how many of them broke the rule."""
        kept = self._kept(state.recent, now)
        return sum(bucket.conversations for bucket in kept), sum(bucket.broken for bucket in kept)

    @cached_property
    def _alternatives(self) -> list[tuple[float, float, float]]:
        """Each higher rate, with what a violation and any other conversation add to its sum."""
        tolerated, found = self.tolerate, []
        for ratio in ODDS_RATIOS if 0 < tolerated < 1 else ():
            rate = ratio * tolerated / (1 - tolerated + ratio * tolerated)
            broken, kept = math.log(rate / tolerated), math.log((1 - rate) / (1 - tolerated))
            divergence = rate * broken + (1 - rate) * kept
            limit = math.log(max(RUN_LENGTH * divergence, 100))
            found.append((rate, broken / limit, kept / limit))
        return found or [(0, 1 - tolerated, 0)]

    def _evidence(self, observed: Sequence[Observation]) -> Iterator[list[float]]:
        return (self._weighed(one.is_new, one.broken_turn is not None) for one in observed)

    def _weighed(self, conversations: int, broken: int) -> list[float]:
        return [broken * up + (conversations - broken) * down for _, up, down in self._alternatives]

    def _before(self, update: Update[RuleState], one: Observation) -> None:
        update.now = one.finished_at
        self._catch_up(update)
        if not any(update.state.sums):
            update.state.rose_at = one.finished_at

    def _after(self, update: Update[RuleState], one: Observation) -> None:
        state, time, broken = update.state, one.finished_at, int(one.broken_turn is not None)
        if not state.recent or time >= state.recent[-1].started_at + self.period_seconds / BUCKETS_PER_PERIOD:
            state.recent = self._kept([*state.recent, Bucket(time, 0, 0)], time)
        last = state.recent[-1]
        state.recent[-1] = Bucket(last.started_at, last.conversations + one.is_new, last.broken + broken)
        self._catch_up(update)

    def _catch_up(self, update: Update[RuleState]) -> None:
        state, now = update.state, update.now
        if not (state.firing or 1 in state.sums or state.tolerate != self.tolerate):
            return
        conversations, broken = self.recent(state, now)
        share = broken / max(conversations, broken, 1)
        if state.tolerate != self.tolerate:
            self._start_from_recent(state, now)
            if state.firing and share <= self.tolerate:
                update.end("rule_changed")
        if state.firing and share <= self.tolerate and (not conversations or self._has_recovered(state)):
            update.end("recovered")
            state.sums, state.peak = [], 0
        elif not state.firing and share > self.tolerate and 1 in state.sums:
            self._open(update)
        if update.incident is not None and share > state.peak:
            state.peak = share
            update.fire(now).faults[0].change = Change(self.pattern, self.tolerate, share)

    def _has_recovered(self, state: RuleState) -> bool:
        """By the sum for the highest rate that the incident has clearly passed."""
        passed = sum(rate <= state.peak / 2 for rate, _, _ in self._alternatives[1:])
        return not (self.tolerate and state.sums and state.sums[passed])

    def _start_from_recent(self, state: RuleState, now: float) -> None:
        state.tolerate, state.sums = self.tolerate, []
        for started_at, conversations, broken in self._kept(state.recent, now):
            if not any(state.sums):
                state.rose_at = started_at
            state.add(self._weighed(conversations, broken), conversations)

    def _open(self, update: Update[RuleState]) -> None:
        state = update.state
        # A held conversation that comes again adds a violation and no position.
        counted = [row for row, one in enumerate(update.observed) if one.is_new]
        missing = state.count - min(state.starts) - len(counted)
        own = update.observed[counted[-missing - 1] + 1 :] if missing < 0 else update.observed
        earlier = update.recall(state.rose_at) if missing >= 0 and len(counted) < state.count else ()
        incident, state.peak = update.fire(update.now), 0
        incident.faults = [Fault(Change(self.pattern, self.tolerate, 0))]
        # Of earlier updates only the violations are stored, and the others are merely counted.
        incident.conversations = max(missing - len(earlier), 0)
        self._list(update, [*earlier, *own])

    def _fault_of(self, one: Observation, incident: Incident) -> int | None:
        return None if one.broken_turn is None else 0

    def _kept(self, buckets: Sequence[Bucket], now: float) -> list[Bucket]:
        kept, count = [], 0
        for bucket in reversed(buckets):
            age = now - bucket.started_at - self.period_seconds / BUCKETS_PER_PERIOD
            if age > self.period_seconds and (count >= self.fewest_conversations or age > LONGEST_SECONDS):
                break
            kept.append(bucket)
            count += bucket.conversations
        return kept[::-1]
