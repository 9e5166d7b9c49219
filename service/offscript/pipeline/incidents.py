"""Keep an incident for each alert: from its onset, with everyone whom it touches, to its end."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from sqlalchemy import Connection, Row

from offscript.drift import faults
from offscript.drift.verdict import Change
from offscript.drift.window_test import WindowTest
from offscript.settings import Settings
from offscript.store import incidents, references, windows
from offscript.store.database import Database, now
from offscript.store.drift import segment_states
from offscript.store.incidents import Ending, Fault, Incident, Labels
from offscript.store.reference_cache import ReferenceCache
from offscript.store.version_feedback import feedback_on
from offscript.store.windows import Pending, Segment

MOST_FAULTS = 20
# The onset is looked for among this many conversations, or more if the alert waits for larger windows.
ONSET_LOOK_BACK = 1_000


class IncidentKeeper:
    def __init__(self, database: Database, cache: ReferenceCache, settings: Settings) -> None:
        self._database, self._cache, self._settings = database, cache, settings
        self._look_back = max(ONSET_LOOK_BACK, settings.window * (settings.fire_after_windows + 1))

    def follow(
        self, connection: Connection, segment: Segment, test: WindowTest, latest: Sequence[Pending]
    ) -> None:
        """In the judge's transaction, so that no alert is without its incident. `latest` were just judged."""
        labels = segment.workflow, segment.agent_version
        alert, incident = incidents.alert_of(connection, *labels), incidents.ongoing(connection).get(labels)
        if alert.segment != segment.id or not (incident or alert.firing):
            return
        if incident is None:
            began_at = alert.verdict.get("logged_from", alert.started_at)
            incident = Incident(*labels, alert.reference, began_at, alert.fired_at or now(connection))
            incidents.save(connection, incident)
        if alert.firing or _ending(incident, alert) == "recovered":
            if alert.window != incident.window:
                latest = [*self._take_up(connection, incident, alert, test), *latest]
            incident.reference = alert.reference
            _record(connection, incident, test, latest)
        if not alert.firing:
            _end(connection, incident, _ending(incident, alert), alert)
        incidents.save(connection, incident)

    def reconcile(self) -> None:
        """For alerts that no window moved: a mark, another reference, an upgrade, or a version's retiring."""
        with self._database.read() as connection:
            firing = self._states(connection)[0] if incidents.any_firing(connection) else set()
            unsettled = firing ^ incidents.ongoing(connection).keys()
            active = references.in_use(connection).active if unsettled else {}
        for labels in sorted(unsettled):
            self._settle(labels, active[labels[0]], is_firing=labels in firing)

    def _settle(self, labels: Labels, reference: int, *, is_firing: bool) -> None:
        test = self._cache.get(reference).window_test if is_firing else None
        with self._database.write(incidents.lock_of(*labels)) as connection:
            alert, (firing, retired) = incidents.alert_of(connection, *labels), self._states(connection)
            incident = incidents.ongoing(connection).get(labels)
            if incident is not None and labels not in firing:
                is_retired = alert.firing or (labels in retired and alert.reference == incident.reference)
                _end(connection, incident, "retired" if is_retired else _ending(incident, alert), alert)
                incidents.save(connection, incident)
            elif test is not None and labels in firing and alert.reference == reference:
                test = test.excusing(feedback_on(connection, reference).excuses)
                waiting = windows.pending(connection, alert.segment, self._settings.window)
                self.follow(connection, Segment(alert.segment, reference, *labels, True), test, waiting)

    def _states(self, connection: Connection) -> tuple[set[Labels], set[Labels]]:
        """Those that fire, and those that have retired. An alert that is merely held has ended already."""
        limit = self._settings.retire_after_seconds
        states = segment_states(connection, alert_hold_seconds=0, retire_after_seconds=limit)
        own = {(state.workflow, state.agent_version): state for state in states if not state.shadow}
        return {k for k, state in own.items() if state.alerting}, {k for k, s in own.items() if s.retired}

    def _take_up(
        self, connection: Connection, incident: Incident, alert: Row[Any], test: WindowTest
    ) -> list[Pending]:
        """Take a drifted window's faults. Returns the conversations since the onset of those that are new."""
        incident.window, verdict = alert.window, alert.verdict | alert.verdict.get("reviewed", {})
        changes = [Change(**{f.name: one.get(f.name) for f in fields(Change)}) for one in verdict["changes"]]
        if alert.judged_by != alert.reference:
            # The alert was handed over, and the window's step numbers mean nothing to this version.
            incident.faults = incident.faults or [Fault(change, alert.judged_by) for change in changes[:1]]
            return []
        size = verdict.get("sequence") or verdict["conversations"]
        tested = [one.score for one in windows.earlier(connection, alert.segment, size, until=alert.window)]
        new = faults.further_faults(test, list(_under(incident, alert.reference).values()), changes, tested)
        for change in [*new, *changes]:
            _note(incident, change, alert.reference, is_new=change in new)
        if not new:
            return []
        recent = windows.earlier(connection, alert.segment, self._look_back)
        # An earlier incident's conversations are its own.
        taken = incidents.in_others(connection, incident, [one.id for one in recent])
        recent = recent[max((row + 1 for row, one in enumerate(recent) if one.id in taken), default=0) :]
        onsets = (faults.onset(test, change, [one.score for one in recent]) for change in new)
        return recent[min((row for row in onsets if row is not None), default=len(recent)) :]


def _under(incident: Incident, reference: int) -> dict[int, Change]:
    return {n: fault.change for n, fault in enumerate(incident.faults) if fault.reference == reference}


def _note(incident: Incident, change: Change, reference: int, *, is_new: bool) -> None:
    """A fault keeps the shares of the window in which it was worst."""
    fault = next((one for one in incident.faults if one.change.description == change.description), None)
    if fault is None:
        if is_new and len(incident.faults) < MOST_FAULTS:
            incident.faults.append(Fault(change, reference))
    elif fault.reference != reference or _size(change) > _size(fault.change):
        fault.change, fault.reference = change, reference


def _size(change: Change) -> float:
    return abs(change.live_share - change.reference_share)


def _record(connection: Connection, incident: Incident, test: WindowTest, members: Sequence[Pending]) -> None:
    scores = {member.id: member.score for member in members}
    ids, found = list(scores), faults.affected(test, _under(incident, incident.reference), [*scores.values()])
    incidents.record(connection, incident, ids, {ids[row]: own for row, own in found.items()})


def _ending(incident: Incident, alert: Row[Any]) -> Ending:
    """Why the alert no longer fires. A new version starts without one, and a mark clears its time."""
    if alert.firing is None or (alert.reference != incident.reference and alert.fired_at is None):
        if alert.reference <= incident.reference:
            return "rolled_back"
        return "accepted" if alert.origin.startswith(references.ACCEPTED) else "reference_changed"
    return "marked_fine" if alert.fired_at is None else "recovered"


def _end(connection: Connection, incident: Incident, ending: Ending, alert: Row[Any]) -> None:
    is_activated = ending in ("accepted", "rolled_back", "reference_changed")
    incident.resolved_at = max(alert.activated_at, incident.fired_at) if is_activated else now(connection)
    incident.ending = ending
