"""Score: lease finished conversations, merge their events, embed them together, and store the scores."""

import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence

from sqlalchemy import Connection

from offscript.pipeline.batch import Job, dialogues_of, embedded_ahead, measured
from offscript.pipeline.check import Checked, RuleChecker
from offscript.pipeline.counters import Counters
from offscript.settings import Settings
from offscript.similarity.sketch import Sketches
from offscript.store import conversations, deletions, leases, positions, rejects, scores, versions
from offscript.store.catalog import Catalog
from offscript.store.database import CONVERSATIONS, Database, Overtaxed, now
from offscript.store.leases import Lease
from offscript.store.scores import Scored
from offscript.store.versions import InUse
from offscript_consumers.assembly.visits import split_visits
from offscript_consumers.errors import OffscriptError, Reason, Unavailable
from offscript_consumers.records import Reject

log = logging.getLogger(__name__)

# A batch is a third of the backlog, within these bounds, so that copies finish it together.
SMALLEST_BATCH, LARGEST_BATCH = 64, 256


class Scorer:
    def __init__(
        self,
        database: Database,
        cache: Catalog,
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
            # Unlike an outage this would happen again, so the attempt counts against these conversations.
            with self._database.write(CONVERSATIONS) as connection:
                leases.renew(connection, token, taken, seconds=0)
            raise
        except OffscriptError:
            self._interrupted = taken
            raise
        return bool(taken)

    def _work_off(self, token: str, taken: Sequence[Lease]) -> None:
        jobs, renew = self._load(token, taken), self._renewer(token, taken)
        with self._database.read() as connection:
            in_use = versions.in_use(connection)
            marks = [job.call_mark for job in jobs if job.call_mark]
            continued = conversations.continued_among(connection, marks, self._secret)
        routed = defaultdict(list)
        for job in jobs:
            if job.call_mark in continued:
                job.status, job.conversation = "continued", None
            elif job.conversation is not None and job.conversation.turns:
                job.workflow = self._cache.route(job.conversation, in_use.active)
                if job.workflow is not None and job.status != "held":
                    routed[job.workflow].append(job)
        problem = None
        for workflow, own in routed.items():
            try:
                self._cache.get(in_use.active[workflow])
            except OffscriptError as error:
                # Its conversations stay leased, so that other workflows get their turn.
                jobs = [job for job in jobs if job.workflow != workflow or job.status == "held"]
                problem = error
                continue
            self._score(own, in_use.active[workflow], renew, shadow=False)
            candidate, scored = in_use.shadow.get(workflow), [job for job in own if job.scores]
            if scored and candidate is not None and self._is_usable(candidate):
                self._score(scored, candidate, renew, shadow=True)
        self._commit(token, jobs, self._checker.check(jobs, renew), in_use)
        if problem is not None:
            raise problem

    def _load(self, token: str, taken: Sequence[Lease]) -> list[Job]:
        """A conversation with several visits gets no job: it is split, and each visit is leased anew."""
        settings, jobs, several = self._settings, [], []
        # Merely reading a conversation's events may be what kills the process.
        tried = [lease.number for lease in taken if not lease.is_given_up]
        with self._database.read() as connection:
            found, lost = leases.events_of(connection, tried), rejects.lost_from(connection, tried)
            names = {lease: leases.name_of(connection, lease) for lease in taken if lease.is_given_up}
            first = min((event.received_at for events in found.values() for event in events), default=0)
            since, clocks = first - settings.patience.pause_seconds, {lease.clock for lease in taken}
            waits = {c: positions.with_outages(connection, settings.patience, c, since) for c in clocks}
        for lease in taken:
            events, patience = found[lease.number], waits[lease.clock]
            if not settings.mapping.tool_details:
                # The events may have been stored before the setting changed.
                events = [event.without_details() for event in events]
            if len(split_visits(events, patience, self._secret)) > 1:
                several.append(lease)
                continue
            jobs.append(job := Job(lease, events[0].names[0] if events else names.get(lease, "")))
            if events:
                job.load(events, lost[lease.number], patience, self._secret, masks=settings.mask_stored_text)
            elif lease.is_given_up:
                log.error("The process kept dying on one conversation, so it is set aside; see /v1/rejects.")
                cause = f"the process died, or the database gave up, {lease.earlier_attempts} times"
                job.fail(Reason.SCORING_FAILED, f"{cause} while scoring it")
        if several:
            with self._database.write(CONVERSATIONS) as connection:
                unchanged = leases.release(connection, token, several)
                for lease in (lease for lease in several if lease.number in unchanged):
                    conversations.split_finished(connection, lease.number, waits[lease.clock], self._secret)
        return jobs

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

    def _score(self, jobs: Sequence[Job], number: int, renew: Callable[[], None], *, shadow: bool) -> None:
        encoder = self._cache.get(number).encoder
        for part, embedding in embedded_ahead(jobs, encoder, renew):
            together = None if embedding.exception() else embedding.result()
            for index, job in enumerate(part):
                renew()
                try:
                    dialogue = together[index] if together else dialogues_of([job], encoder, renew)[0]
                    figures = measured(self._cache.get(number), dialogue, self._settings)
                    version = job.conversation.agent_version if job.conversation else None
                    scored = Scored(
                        job.lease.number, number, version, job.lease.finished_at, *figures, shadow
                    )
                    job.scores.append(scored)
                    if not shadow:
                        job.status, job.sketch = "scored", Sketches.of(dialogue).packed()
                except Unavailable:
                    raise
                except Exception as error:
                    log.exception("Scoring a conversation failed, so it is set aside; see /v1/rejects.")
                    if not shadow:
                        job.fail(Reason.SCORING_FAILED, f"scoring raised {type(error).__name__}")

    def _commit(self, token: str, jobs: Sequence[Job], checked: Sequence[Checked], in_use: InUse) -> None:
        """Results count only if the lease, the events and the references are as they were."""
        # Rules alone can watch a workflow, if they are meant for it.
        watched = {one.job.lease.number for one in checked if one.rules.workflow or not in_use.active}
        unmatched = {job.lease.number for job in jobs if job.status == "unmatched"} - watched
        textless = set()
        for job in jobs:
            # A conversation that waits for turns or a reference needs its events. A continued one does not.
            needs_text = self._settings.keep_text or job.status == "empty" or job.lease.number in unmatched
            if job.status == "continued" or not needs_text:
                textless.add(job.lease.number)
                job.conversation = job.conversation and deletions.without_text(job.conversation)

        def store(connection: Connection, _: bool) -> tuple[list[Job], list[Reject], float]:
            unchanged = leases.release(connection, token, [job.lease for job in jobs])
            if versions.in_use(connection) != in_use:
                return [], [], 0
            done, time = [job for job in jobs if job.lease.number in unchanged], now(connection)
            failed = self._store(connection, done)
            deletions.drop_text(connection, sorted(textless & unchanged))
            self._checker.store(connection, [one for one in checked if one.job.lease.number in unchanged])
            return done, failed, time

        done, failed, time = self._database.write_beside(store)
        self._counters.count_rejects(failed)
        for job in (job for job in done if job.status == "scored"):
            self._counters.scored.inc()
            self._counters.delay.observe(max(0, time - job.lease.finished_at))
        if left := [job.conversation for job in done if job.lease.number in unmatched and job.conversation]:
            self._counters.unmatched.inc(len(left))
            log.warning(
                "%(conversations)d conversation(s) match no reference; the first has workflow %(workflow)r, "
                "not one of %(references)r.",
                {
                    "conversations": len(left),
                    "workflow": left[0].workflow,
                    "references": sorted(in_use.active),
                },
            )

    def _store(self, connection: Connection, jobs: Sequence[Job]) -> list[Reject]:
        """Returns the rejects of the conversations that failed."""
        leases.close(connection, ((j.lease, j.status, j.conversation, j.workflow, j.mark) for j in jobs))
        scored, failures = [job for job in jobs if job.status == "scored"], []
        scores.add_sketches(
            connection, {job.lease.number: (job.scores[0].reference, job.sketch) for job in scored}
        )
        deletions.drop_results(connection, [job.lease.number for job in jobs if job.status == "empty"])
        for job in jobs:
            if job.reject:
                failures += rejects.prepared([job.reject], self._secret, keep_text=False)
            # A held conversation's events must stay apart, for the missing turns to find their places.
            if job.hides_more and job.conversation and job.status != "held":
                conversations.collapse(connection, job.lease.number, job.conversation)
        failed = rejects.keep(connection, failures)
        results = [score for job in scored for score in job.scores]
        scores.add(connection, results, max_agent_versions=self._settings.max_agent_versions)
        return failed
