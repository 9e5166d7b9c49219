"""Score: lease finished conversations, merge their events, embed them together, and store the scores."""

import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain

from sqlalchemy import Connection

from offscript.detector import Dialogue
from offscript.pipeline.batch import Job, assembled, dialogues_of, embedded_ahead, given_up, measured
from offscript.pipeline.check import Checked, RuleChecker
from offscript.pipeline.counters import Counters
from offscript.settings import Settings
from offscript.similarity.sketch import Sketches
from offscript.store import (
    continuations,
    deletions,
    event_log,
    holds,
    leases,
    references,
    refits,
    rejects,
    scores,
    sketches,
    texts,
)
from offscript.store.database import CONVERSATIONS, Database, Overtaxed, now
from offscript.store.leases import Lease
from offscript.store.reference_cache import ReferenceCache
from offscript.store.references import InUse
from offscript.store.scores import Scored
from offscript.store.visits import part
from offscript_consumers.assembly.visits import visits
from offscript_consumers.errors import OffscriptError, Reason, Unavailable
from offscript_consumers.records import Reject

log = logging.getLogger(__name__)

# A batch is a third of the backlog, within these bounds, so that copies finish it together.
SMALLEST_BATCH, LARGEST_BATCH = 64, 256


class Scorer:
    def __init__(
        self,
        database: Database,
        cache: ReferenceCache,
        checker: RuleChecker,
        settings: Settings,
        counters: Counters,
    ) -> None:
        self._database, self._cache, self._checker = database, cache, checker
        self._settings, self._counters = settings, counters
        self._unusable_candidates: set[int] = set()
        self._interrupted: list[Lease] = []
        # Rises while a long batch is worked on.
        self.progress = 0
        with database.read() as connection:
            self._secret = deletions.hash_secret(connection)

    def recover(self) -> None:
        """At start-up. SQLite serves one process, so any lease is left over from a crash."""
        if self._database.is_sqlite:
            with self._database.write(CONVERSATIONS) as connection:
                leases.release_all(connection)

    def step(self) -> bool:
        if self._interrupted:
            with self._database.write(CONVERSATIONS) as connection:
                leases.excuse(connection, self._interrupted)
            self._interrupted = []
        with self._database.read() as connection:
            if not (waiting := len(leases.available(connection, 3 * LARGEST_BATCH))):
                return False
        token, settings = uuid.uuid4().hex, self._settings
        limit = max(SMALLEST_BATCH, waiting // 3)
        taken = self._database.write_beside(
            lambda connection, _: leases.take(connection, token, limit=limit, seconds=settings.lease_seconds)
        )
        try:
            self._work_off(token, taken)
        except Overtaxed:
            # It is no outage, and would happen again, so it counts against these conversations.
            with self._database.write(CONVERSATIONS) as connection:
                leases.renew(connection, token, taken, seconds=0)
            raise
        except OffscriptError:
            self._interrupted = taken
            raise
        return bool(taken)

    def _work_off(self, token: str, taken: Sequence[Lease]) -> None:
        # Merely reading a conversation's events may be what kills the process.
        fatal = [lease for lease in taken if lease.is_given_up]
        tried = [lease for lease in taken if not lease.is_given_up]
        with self._database.read() as connection:
            jobs = [given_up(lease, leases.name_of(connection, lease)) for lease in fatal]
            events = leases.events_of(connection, (lease.number for lease in tried))
            patience = leases.patience_with(connection, tried, events, self._settings.patience)
            lost, held = holds.lost_from(connection, events, patience)
            in_use, outdated = references.in_use(connection), {row.id for row in refits.outdated(connection)}
        if outdated & set(in_use.active.values()):
            # It was activated just now. Its scores would be filed under the earlier fit.
            self._commit(token, [], [], in_use, taken)
            return
        if fatal:
            log.error("The process died on one conversation each time, so it is set aside; see /v1/rejects.")
        if not self._settings.mapping.tool_details:
            # They may have been stored before the setting changed.
            events.update({number: [e.without_details() for e in own] for number, own in events.items()})
        masks = self._settings.mask_stored_text
        several = [
            own for own in tried if len(visits(events[own.number], patience[own.number], self._secret)) > 1
        ]
        single = (lease for lease in tried if lease not in several)
        jobs += [
            assembled(lease, events[lease.number], lost[lease.number], self._secret, masks=masks)
            for lease in single
        ]
        for job in jobs:
            if job.lease.number in held and job.status != "failed":
                job.status = "held"
        if several:
            with self._database.write(CONVERSATIONS) as connection:
                for number in sorted(leases.release(connection, token, several)):
                    part(connection, number, patience[number])

        renew = self._renewer(token, taken)
        blocked: list[Lease] = []
        problem = None
        for workflow, own in self._routed(jobs, in_use).items():
            try:
                self._cache.get(in_use.active[workflow])
            except OffscriptError as error:
                # They stay leased, so that other workflows get their turn.
                blocked, problem = blocked + [job.lease for job in own], error
                continue
            self._score_all(own, in_use.active[workflow], renew, shadow=False)
            candidate, scored = in_use.shadow.get(workflow), [job for job in own if job.scores]
            if scored and candidate is not None and candidate not in outdated and self._is_usable(candidate):
                self._score_all(scored, candidate, renew, shadow=True)
        jobs = [job for job in jobs if job.lease not in blocked]
        self._commit(token, jobs, self._checker.check(jobs, renew), in_use, [job.lease for job in jobs])
        if problem is not None:
            raise problem

    def _routed(self, jobs: Sequence[Job], in_use: InUse) -> dict[str, list[Job]]:
        continued = set()
        if marks := [job.mark for job in jobs if job.mark]:
            with self._database.read() as connection:
                continued = continuations.among(connection, marks)
        routed = defaultdict(list)
        for job in jobs:
            if job.mark in continued:
                job.status, job.conversation = "continued", None
            elif job.conversation is not None and job.conversation.turns:
                job.workflow = self._cache.route(job.conversation, in_use.active)
                job.status = "held" if job.status == "held" else "unmatched"
                if job.workflow is not None and job.status != "held":
                    routed[job.workflow].append(job)
        return routed

    def _renewer(self, token: str, taken: Sequence[Lease]) -> Callable[[], None]:
        """Without renewals, two copies could take a slow batch from each other for ever."""
        seconds, renewed_at = self._settings.lease_seconds, time.monotonic()

        def renew() -> None:
            nonlocal renewed_at
            self.progress += 1
            if time.monotonic() > renewed_at + seconds / 4:
                with self._database.write(CONVERSATIONS) as connection:
                    leases.renew(connection, token, taken, seconds=seconds)
                renewed_at = time.monotonic()

        return renew

    def _is_usable(self, candidate: int) -> bool:
        """A candidate that this copy cannot load must not hold up the version that alerts."""
        if candidate not in self._unusable_candidates:
            try:
                self._cache.get(candidate)
            except Unavailable:
                raise
            except OffscriptError as error:
                log.error("The candidate reference is left out until a restart. %s", error)
                self._unusable_candidates.add(candidate)
        return candidate not in self._unusable_candidates

    def _score_all(
        self, jobs: Sequence[Job], number: int, renew: Callable[[], None], *, shadow: bool
    ) -> None:
        encoder = self._cache.get(number).encoder
        for own, embedding in embedded_ahead(jobs, encoder, renew):
            together = None if embedding.exception() else embedding.result()
            for index, job in enumerate(own):
                renew()
                try:
                    dialogue = together[index] if together else dialogues_of([job], encoder, renew)[0]
                    self._score(job, dialogue, number, shadow=shadow)
                except Unavailable:
                    raise
                except Exception as error:
                    log.exception("Scoring a conversation failed, so it is set aside; see /v1/rejects.")
                    if not shadow:
                        job.fail(Reason.SCORING_FAILED, f"scoring raised {type(error).__name__}")

    def _score(self, job: Job, dialogue: Dialogue, number: int, *, shadow: bool) -> None:
        score, likelihood = measured(self._cache.get(number), dialogue, self._settings)
        version = job.conversation.agent_version if job.conversation else None
        job.scores.append(
            Scored(job.lease.number, number, version, job.lease.finished_at, score, likelihood, shadow)
        )
        if not shadow:
            job.status, job.sketch = "scored", Sketches.of(dialogue).packed()

    def _commit(
        self,
        token: str,
        jobs: Sequence[Job],
        checked: Sequence[Checked],
        in_use: InUse,
        taken: Sequence[Lease],
    ) -> None:
        """Results count only if the lease, the events and the references are as they were."""
        settings = self._settings
        # Rules alone are a way of watching a workflow, if they are meant for it.
        watched = {one.job.lease.number for one in checked if one.rules.workflow or not in_use.active}

        def waits(job: Job) -> bool:
            return job.status == "empty" or (job.status == "unmatched" and job.lease.number not in watched)

        # One that waits still needs its events, and a later call has all of one that it continued.
        blank = [job for job in jobs if job.status == "continued" or not (settings.keep_text or waits(job))]
        for job in blank:
            job.conversation = job.conversation and texts.without_text(job.conversation)

        def store(connection: Connection, _: bool) -> tuple[list[Job], list[Reject], float]:
            unchanged = leases.release(connection, token, taken)
            if references.in_use(connection) != in_use:
                return [], [], 0
            done = [job for job in jobs if job.lease.number in unchanged]
            scored, time = [job for job in done if job.status == "scored"], now(connection)
            leases.close(
                connection,
                ((j.lease.number, j.status, j.conversation, j.workflow, j.stored_mark) for j in done),
            )
            sketches.add(connection, {j.lease.number: (j.scores[0].reference, j.sketch) for j in scored})
            failures = (rejects.prepared([j.reject], self._secret, keep_text=False) for j in done if j.reject)
            failed = rejects.keep(connection, list(chain(*failures)), time)
            texts.drop_results(connection, [job.lease.number for job in done if job.status == "empty"])
            # A held one's events must stay apart, for the missing turns to find their places.
            for job in (job for job in done if job.hides_more and job.status != "held"):
                if job.conversation is not None:
                    event_log.collapse(connection, job.lease.number, job.conversation)
            if blank:
                texts.drop_from_events(
                    connection, [j.lease.number for j in blank if j.lease.number in unchanged]
                )
            results = [score for job in scored for score in job.scores]
            scores.add(connection, results, max_agent_versions=settings.max_agent_versions)
            self._checker.store(connection, [one for one in checked if one.job.lease.number in unchanged])
            return done, failed, time

        done, failed, time = self._database.write_beside(store)
        scored = [job for job in done if job.status == "scored"]
        self._counters.scored.inc(len(scored))
        self._counters.count_rejects(failed)
        for job in scored:
            self._counters.delay.observe(max(0, time - job.lease.finished_at))
        unmatched = [j.conversation for j in done if j.status == "unmatched" and waits(j) and j.conversation]
        self._counters.unmatched.inc(len(unmatched))
        if unmatched:
            log.warning(
                "%(conversations)d conversation(s) match no reference; the first has workflow %(workflow)r, "
                "not one of %(references)r.",
                {
                    "conversations": len(unmatched),
                    "workflow": unmatched[0].workflow,
                    "references": sorted(in_use.active),
                },
            )
