"""Watch: check open conversations once `grace_seconds` have passed since a turn that a rule concerns."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from offscript.pipeline import notices
from offscript.pipeline.batch import Job, Leaser, Renew, loaded
from offscript.pipeline.check import RuleChecker, violation_marks
from offscript.rules.declared import Outcome
from offscript.store import conversations, deletions, leases, outbox, rules, schema
from offscript.store.leases import Lease
from offscript.store.outbox import Notice
from offscript.store.queries import update_rows
from offscript_consumers.masking import masked

log = logging.getLogger(__name__)


class Watcher(Leaser):
    watching = True

    def step(self, progress: Callable[[], None] = lambda: None) -> bool:
        return bool(self.catalog.recent().rules or self.settings.publish_findings) and super().step(progress)

    def _work_off(self, token: str, taken: Sequence[Lease], renew: Renew) -> None:
        numbers, next_at = [lease.number for lease in taken], dict[int, float]()
        with self.database.read() as connection:
            # Before the events, so that every turn up to these times is among them.
            readings = leases.readings(connection, watching=True)
            # One that was checked as a whole, and has reopened, is left to the scorer.
            closed = rules.checked_among(connection, numbers, held_too=True)
            fresh = [lease for lease in taken if lease.number not in closed]
            jobs = [job for job in loaded(connection, fresh, self.settings, self.secret) if job.conversation]
            # An MCP session's calls are checked in their traces' conversations, if those are known.
            sessions = [job.call_mark for job in jobs if job.call_mark and job.events[0].observer]
            repeated = conversations.continued_among(connection, sessions, self.secret)
            jobs = [job for job in jobs if job.call_mark not in repeated]
            stored = {(row.conversation, row.mark) for row in rules.violations_of(connection, numbers)}
        for job in jobs:
            # Its end counts as lost, so that nothing is missing yet.
            gap = len(job.whole.turns) if job.whole.gap is None else job.whole.gap
            job.conversation = replace(job.whole, gap=gap)
            job.workflow = self.catalog.route(job.whole, self.catalog.active)

        def is_settled(job: Job, turn: int) -> bool:
            """Until then a turn that it has overtaken, or its own result, may still be on its way."""
            arrived_at = min(job.turn_events[turn].received_at, job.lease.last_event_at)
            if (due := job.patience.due_at(arrived_at, has_ended=True)) > readings[job.lease.clock]:
                next_at[job.number] = min(due, next_at.get(job.number, due))
            return due <= readings[job.lease.clock]

        checked = []
        for one in RuleChecker.of(self).check(jobs, renew, is_open=True):
            marked = violation_marks(one.job, one.outcome.violations, self.secret).items()
            own = [v for mark, v in marked if (one.job.number, mark) in stored or is_settled(one.job, v.turn)]
            if own or one.job.told:
                checked.append(one._replace(outcome=Outcome(tuple(own), one.outcome.occurred)))
        found = {job.number: self._findings(job, is_settled) for job in jobs}

        def store(connection: Connection, _: bool) -> None:
            held = leases.release(connection, token, taken)
            own = [one for one in checked if one.job.number in held]
            RuleChecker.of(self).store(connection, own, self.secret, is_open=True)
            told = [job for job in jobs if job.told and job.number in held]
            outbox.add(connection, self.settings.destinations, [n for job in told for n in found[job.number]])
            update_rows(connection, schema.conversations, {job.number: self._as_row(job) for job in told})
            # A conversation that has changed meanwhile stays due.
            again = {number: {"watch_at": next_at.get(number)} for number, is_same in held.items() if is_same}
            update_rows(connection, schema.conversations, again)

        self.database.write_shared(store)

    def _findings(self, job: Job, is_settled: Callable[[Job, int], bool]) -> list[Notice]:
        number = self.catalog.active.get(job.workflow or "")
        if number is None or job.status == "held" or not self.settings.publish_findings:
            return []
        try:
            faults = (reference := self.catalog.get(number)).detector.faults(masked([job.whole])[0].turns)
        except Exception:
            log.exception("An open conversation's findings wait for its score.")
            return []
        settled = [fault for fault in faults if is_settled(job, fault.turn)]
        return list(notices.of_findings(self.settings, job, reference, settled))

    def _as_row(self, job: Job) -> dict[str, object]:
        """Lists of violations need its id and metadata. Its turns stay in its events."""
        shown = job.whole if self.settings.keep_text else deletions.without_text(job.whole)
        return {"told": job.told, "assembled": replace(shown, turns=(), gap=None).as_json()}
