"""The policy for a reference: alert on a rate of faults above the reference's.

Windows in a row are slow where conversations are few, and a full window is slow where the agent is plainly
broken. So when a sum reaches its limit, the conversations since it began to rise are tested as a window. If
they have drifted, the open window closes there and the alert fires.
"""

from collections.abc import Collection, Mapping, Sequence, Set, Sized
from dataclasses import asdict, dataclass, replace

import numpy as np
from scipy.special import bdtrc, betaln, softmax

from offscript.detector import PARAMETERS, Step
from offscript.monitor.monitor import Fault, Incident, Monitor, Observation, Observed, State, Update, Window
from offscript.monitor.statistics import LEAST_MOVE, rise_interval, wilson_interval
from offscript.monitor.verdict import FEWEST_CONVERSATIONS, Change, Verdict
from offscript.monitor.window_test import Strictness, WindowTest

# The sequential test reaches back this many conversations before the open window.
LOOK_BACK = 200
# An incident's onset is looked for among this many, or more if the alert waits for larger windows.
ONSET_LOOK_BACK = 1_000
# While the alert fires, a window that is too small is judged with those before it, up to this many.
RECOVERY_CONVERSATIONS = 25
MOST_FAULTS = 20
# Below this chance, a further change is not put down to what correct traffic shows anyway.
_SIGNIFICANCE = 0.001
# How many conversations the usual share is worth against those before the onset.
_USUAL_WEIGHT = 50
# The onset errs early, since a customer left off the list costs more than one too many on it.
_ONSET_QUANTILE = 0.05


@dataclass(frozen=True, slots=True)
class AlertRule:
    """One drifted window is a test result, and several in a row are an alert."""

    window: int
    window_max_age_seconds: float
    fire_after_windows: int
    resolve_after_windows: int
    sequential_alert: bool
    strictness: Strictness

    def as_json(self) -> dict[str, object]:
        own = {name: value for name, value in asdict(self).items() if name != "strictness"}
        given = self.strictness
        return own | {"false_alarm_rate": given.false_alarm_rate, "threshold": given.fixed_threshold}

    def advance(self, firing: bool, streak: float, verdict: Verdict, is_over: bool) -> tuple[bool, float]:
        """`streak` counts the windows in a row that speak for the other state."""
        if verdict.status == "too_little_data":
            return firing, streak
        if verdict.drifted == firing:
            return firing, 0
        # FlowKL grows as a square.
        is_clear = verdict.flowkl <= PARAMETERS.clear_share**2 * verdict.threshold
        is_clear &= verdict.step_shift <= PARAMETERS.clear_share * verdict.step_shift_threshold
        streak += 1 if verdict.drifted or is_clear or is_over else PARAMETERS.marginal_credit
        needed = self.resolve_after_windows if firing else self.fire_after_windows
        return (not firing, 0) if streak >= needed else (firing, streak)


@dataclass(slots=True)
class DriftState(State):
    streak: float = 0
    # Of the latest conversation, by the log's own clock.
    logged_at: float = 0
    # The open window's first position, when that conversation finished and was scored, and if by a candidate.
    opened: int = 0
    opened_at: float = 0
    waiting_since: float = 0
    shadow: bool = False
    # The open window's size if the last was cut short, so that later windows end where they would have.
    rest: int | None = None
    # The position at which a candidate's present trial began.
    tried_from: int = 0
    # How many conversations before `settled` belong to no incident. A further fault may have begun there.
    unclaimed: int = 0


@dataclass(frozen=True)
class DriftMonitor(Monitor[DriftState]):
    test: WindowTest
    rule: AlertRule
    # The test's steps, by their texts in any version. An incident's faults may be older than the test.
    steps: Mapping[str, Step]

    def verdict(self, observed: Observed, rate: float = 1) -> Verdict:
        strictness = self.rule.strictness
        strictness = replace(strictness, false_alarm_rate=rate * strictness.false_alarm_rate)
        return self.test.compare([one.score for one in observed], strictness)

    def holds(self, recent: Observed) -> bool:
        """Whether the sequential test would keep an alert firing after these, the latest conversations."""
        state = State()
        for evidence in self._evidence(recent[-LOOK_BACK:]):
            state.add(evidence)
        return _is_held(state)

    def fire_for(self, update: Update[DriftState], changes: Sequence[Change], recent: Observed) -> Incident:
        """Outside the flow of windows, after a person changed what counts as a fault."""
        is_known = update.incident is not None
        incident = update.fire(update.state.fired_at or update.now)
        self._take_up(update, changes, recent[-self.rule.window :], recent)
        if is_known:
            self._list(update, recent)
        return incident

    def close(self, update: Update[DriftState]) -> None:
        """Close the open window, however few it holds."""
        state = update.state
        members = _since(update, state.opened)
        state.opened, state.rest = state.count, None
        if not members:
            return
        verdict = judged = self.verdict(members)
        if state.firing and self.rule.sequential_alert and verdict.status == "too_little_data":
            judged = self.verdict(_since(update, state.count - RECOVERY_CONVERSATIONS))
        # A reference's error can keep correct traffic near the thresholds, so the faults' own end counts too.
        past, is_over = self._past_faults(update, judged)
        firing, state.streak = self.rule.advance(state.firing, state.streak, judged, is_over)
        if state.firing and _is_held(state):
            firing, state.streak = True, 0
        elif state.firing and not firing:
            update.end("recovered", cleared=past)
        self._conclude(update, Window(members, verdict, members, firing))

    def _evidence(self, observed: Observed) -> list[list[float]]:
        if not (observed and self.rule.sequential_alert):
            return [[] for _ in observed]
        return list(self.test.evidence([one.score for one in observed], self.rule.strictness).tolist())

    def _before(self, update: Update[DriftState], one: Observation) -> None:
        state = update.state
        state.logged_at = max(state.logged_at, one.logged_at)
        is_old = one.finished_at > state.opened_at + self.rule.window_max_age_seconds
        if state.opened < state.count and (is_old or one.shadow != state.shadow):
            self.close(update)
        if state.opened == state.count:
            state.opened_at, state.waiting_since, state.shadow = one.finished_at, one.scored_at, one.shadow

    def _after(self, update: Update[DriftState], one: Observation) -> None:
        state = update.state
        left = min(state.rest or self.rule.window, self.rule.window) - (state.count - state.opened)
        # What is left of the window must be enough for a verdict of its own.
        may_cut = state.count >= FEWEST_CONVERSATIONS and not 0 < left < FEWEST_CONVERSATIONS
        if may_cut and not state.firing and max(state.sums, default=0) >= 1:
            start = max(state.starts[int(np.argmax(state.sums))], state.opened - LOOK_BACK)
            tested = _since(update, min(start, state.count - FEWEST_CONVERSATIONS))
            if (verdict := self.verdict(tested, PARAMETERS.sequential_budget)).drifted:
                members = _since(update, state.opened)
                verdict = replace(verdict, conversations=len(members), sequence=len(tested))
                state.opened, state.rest, state.streak = state.count, max(left, 0) or None, 0
                self._conclude(update, Window(members, verdict, tested, alerting=True))
                return
        if left <= 0:
            self.close(update)

    def _catch_up(self, update: Update[DriftState]) -> None:
        is_due = update.now >= update.state.waiting_since + self.rule.window_max_age_seconds
        if is_due and update.state.opened < update.state.count:
            self.close(update)

    def _conclude(self, update: Update[DriftState], window: Window) -> None:
        if window.alerting and window.verdict.drifted:
            update.fire(window.members[0].logged_at)
            self._take_up(update, window.verdict.changes, window.tested)
        update.windows.append(replace(window, incident=update.incident))

    def _take_up(
        self, update: Update[DriftState], changes: Sequence[Change], tested: Observed, recent: Observed = ()
    ) -> None:
        """Add the changes that are faults of their own, and list the conversations since their onset."""
        faults, new = update.incident.faults if update.incident else [], []
        patterns = [fault.change.pattern.among(self.steps) for fault in faults]
        covered = {row for fault in faults for row in self._touched(fault, tested)}
        for change in changes:
            pattern, fault = change.pattern.among(self.steps), Fault(change, self.test.background(change))
            shown = self._showing([fault], tested).keys()
            if pattern is not None and pattern in patterns:
                known = faults[patterns.index(pattern)]
                known.change = max(known.change, change, key=lambda own: own.observed - own.expected)
            elif not faults or (len(faults) < MOST_FAULTS and is_further(shown, covered, tested, fault)):
                faults.append(fault)
                new.append(fault)
                covered |= self._touched(fault, tested)
        if new:
            earliest = update.state.settled - (update.state.unclaimed if len(faults) > len(new) else 0)
            recent = recent or self._recent(update, earliest)
            # A rare fault's onset is vague, and is no earlier than that of all the faults together.
            onset, first = min(self._onset([fault], recent) for fault in new), self._onset(faults, recent)
            self._list(update, recent[max(onset, first) :])
            update.state.settled = max(earliest, update.state.count - len(recent) + first)
            update.state.unclaimed = update.state.settled - earliest

    def _recent(self, update: Update[DriftState], earliest: int) -> list[Observation]:
        windows = max(self.rule.fire_after_windows, self.rule.resolve_after_windows) + 1
        reach = max(ONSET_LOOK_BACK, windows * self.rule.window)
        return _since(update, max(update.state.count - reach, earliest))

    def _onset(self, faults: Sequence[Fault], observed: Observed) -> int:
        return change_point(self._showing(faults, observed), len(observed), _usual(faults))

    def _past_faults(self, update: Update[DriftState], judged: Verdict) -> tuple[Observed, bool]:
        """The conversations since the faults ended, and whether that was surely before the judged window."""
        if update.incident is None or judged.drifted:
            return (), False
        # The end is found as the onset is, backwards.
        faults, backwards = update.incident.faults, self._recent(update, update.state.settled)[::-1]
        end, shown = self._onset(faults, backwards), self._showing(faults, backwards)
        if not judged.conversations <= end < len(backwards):
            return backwards[:end], False
        since, earlier = sum(row < end for row in shown), len(backwards) - end
        # A steady mild fault has lulls, so the share must also have fallen by more than chance explains.
        least_fall, _ = rise_interval(since / end, end, (len(shown) - since) / earlier, earlier)
        least_share, _ = wilson_interval(since / end, end)
        return backwards[:end], least_fall > LEAST_MOVE and least_share <= _usual(faults)

    def _fault_of(self, one: Observation, incident: Incident) -> int | None:
        """The fault that shows at the conversation's worst turn, or else the first that it shows."""
        shown = (self._showing([fault], [one]) for fault in incident.faults)
        turns = {number: own[0] for number, own in enumerate(shown) if own}
        return min(turns, key=lambda number: turns[number] != one.score.worst_turn, default=None)

    def _touched(self, fault: Fault, observed: Observed) -> set[int]:
        """Also conversations that lack the step without being listed for it, since that has consequences."""
        pattern, findings = fault.change.pattern.among(self.steps), (one.score.findings for one in observed)
        found = {row for row, own in enumerate(findings) if pattern and any(map(pattern.covers, own))}
        return found.union(self._showing([fault], observed))

    def _showing(self, faults: Sequence[Fault], observed: Observed) -> dict[int, int]:
        patterns = filter(None, (fault.change.pattern.among(self.steps) for fault in faults))
        scores = [one.score for one in observed]
        return dict(found for pattern in patterns for found in self.test.showing(pattern, scores).items())


def _is_held(state: State) -> bool:
    return max(state.sums, default=0) > PARAMETERS.clear_share


def _since(update: Update[DriftState], position: int) -> list[Observation]:
    first = update.state.count - len(update.observed)
    if position >= first:
        return update.observed[position - first :]
    return [*update.recall(position), *update.observed]


def is_further(shown: Set[int], covered: Set[int], among: Sized, fault: Fault) -> bool:
    """A lost step drags order and rules along. A change counts only if it touches other conversations too."""
    fresh = len(shown - covered)
    return bool(fresh and bdtrc(fresh - 1, len(among) - len(covered), _usual([fault])) < _SIGNIFICANCE)


def change_point(shown: Collection[int], size: int, usual: float) -> int:
    """Where a share near `usual` gives way to an unknown one, by the posterior of a Beta-Bernoulli model.

    `shown` are positions below `size`, which is the answer if there are none.
    """
    if not shown:
        return size
    starts = np.array(sorted(shown))
    before = np.arange(len(starts))
    after = len(starts) - before
    earlier = betaln(usual * _USUAL_WEIGHT + before, (1 - usual) * _USUAL_WEIGHT + starts - before)
    later = betaln(1 + after, 1 + size - starts - after)
    return int(starts[np.searchsorted(softmax(earlier + later).cumsum(), _ONSET_QUANTILE)])


def _usual(faults: Sequence[Fault]) -> float:
    return min(
        max(sum(fault.background for fault in faults), PARAMETERS.least_chance), 1 - PARAMETERS.least_chance
    )
