"""Judge new scores, and keep the drift alerts right when a person changes what counts as a fault."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from sqlalchemy import Connection

from offscript.monitor.drift import LOOK_BACK, ONSET_LOOK_BACK, DriftMonitor, DriftState
from offscript.monitor.monitor import Ending, Incident, Observed, Update
from offscript.monitor.verdict import FEWEST_CONVERSATIONS, Change, Verdict
from offscript.pipeline.check import RuleChecker
from offscript.pipeline.context import Context
from offscript.references.reference import find_step
from offscript.store import browsing, feedback, incidents, monitoring
from offscript.store.monitoring import Segment
from offscript.store.queries import AnyRow, now
from offscript.store.versions import ReferenceVersion
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError, Unavailable

log = logging.getLogger(__name__)

# By agent version: its latest conversations, as another version of the reference scores them.
Retested = Mapping[str, Observed]
Changes = Sequence[Change]
SCORES_PER_UPDATE = 500
# How often the alerts are looked at that time alone can end.
SETTLE_SECONDS = 2.0
NOT_JUDGED = "The reference version that scored these conversations is retired, and can no longer be loaded."
_CLOSED = (
    "Window %(window)d of %(workflow)r version %(agent_version)r: %(status)s, "
    "FlowKL %(flowkl).3f against %(threshold).3f."
)


class DriftAlerts(Context):
    def monitor(self, connection: Connection, reference: int) -> DriftMonitor:
        given = feedback.on_version(connection, reference)
        test = self.catalog.get(reference).window_test.excusing(given.fine)
        return DriftMonitor(test, self.settings.alert_rule, given.by_text)

    def save(self, connection: Connection, segment: Segment, done: Update[DriftState]) -> None:
        was_firing, segment.state = segment.state.firing, done.state
        monitoring.save(connection, segment)
        # A candidate pages nobody.
        if not segment.active:
            return
        for incident in done.members:
            if incident.reference is None or incident.ending in (None, "recovered"):
                incident.reference = segment.reference
        incidents.save(connection, segment.labels, done)
        if was_firing != done.state.firing:
            alert = "firing" if done.state.firing else "resolved"
            fields = {"workflow": segment.workflow, "agent_version": segment.agent_version, "alert": alert}
            log.warning("The drift alert for %(workflow)r version %(agent_version)r is %(alert)s.", fields)

    def retire(self) -> None:
        """End the alerts of agent versions that have stopped sending while another goes on."""
        with self.database.read() as connection:
            firing = {workflow for workflow, _, _ in incidents.ongoing(connection, rule=None)}
            due = [workflow for workflow in firing if self._silent(connection, workflow)]
        for workflow in due:
            with self.database.write(monitoring.lock_of(workflow)) as connection:
                for segment in self._silent(connection, workflow):
                    self._end(connection, segment, "retired")

    def _silent(self, connection: Connection, workflow: str) -> list[Segment]:
        every = monitoring.listed(connection, workflow=workflow)
        silences, seconds = monitoring.silences(every), self.settings.retire_after_seconds
        return [own for own in every if own.active and own.state.firing and silences[own.labels] > seconds]

    def carry_over(self, reference: int) -> None:
        """Find the steps that names and marks refer to among this version's. Only that needs the encoder."""
        with self.database.read() as connection:
            wanted = feedback.unmatched(connection, reference)
        if found := {text: find_step(self.catalog.get(reference), text, own) for text, own in wanted.items()}:
            with self.database.write() as connection:
                feedback.add_matches(connection, reference, found)

    def review(self, connection: Connection, reference: int) -> None:
        """After a mark is made or taken back, test again the windows that this version's alerts rest on."""
        monitor = self.monitor(connection, reference)
        for segment in monitoring.of_version(connection, reference).values():
            for window in monitoring.windows_with(connection, [segment.last_drifted_window]):
                self._review(connection, monitor, segment, window)

    def _review(self, connection: Connection, monitor: DriftMonitor, own: Segment, window: AnyRow) -> None:
        tested = monitoring.tested_in(connection, own.id, window)
        reviewed = _reviewed(connection, monitor, window, tested)
        monitoring.review(connection, window.id, reviewed)
        # From that window's first conversation on.
        recent = monitoring.seen_since(connection, own.id, own.state.count - ONSET_LOOK_BACK)
        recent = recent[next((n for n, one in enumerate(recent) if one in tested[:1]), 0) :]
        if own.state.firing:
            if reviewed and not (reviewed.drifted or monitor.holds(recent)):
                self._end(connection, own, "marked_fine")
        elif window.reviewed and not window.reviewed.drifted:
            # A mark had excused the window, and may have been taken back.
            verdict = monitor.verdict(recent[-max(self.settings.window, len(tested)) :])
            is_drifted = verdict.drifted or (verdict.status == "too_little_data" and not reviewed)
            last = incidents.latest_of(connection, own.labels)
            if is_drifted and last and last.ending == "marked_fine":
                self._fire(connection, own, last, verdict.changes, recent)

    def retest(self, target: ReferenceVersion, undone: Sequence[int] = ()) -> Retested:
        """Score each incident's latest conversations with a version that is about to become active.

        Beside ongoing incidents are those that leaving one of the `undone` versions ended.
        """
        found = {}
        with self.database.read() as connection:
            for labels in {own.labels for own in monitoring.listed(connection, workflow=target.workflow)}:
                if (last := incidents.latest_of(connection, labels)) and _may_go_on(last, undone):
                    recent = {one.id: one for one in monitoring.during(connection, labels, last, LOOK_BACK)}
                    rows = browsing.with_scores(connection, list(recent))
                    kept = [number for number in recent if number in rows and rows[number].has_text]
                    found[labels[1]] = {recent[number]: rows[number].assembled for number in kept}
        reference, rate = self.catalog.get(target.id), self.settings.conversation_false_alarm_rate
        retested = {}
        for version, own in found.items():
            scores = reference.score(map(Conversation.from_json, own.values()), false_alarm_rate=rate)
            retested[version] = [replace(one, score=score) for one, score in zip(own, scores, strict=True)]
        return retested

    def hand_over(
        self,
        connection: Connection,
        before: int | None,
        target: ReferenceVersion,
        ending: Ending,
        retested: Retested,
        accepted: str | None = None,
    ) -> None:
        """`target` is as it was before it became active. An alert goes on unless it is shown to be over."""
        earlier, own = (monitoring.of_version(connection, number) for number in (before, target.id))
        firing = {version: old for version, old in earlier.items() if old.state.firing}
        monitor = self.monitor(connection, target.id)
        for version in firing.keys() | own.keys():
            old, recent = firing.get(version), retested.get(version, ())
            segment = own.get(version) or monitoring.counterpart(connection, firing[version], target.id)
            verdict = monitor.verdict(recent[-self.settings.window :]) if recent else None
            if target.shadow and version in own:
                # A candidate's alert is up to date.
                self.resume(connection, segment, ending)
            elif verdict is None or len(recent) < FEWEST_CONVERSATIONS:
                segment.take_over(None if version == accepted else old)
                self.resume(connection, segment, ending)
            elif verdict.drifted or (old and monitor.holds(recent)):
                # An incident that comes back is explained by the windows that this version had.
                segment.take_over(old or replace(segment, state=DriftState()))
                last = incidents.latest_of(connection, segment.labels)
                self._fire(connection, segment, last, verdict.changes, recent)
            else:
                segment.take_over(None)
                self._end(connection, segment, ending)

    def resume(self, connection: Connection, segment: Segment, ending: Ending) -> None:
        """Make the incident follow an alert that the segment has brought along or taken over."""
        if not segment.state.firing:
            self._end(connection, segment, ending)
            return
        shown = monitoring.windows_with(connection, [segment.last_drifted_window])
        changes = [change for window in shown for change in (window.reviewed or window.verdict).changes]
        since = max(segment.state.count - ONSET_LOOK_BACK, segment.state.settled)
        recent = monitoring.seen_since(connection, segment.id, since)
        self._fire(connection, segment, incidents.ongoing_of(connection, segment.labels), changes, recent)

    def _fire(
        self, connection: Connection, own: Segment, last: Incident | None, changes: Changes, recent: Observed
    ) -> None:
        """The `last` incident goes on, even if it had ended. Without it, a new incident opens."""
        done = Update.of(own.state, last, now(connection))
        incident = self.monitor(connection, own.reference).fire_for(done, changes, recent)
        incident.window = incident.window or own.last_drifted_window
        self.save(connection, own, done)

    def _end(self, connection: Connection, segment: Segment, ending: Ending) -> None:
        done = Update.of(segment.state, incidents.ongoing_of(connection, segment.labels), now(connection))
        done.end(ending)
        self.save(connection, segment, done)


def _may_go_on(last: Incident, undone: Sequence[int]) -> bool:
    was_left = last.ending in ("accepted", "reference_changed") and last.reference in undone
    return last.ending is None or was_left


def _reviewed(connection: Connection, monitor: DriftMonitor, row: AnyRow, tested: Observed) -> Verdict | None:
    """None if nothing in the window is marked fine."""
    first, given = row.verdict, feedback.on_version(connection, row.reference)
    marks = [given.mark_of(change.pattern) for change in first.changes]
    is_fine = [mark is not None and mark.mark == "fine" for mark in marks]
    if any(is_fine) and len(tested) >= FEWEST_CONVERSATIONS:
        return replace(monitor.verdict(tested), conversations=first.conversations, sequence=first.sequence)
    # The window's conversations are gone, or are another version's, so only the marks can decide.
    return Verdict("ok", first.conversations, 0.0, first.threshold) if is_fine and all(is_fine) else None


class Judge(DriftAlerts):
    _settled_at = 0.0

    def step(self) -> bool:
        if time.monotonic() > self._settled_at + SETTLE_SECONDS:
            self.settle()
        with self.database.read() as connection:
            waiting = monitoring.waiting(connection, self.settings.window_max_age_seconds)
        # A reference that cannot be loaded holds up its own workflow, and no other.
        has_worked, problems = False, []
        for segment in waiting:
            try:
                has_worked |= self._judge(segment)
            except OffscriptError as error:
                problems.append(error)
        if problems and not has_worked:
            raise problems[0]
        return has_worked

    def settle(self) -> None:
        self._settled_at = time.monotonic()
        self.retire()
        RuleChecker.of(self).settle()

    def _judge(self, segment: Segment) -> bool:
        lock = monitoring.lock_of(segment.workflow)
        try:
            # Slow the first time, so it is made outside the transaction.
            published = self.catalog.get(segment.reference).published
        except OffscriptError as error:
            if segment.active or segment.shadow or isinstance(error, Unavailable):
                raise
            log.warning("A retired version's last conversations are not judged. %s", error)
            with self.database.write(lock) as connection:
                return monitoring.close_unjudged(connection, segment, self.settings.window, NOT_JUDGED) > 0
        with self.database.write(lock) as connection:
            # Another copy, or an activation, may have changed it while we waited for the lock.
            segment = monitoring.get(connection, segment.id)
            observed = monitoring.unseen(connection, segment, SCORES_PER_UPDATE)
            monitor = self.monitor(connection, segment.reference)
            incident = incidents.ongoing_of(connection, segment.labels) if segment.active else None
            recall = partial(monitoring.seen_since, connection, segment.id)
            done = monitor.update(segment.state, incident, observed, recall, now(connection))
            if not (segment.active or segment.shadow) and len(observed) < SCORES_PER_UPDATE:
                monitor.close(done)
            closed = {}
            for window in done.windows:
                likelihoods = [one.published_likelihood for one in window.members]
                flowkl = published.flowkl(likelihoods) if len(likelihoods) > 1 else None
                number = monitoring.add_window(connection, segment, window, flowkl_published=flowkl)
                closed[number] = window
                if window.incident and window.verdict.drifted:
                    window.incident.window = number
            positions = {one.id: at for at, one in enumerate(observed, segment.state.count)}
            monitoring.place(connection, positions, closed)
            self.save(connection, segment, done)
        for number, window in closed.items() if not segment.shadow else ():
            fields = {"workflow": segment.workflow, "agent_version": segment.agent_version, "window": number}
            fields |= {name: getattr(window.verdict, name) for name in ("status", "flowkl", "threshold")}
            log.info(_CLOSED, fields)
        return bool(observed or closed)
