"""Score: lease finished conversations, merge their events, embed them together, and store the scores."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from offscript.monitor.monitor import Observation
from offscript.pipeline import notices
from offscript.pipeline.batch import Job, Leaser, Renew, dialogues_of, embedded_ahead, loaded, measured
from offscript.pipeline.check import Checked, RuleChecker
from offscript.similarity.sketch import Sketches
from offscript.store import conversations, deletions, leases, outbox, rejects, schema, scores, versions
from offscript.store.database import CONVERSATIONS
from offscript.store.leases import Lease
from offscript.store.outbox import Notice
from offscript.store.queries import now, update_rows
from offscript.store.versions import InUse
from offscript_consumers.errors import OffscriptError, Unavailable
from offscript_consumers.events import Reject

log = logging.getLogger(__name__)

_UNMATCHED = (
    "%(conversations)d conversation(s) match no reference; the first has workflow %(workflow)r, "
    "not one of %(references)r."
)


class Scorer(Leaser):
    _unusable_candidates = frozenset[int]()

    def recover(self) -> None:
        """At start-up. SQLite serves one process, so any lease or claim is left over from a crash."""
        if self.database.is_sqlite:
            with self.database.write(CONVERSATIONS) as connection:
                leases.release_all(connection)

    def _work_off(self, token: str, taken: Sequence[Lease], renew: Renew) -> None:
        jobs = self._load(token, taken)
        with self.database.read() as connection:
            in_use = versions.in_use(connection)
            marks = [job.call_mark for job in jobs if job.call_mark]
            continued = conversations.continued_among(connection, marks, self.secret)
        routed = defaultdict(list)
        for job in jobs:
            if job.call_mark in continued:
                job.status, job.conversation = "continued", None
            elif job.conversation is not None and job.conversation.turns:
                job.workflow = self.catalog.route(job.conversation, in_use.active)
                if job.workflow is not None and job.status != "held":
                    routed[job.workflow].append(job)
        problem = None
        for workflow, own in routed.items():
            try:
                self.catalog.get(in_use.active[workflow])
            except OffscriptError as error:
                # Its conversations stay leased, so that other workflows get their turn.
                jobs = [job for job in jobs if job.workflow != workflow or job.status == "held"]
                problem = error
                continue
            self._score(own, in_use.active[workflow], renew, shadow=False)
            candidate, scored = in_use.shadow.get(workflow), [job for job in own if job.scores]
            if scored and candidate is not None and self._is_usable(candidate):
                self._score(scored, candidate, renew, shadow=True)
        self._commit(token, jobs, RuleChecker.of(self).check(jobs, renew), in_use)
        if problem is not None:
            raise problem

    def _load(self, token: str, taken: Sequence[Lease]) -> list[Job]:
        """A conversation with several visits gets no job: it is split, and each visit is leased anew."""
        with self.database.read() as connection:
            jobs = loaded(connection, taken, self.settings, self.secret)
        if several := {job.number: job.patience for job in jobs if job.has_more_visits}:
            with self.database.write(CONVERSATIONS) as connection:
                held = leases.release(connection, token, [one for one in taken if one.number in several])
                for number in filter(held.get, held):
                    conversations.split_finished(connection, number, several[number], self.secret)
        return [job for job in jobs if not job.has_more_visits]

    def _is_usable(self, candidate: int) -> bool:
        """A candidate that this copy cannot load must not hold up the version that alerts."""
        if candidate not in self._unusable_candidates:
            try:
                self.catalog.get(candidate)
            except Unavailable:
                raise
            except OffscriptError as error:
                log.error("The candidate reference is left out until a restart. %s", error)
                self._unusable_candidates |= {candidate}
        return candidate not in self._unusable_candidates

    def _score(self, jobs: Sequence[Job], number: int, renew: Renew, *, shadow: bool) -> None:
        encoder = (reference := self.catalog.get(number)).encoder
        for part, embedding in embedded_ahead(jobs, encoder, renew):
            together = None if embedding.exception() else embedding.result()
            for index, job in enumerate(part):
                renew()
                try:
                    dialogue = together[index] if together else dialogues_of([job], encoder, renew)[0]
                    unscored = Observation(job.number, job.lease.finished_at, shadow=shadow)
                    job.scores[number] = measured(reference, dialogue, self.settings, unscored)
                    if not shadow:
                        job.status, job.sketch = "scored", Sketches.of(dialogue).packed()
                except Unavailable:
                    raise
                except Exception as error:
                    if shadow:
                        log.exception("The candidate reference failed on a conversation, and leaves it out.")
                    else:
                        job.set_aside(f"scoring raised {type(error).__name__}", error)

    def _commit(self, token: str, jobs: Sequence[Job], checked: Sequence[Checked], in_use: InUse) -> None:
        """Results count only if the lease, the events, the references and the rules are as they were."""
        # Rules alone can watch a workflow, if they are meant for it.
        watched = {one.job.number for one in checked if one.rules.workflow or not in_use.active}
        unmatched = {job.number for job in jobs if job.status == "unmatched"} - watched
        # A conversation that waits for turns or a reference needs its events. A continued one does not.
        textless = {job.number for job in jobs if not self.settings.keep_text and job.status != "empty"}
        textless = (textless - unmatched) | {job.number for job in jobs if job.status == "continued"}
        found = {job.number: self._findings(job, in_use) for job in jobs if self.settings.publish_findings}

        def store(connection: Connection, _: bool) -> tuple[list[Job], list[Reject], float]:
            held = leases.release(connection, token, [job.lease for job in jobs])
            if versions.in_use(connection) != in_use:
                return [], [], 0
            unchanged = set(filter(held.get, held))
            done, time = [job for job in jobs if job.number in unchanged], now(connection)
            own = [one for one in checked if one.job.number in unchanged]
            RuleChecker.of(self).store(connection, own, self.secret)
            told = [notice for job in done for notice in found.get(job.number, ())]
            outbox.add(connection, self.settings.destinations, told)
            failed = self._store(
                connection, [_textless(job) if job.number in textless else job for job in done]
            )
            deletions.drop_text(connection, sorted(textless & unchanged))
            return done, failed, time

        done, failed, time = self.database.write_shared(store)
        self.counters.count_rejects(failed)
        for job in (job for job in done if job.status == "scored"):
            self.counters.scored.inc()
            self.counters.delay.observe(max(0, time - job.lease.finished_at))
        if left := [job.conversation for job in done if job.number in unmatched and job.conversation]:
            self.counters.unmatched.inc(len(left))
            first = {"workflow": left[0].workflow, "references": sorted(in_use.active)}
            log.warning(_UNMATCHED, {"conversations": len(left), **first})

    def _findings(self, job: Job, in_use: InUse) -> list[Notice]:
        if job.status != "scored":
            return []
        number = in_use.active[job.workflow or ""]
        found = job.scores[number].score.findings
        return list(notices.of_findings(self.settings, job, self.catalog.get(number), list(found)))

    def _store(self, connection: Connection, jobs: Sequence[Job]) -> list[Reject]:
        """Returns the rejects of the conversations that failed."""
        update_rows(connection, schema.conversations, {job.number: job.as_row() for job in jobs})
        deletions.drop_results(connection, [job.number for job in jobs if job.status == "empty"])
        failures, sketches, groups = [], dict[int, tuple[int, bytes]](), defaultdict(list)
        for job in jobs:
            if job.reject:
                failures += rejects.prepared([job.reject], self.secret, keep_text=False)
            # A held conversation's events must stay apart, for the missing turns to find their places.
            if job.hides_more and job.conversation and job.status != "held":
                conversations.collapse(connection, job.number, job.conversation)
            for reference, score in job.scores.items():
                sketches.setdefault(job.number, (reference, job.sketch))
                groups[reference, job.agent_version].append(score)
        scores.add_sketches(connection, sketches)
        failed = rejects.keep(connection, failures)
        scores.add(connection, groups, self.settings.max_agent_versions)
        return failed


def _textless(job: Job) -> Job:
    return replace(job, conversation=job.conversation and deletions.without_text(job.conversation))
