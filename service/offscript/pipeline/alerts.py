"""Drift alerts, and what becomes of them when a person changes what counts as a fault."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from offscript.monitor.drift import LOOK_BACK, ONSET_LOOK_BACK, DriftMonitor, DriftState
from offscript.monitor.monitor import Ending, Incident, Observation, Update
from offscript.monitor.verdict import FEWEST_CONVERSATIONS, Change, Verdict
from offscript.pipeline.context import Context
from offscript.references.matching import find_step
from offscript.store import browsing, feedback, incidents, monitoring
from offscript.store.database import now
from offscript.store.monitoring import Segment
from offscript.store.versions import ReferenceVersion
from offscript_consumers.conversation import Conversation

log = logging.getLogger(__name__)

# By agent version: its latest conversations, as another version of the reference scores them.
Retested = Mapping[str, Sequence[Observation]]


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
            labels = {"workflow": segment.workflow, "agent_version": segment.agent_version}
            alert = {"alert": "firing" if done.state.firing else "resolved"}
            log.warning(
                "The drift alert for %(workflow)r version %(agent_version)r is %(alert)s.", labels | alert
            )

    def retire(self) -> None:
        """End the alerts of agent versions that have stopped sending while another goes on."""
        with self.database.read() as connection:
            every = monitoring.listed(connection) if incidents.ongoing(connection, rule=None) else []
        silences = monitoring.silences(every)
        for own in every:
            if own.active and own.state.firing and silences[own.labels] > self.settings.retire_after_seconds:
                with self.database.write(monitoring.lock_of(own.workflow)) as connection:
                    self._restate(connection, monitoring.get(connection, own.id), None, "retired")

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
                tested = monitoring.tested_in(connection, segment.id, window)
                reviewed = _reviewed(
                    monitor, window.verdict, tested, feedback.on_version(connection, window.reference)
                )
                monitoring.review(connection, window.id, reviewed)
                # From that window's first conversation on.
                recent = monitoring.seen_since(connection, segment.id, segment.state.count - ONSET_LOOK_BACK)
                recent = recent[next((n for n, one in enumerate(recent) if one in tested[:1]), 0) :]
                if segment.state.firing and reviewed and not (reviewed.drifted or monitor.holds(recent)):
                    self._restate(connection, segment, None, "marked_fine")
                elif window.reviewed and not (window.reviewed.drifted or segment.state.firing):
                    verdict = monitor.verdict(recent[-max(self.settings.window, len(tested)) :])
                    last = incidents.latest_of(connection, segment.workflow, segment.agent_version)
                    is_drifted = verdict.drifted or (verdict.status == "too_little_data" and not reviewed)
                    if is_drifted and last and last.ending == "marked_fine":
                        self._restate(connection, segment, verdict.changes, "marked_fine", recent, last)

    def retest(self, target: ReferenceVersion, undone: Sequence[int] = ()) -> Retested:
        """Score each incident's latest conversations with a version that is about to become active.

        Beside ongoing incidents are those that leaving one of the `undone` versions ended.
        """
        found = {}
        with self.database.read() as connection:
            for version in {own.agent_version for own in monitoring.of_workflow(connection, target.workflow)}:
                last = incidents.latest_of(connection, target.workflow, version)
                if last and (
                    last.ending is None
                    or (last.ending in ("accepted", "reference_changed") and last.reference in undone)
                ):
                    recent = monitoring.latest_since(connection, target.workflow, version, last, LOOK_BACK)
                    rows = browsing.with_scores(connection, [one.id for one in recent])
                    found[version] = {one: rows[one.id].assembled for one in recent if rows[one.id].has_text}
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
        monitor = self.monitor(connection, target.id)
        for version in earlier.keys() | own.keys():
            old, recent = earlier.get(version), retested.get(version, ())
            is_firing = old is not None and old.state.firing
            if version not in own and not is_firing:
                continue
            segment = own.get(version) or monitoring.counterpart(connection, earlier[version], target.id)
            if target.shadow and version in own:
                # A candidate's alert is up to date.
                self.resume(connection, segment, ending)
                continue
            # An incident that comes back is explained by the windows that this version had.
            source = old if is_firing else replace(segment, state=DriftState())
            verdict = (
                monitor.verdict(recent[-self.settings.window :])
                if len(recent) >= FEWEST_CONVERSATIONS
                else None
            )
            goes_on = (
                is_firing and version != accepted
                if verdict is None
                else verdict.drifted or (is_firing and monitor.holds(recent))
            )
            segment.take_over(source if goes_on else None)
            if goes_on and verdict is not None:
                last = incidents.latest_of(connection, segment.workflow, version)
                self._restate(connection, segment, verdict.changes, ending, recent, last)
            else:
                self.resume(connection, segment, ending)

    def resume(self, connection: Connection, segment: Segment, ending: Ending) -> None:
        """Make the incident follow an alert that the segment has brought along or taken over."""
        shown = monitoring.windows_with(connection, [segment.last_drifted_window])
        changes = [change for window in shown for change in (window.reviewed or window.verdict).changes]
        since = max(segment.state.count - ONSET_LOOK_BACK, segment.state.settled)
        recent = monitoring.seen_since(connection, segment.id, since) if segment.state.firing else []
        self._restate(connection, segment, changes if segment.state.firing else None, ending, recent)

    def _restate(
        self,
        connection: Connection,
        segment: Segment,
        changes: Sequence[Change] | None,
        ending: Ending,
        recent: Sequence[Observation] = (),
        incident: Incident | None = None,
    ) -> None:
        """Fire for these changes, or without any, end."""
        incident = incident or incidents.ongoing(connection, rule=None).get(segment.labels)
        done = Update.of(segment.state, incident, now(connection))
        if changes is None:
            done.end(ending)
        else:
            self.monitor(connection, segment.reference).fire_for(done, changes, recent)
        if done.incident is not None:
            done.incident.window = done.incident.window or segment.last_drifted_window
        self.save(connection, segment, done)


def _reviewed(
    monitor: DriftMonitor, verdict: Verdict, tested: Sequence[Observation], given: feedback.Feedback
) -> Verdict | None:
    """None if nothing in the window is marked fine."""
    marks = [given.mark_of(change.pattern) for change in verdict.changes]
    is_fine = [mark is not None and mark.mark == "fine" for mark in marks]
    if any(is_fine) and len(tested) >= FEWEST_CONVERSATIONS:
        return replace(
            monitor.verdict(tested), conversations=verdict.conversations, sequence=verdict.sequence
        )
    # Its conversations are gone, or are another version's, and nothing is left against it.
    return Verdict("ok", verdict.conversations, 0.0, verdict.threshold) if is_fine and all(is_fine) else None
