"""Judge: hand each segment's new scores to its monitor, and store what the monitor made of them."""

import logging
import time
from functools import partial

from offscript.pipeline.alerts import DriftAlerts
from offscript.pipeline.check import RuleChecker
from offscript.store import incidents, monitoring
from offscript.store.database import now
from offscript.store.monitoring import Segment
from offscript_consumers.errors import OffscriptError, Unavailable

log = logging.getLogger(__name__)

SCORES_PER_UPDATE = 500
# How often the alerts are looked at that time alone can end.
SETTLE_SECONDS = 2.0
NOT_JUDGED = "The reference version that scored these conversations is retired, and can no longer be loaded."
_CLOSED = (
    "Window %(window)d of %(workflow)r version %(agent_version)r: %(status)s, "
    "FlowKL %(flowkl).3f against %(threshold).3f."
)


class Judge(DriftAlerts):
    _settled_at = 0.0

    def __init__(self, alerts: DriftAlerts, _: RuleChecker) -> None:
        super().__init__(**vars(alerts))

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
            published = self.catalog.get(segment.reference).corpus.published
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
