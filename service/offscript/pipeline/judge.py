"""Judge: cut each segment's scores into windows, test each window, and advance the alert."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

from offscript.drift.watch import LOOK_BACK
from offscript.pipeline.carry_over import carry_over
from offscript.pipeline.incidents import IncidentKeeper
from offscript.settings import Settings
from offscript.store import incidents, windows
from offscript.store.database import Database, now
from offscript.store.reference_cache import ReferenceCache
from offscript.store.version_feedback import feedback_on
from offscript.store.windows import Segment
from offscript_consumers.errors import OffscriptError, Unavailable

log = logging.getLogger(__name__)

NOT_JUDGED = "The reference version that scored these conversations is retired, and can no longer be loaded."


@contextmanager
def _noted(problems: list[OffscriptError]) -> Iterator[None]:
    try:
        yield
    except Unavailable:
        raise
    except OffscriptError as error:
        problems.append(error)


class Judge:
    def __init__(self, database: Database, cache: ReferenceCache, settings: Settings) -> None:
        self._database, self._cache, self._watch = database, cache, settings.watch
        self._incidents = IncidentKeeper(database, cache, settings)
        # For each segment, the count and last id of its scores when its window was last found to stay open.
        self._seen: dict[int, tuple[int, int]] = {}

    def step(self) -> bool:
        with self._database.read() as connection:
            waiting = windows.waiting(connection)
        self._cache.drop_redacted()
        # A reference that cannot be loaded holds up its own workflow, and no other.
        problems: list[OffscriptError] = []
        # After the look at what waits, so that every version with scores there has its marks.
        carry_over(self._database, self._cache)
        with _noted(problems):
            self._incidents.reconcile()
        seen, self._seen, closed = self._seen, {}, 0
        for segment, size, age, last in waiting:
            is_due = self._watch.windowing.is_due(size, age) or not segment.reference_is_in_use
            with _noted(problems):
                if (is_due or seen.get(segment.id) != (size, last)) and self._close_window(segment):
                    closed += 1
                else:
                    self._seen[segment.id] = size, last
        if problems and not closed:
            raise problems[0]
        return closed > 0

    def _close_window(self, segment: Segment) -> bool:
        try:
            reference = self._cache.get(segment.reference)
        except OffscriptError as error:
            if segment.reference_is_in_use or isinstance(error, Unavailable):
                raise
            log.warning("A retired version's last conversations are not judged. %s", error)
            with self._database.write(windows.lock_of(segment.id)) as connection:
                return (
                    windows.close_unjudged(connection, segment.id, self._watch.windowing.size, NOT_JUDGED) > 0
                )
        # Slow the first time, so it is made outside the transaction.
        published = reference.corpus.published
        locks = windows.lock_of(segment.id), incidents.lock_of(segment.workflow, segment.agent_version)
        with self._database.write(*locks) as connection:
            # Another copy may have closed this window while we waited for the lock.
            members, use_has_changed = windows.pending_alike(
                connection, segment.id, self._watch.windowing.size
            )
            earlier = windows.earlier(connection, segment.id, LOOK_BACK if self._watch.sequential else 0)
            waited = now(connection) - min((member.scored_at for member in members), default=math.inf)
            before = windows.alert(connection, segment.id)
            test = reference.window_test.excusing(feedback_on(connection, segment.reference).excuses)
            closed = self._watch.next_window(
                test,
                before,
                windows.rest(connection, segment.id),
                [member.score for member in earlier],
                [member.score for member in members],
                [member.finished_at for member in members],
                waited if segment.reference_is_in_use and not use_has_changed else math.inf,
            )
            if closed is None:
                if before.firing:
                    self._incidents.follow(connection, segment, test, members)
                return False
            members, verdict, after = members[: closed.count], closed.verdict, closed.alert
            likelihoods = [member.published_likelihood for member in members]
            window = windows.close(
                connection,
                segment.id,
                members,
                closed,
                before=before,
                flowkl_published=published.flowkl(likelihoods) if len(members) > 1 else None,
                earlier=earlier,
            )
            if before.firing or after.firing:
                self._incidents.follow(connection, segment, test, members)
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
