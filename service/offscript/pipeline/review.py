"""When a workflow's marks change, test again the windows that its alerts rest on."""

import logging

from sqlalchemy import Connection

from offscript.drift.alert import Alert
from offscript.drift.verdict import Verdict
from offscript.drift.watch import LOOK_BACK, Watch
from offscript.drift.window_test import WindowTest
from offscript.store import reviews, windows
from offscript.store.database import Database
from offscript.store.reference_cache import ReferenceCache
from offscript.store.version_feedback import feedback_on
from offscript.store.windows import Segment

log = logging.getLogger(__name__)


def review_alerts(database: Database, cache: ReferenceCache, watch: Watch, workflow: str) -> None:
    with database.read() as connection:
        segments = reviews.drifted_segments(connection, workflow)
    for segment in segments:
        test = cache.get(segment.reference).window_test
        with database.write(windows.lock_of(segment.id)) as connection:
            before = windows.alert(connection, segment.id)
            _review(connection, segment, test, watch)
            after = windows.alert(connection, segment.id)
        if after.firing != before.firing:
            log.warning(
                "After a mark, the drift alert for %(workflow)r version %(agent_version)r is %(alert)s.",
                {
                    "workflow": workflow,
                    "agent_version": segment.agent_version,
                    "alert": "firing" if after.firing else "resolved",
                },
            )


def _review(connection: Connection, segment: Segment, test: WindowTest, watch: Watch) -> None:
    if (window := reviews.last_drifted(connection, segment.id)) is None:
        return
    feedback = feedback_on(connection, window.reference)
    marks = [feedback.mark_of(change) for change in window.verdict["changes"]]
    is_fine = [mark is not None and mark.mark == "fine" for mark in marks]
    verdict = None
    if any(is_fine):
        size = window.verdict.get("sequence") or window.verdict["conversations"]
        # After an upgrade, the window may be that of an earlier detector, whose scores are not this one's.
        tested = windows.earlier(connection, segment.id, size, until=window.id)
        verdict = test.excusing(feedback.excuses).compare([one.score for one in tested], watch.strictness)
        if verdict.status == "too_little_data":
            verdict = _as_listed(window.verdict) if all(is_fine) else None
    was_excused = window.verdict.get("reviewed", {}).get("drifted") is False
    reviews.note(connection, window, verdict)
    if verdict is not None and not verdict.drifted:
        latest = [one.score for one in windows.earlier(connection, segment.id, LOOK_BACK)]
        own = test.excusing(feedback_on(connection, segment.reference).excuses)
        if not watch.holds(own, latest):
            reviews.set_alert(connection, segment.id, Alert())
    elif was_excused and window.alerting and window.is_latest:
        reviews.set_alert(connection, segment.id, Alert(firing=True))


def _as_listed(stored: dict[str, float]) -> Verdict:
    """For a window that cannot be tested again, and has nothing against it but what is marked fine."""
    return Verdict("ok", int(stored["conversations"]), 0.0, stored["threshold"])
