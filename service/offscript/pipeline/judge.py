"""Judge: cut each segment's scores into windows, test each window, and advance the alert."""

import logging

from offscript.pipeline.library import Library
from offscript.settings import Settings
from offscript.store import windows
from offscript.store.database import Database, now
from offscript.store.windows import Segment

log = logging.getLogger(__name__)


class Judge:
    def __init__(self, database: Database, library: Library, settings: Settings) -> None:
        self._database, self._library, self._settings = database, library, settings

    def step(self) -> bool:
        with self._database.read() as connection:
            time = now(connection)
            due = [s for s, size, since in windows.waiting(connection) if self._is_due(s, size, time - since)]
        for segment in due:
            self._close_window(segment)
        return bool(due)

    def _is_due(self, segment: Segment, size: int, age_seconds: float) -> bool:
        full, old = size >= self._settings.window, age_seconds >= self._settings.window_max_age_seconds
        return full or old or not segment.reference_is_in_use

    def _close_window(self, segment: Segment) -> None:
        settings, reference = self._settings, self._library.get(segment.reference)
        # Both are slow the first time, so they are made outside the transaction.
        published, window_test = reference._fit.published, reference._fit.window_test
        with self._database.write(segment.lock) as connection:
            # Another copy may have closed this window while we waited for the lock.
            members = windows.pending(connection, segment, settings.window)
            if not members or not self._is_due(
                segment, len(members), now(connection) - min(member.scored_at for member in members)
            ):
                return
            verdict = window_test.compare([member.score for member in members], settings.strictness)
            likelihoods = [member.published_likelihood for member in members]
            before = windows.alert(connection, segment)
            after = settings.alert_rule.advance(before, verdict)
            window = windows.close(
                connection,
                segment,
                members,
                verdict,
                flowkl_published=published.flowkl(likelihoods) if len(members) > 1 else None,
                before=before,
                after=after,
            )
        if members[-1].shadow:
            return
        where = "%(workflow)r version %(agent_version)r"
        fields = {"workflow": segment.workflow, "agent_version": segment.agent_version, "window": window}
        result = {"status": verdict.status, "flowkl": verdict.flowkl, "threshold": verdict.threshold}
        log.info(
            f"Window %(window)d of {where}: %(status)s, FlowKL %(flowkl).3f against %(threshold).3f.",
            fields | result,
        )
        if after.firing != before.firing:
            state = "firing" if after.firing else "resolved"
            log.warning(f"The drift alert for {where} is %(alert)s.", fields | {"alert": state})
