"""The pure monitor, on scores that a test chooses."""

from offscript.monitor.drift import DriftMonitor, DriftState
from offscript.monitor.monitor import Observation
from offscript.settings import Settings


def monitor_of(reference, fine=(), **settings):
    test = reference.window_test
    return DriftMonitor(test.excusing(fine), Settings(**settings).alert_rule, {s.text: s for s in test.steps})


def observed(scores, per_day=5_000):
    return [Observation(n, n * 86_400 / per_day, n, score=score) for n, score in enumerate(scores)]


def replayed(reference, scores, per_day=5_000, **settings):
    return monitor_of(reference, **settings).update(
        DriftState(), None, observed(scores, per_day), list, now=0
    )


def listed(update):
    """The one incident, and the positions of the conversations that the store would list for it."""
    ((incident, members),) = update.members.items()
    cleared = {one.id for one in update.cleared.get(incident, ())}
    return incident, {one.id for one, fault in members if fault is not None} - cleared
