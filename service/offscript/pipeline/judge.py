"""Judge: cut each segment's scores into windows, test each window, and advance the alert."""

import logging
import math

from offscript.settings import Settings
from offscript.store import windows
from offscript.store.database import Database, now
from offscript.store.reference_cache import ReferenceCache
from offscript.store.windows import Segment

log = logging.getLogger(__name__)


class Judge:
    def __init__(self, database: Database, cache: ReferenceCache, settings: Settings) -> None:
        self._database, self._cache, self._settings = database, cache, settings

    def step(self) -> bool:
        with self._database.read() as connection:
            waiting = windows.waiting(connection)
        is_due = self._settings.windowing.is_due
        due = [
            segment for segment, size, age in waiting if is_due(size, age) or not segment.reference_is_in_use
        ]
        return sum(map(self._close_window, due)) > 0

    def _close_window(self, segment: Segment) -> bool:
        settings, reference = self._settings, self._cache.get(segment.reference)
        # Slow the first time, so it is made outside the transaction.
        published = reference.corpus.published
        with self._database.write(windows.lock_of(segment.id)) as connection:
            # Another copy may have closed this window while we waited for the lock.
            members = windows.pending(connection, segment.id, settings.window)
            waited = now(connection) - min((member.scored_at for member in members), default=math.inf)
            times = [member.finished_at for member in members]
            members = members[
                : settings.windowing.first(times, waited if segment.reference_is_in_use else math.inf)
            ]
            if not members:
                return False
            verdict = reference.window_test.compare([member.score for member in members], settings.strictness)
            likelihoods = [member.published_likelihood for member in members]
            before = windows.alert(connection, segment.id)
            after = settings.alert_rule.advance(before, verdict)
            window = windows.close(
                connection,
                segment.id,
                members,
                verdict,
                flowkl_published=published.flowkl(likelihoods) if len(members) > 1 else None,
                before=before,
                after=after,
            )
        if members[-1].shadow:
            return True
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
        return True
