"""Score: lease finished conversations, merge their events, embed them together, and store the scores."""

import logging
import math
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from offscript.encoding.encoder import Encoder
from offscript.flow.dialogue import Dialogue
from offscript.pipeline.counters import Counters
from offscript.pipeline.library import Library
from offscript.references.embedding import embed, masked
from offscript.references.reference import Reference
from offscript.settings import Settings
from offscript.store import continuations, leases, references, rejects, scores
from offscript.store.database import CONVERSATIONS, Database, now
from offscript.store.leases import Closed, Lease
from offscript.store.scores import Scored
from offscript_consumers.assembly.merging import assemble
from offscript_consumers.assembly.unnamed import mark_of
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.records import Position, Record, Reject

log = logging.getLogger(__name__)

BATCH_CONVERSATIONS = 256
# Bounds the vectors held at once, and the time between two renewals of a lease.
PART_TURNS = 768


@dataclass(slots=True)
class _Job:
    lease: Lease
    name: str
    status: Closed = "empty"
    conversation: Conversation | None = None
    mark: str | None = None
    scored: Scored | None = None
    reject: Reject | None = None

    def fail(self, reason: Reason, detail: str) -> None:
        position = Position(f"conversation {self.name}", 0)
        self.status = "failed"
        self.reject = Reject(reason, detail, Record(b"", position, f"conversation/{self.lease.number}"))


_Part = list[tuple[_Job, Conversation]]


class Scorer:
    def __init__(self, database: Database, library: Library, settings: Settings, counters: Counters) -> None:
        self._database, self._library = database, library
        self._settings, self._counters = settings, counters

    def step(self) -> bool:
        with self._database.read() as connection:
            if not leases.available(connection, 1):
                return False
        token = uuid.uuid4().hex
        with self._database.write(CONVERSATIONS) as connection:
            taken = leases.take(
                connection, token, limit=BATCH_CONVERSATIONS, seconds=self._settings.lease_seconds
            )
        with self._database.read() as connection:
            events = leases.events_of(connection, (lease.number for lease in taken))
            active = references.active(connection)
        jobs = [_assembled(lease, events[lease.number]) for lease in taken]
        with self._database.read() as connection:
            continued = continuations.among(connection, [job.mark for job in jobs if job.mark])
        routed = defaultdict(list)
        for job in jobs:
            if job.mark in continued:
                job.status, job.conversation = "continued", None
            elif job.conversation is not None and job.conversation.turns:
                job.status = "unmatched"
                if (number := self._library.route(job.conversation, active)) is not None:
                    routed[number].append((job, job.conversation))
        renewed_at = time.monotonic()
        for number, group in routed.items():
            reference = self._library.get(number)
            for part, embedding in _embedded_ahead(_in_parts(group), reference.encoder):
                # Without this, two copies could take a slow batch from each other for ever.
                if time.monotonic() > renewed_at + self._settings.lease_seconds / 4:
                    with self._database.write(CONVERSATIONS) as connection:
                        leases.renew(connection, token, taken, seconds=self._settings.lease_seconds)
                    renewed_at = time.monotonic()
                try:
                    self._score(number, reference, part, embedding.result())
                except Exception:
                    for member in part:
                        self._score_or_set_aside(number, reference, member)
        self._commit(token, jobs, active)
        return bool(jobs)

    def _score_or_set_aside(
        self, number: int, reference: Reference, member: tuple[_Job, Conversation]
    ) -> None:
        job, conversation = member
        try:
            self._score(number, reference, [member], embed([conversation], reference.encoder))
        except Exception as error:
            log.exception("Scoring a conversation failed, so it is set aside; see /v1/rejects.")
            job.fail(Reason.SCORING_FAILED, f"scoring raised {type(error).__name__}")

    def _score(self, number: int, reference: Reference, group: _Part, dialogues: Sequence[Dialogue]) -> None:
        for (job, conversation), dialogue in zip(group, dialogues, strict=True):
            score = reference._fit.score(dialogue, self._settings.conversation_false_alarm_rate)
            if not math.isfinite(score.surprise):
                raise FloatingPointError("the surprise is not a number")
            job.status = "scored"
            job.scored = Scored(
                conversation=job.lease.number,
                reference=number,
                agent_version=conversation.agent_version,
                finished_at=job.lease.finished_at,
                score=score,
                published_likelihood=reference._fit.published.likelihood(dialogue),
                vector=dialogue.vectors.mean(axis=0),
            )

    def _commit(self, token: str, jobs: Sequence[_Job], active: Mapping[str, int]) -> None:
        """Results count only if the lease, the events and the references are as they were."""
        with self._database.write(CONVERSATIONS) as connection:
            unchanged = leases.release(connection, token, [job.lease for job in jobs])
            if references.active(connection) != active:
                return
            done = [job for job in jobs if job.lease.number in unchanged]
            leases.close(connection, ((job.lease.number, job.status, job.conversation) for job in done))
            results = [job.scored for job in done if job.scored and job.status == "scored"]
            scores.add(connection, results, max_agent_versions=self._settings.max_agent_versions)
            failed = rejects.keep(connection, [job.reject for job in done if job.reject], now(connection))
        self._counters.scored.inc(len(results))
        self._counters.count_rejects(failed)
        unmatched = [job.conversation for job in done if job.conversation and job.status == "unmatched"]
        self._counters.unmatched.inc(len(unmatched))
        if unmatched:
            log.warning(
                "%d conversation(s) match no reference; the first has workflow %r, not one of %r.",
                *(len(unmatched), unmatched[0].workflow, sorted(active)),
            )


def _embedded_ahead(
    parts: Iterable[_Part], encoder: Encoder
) -> Iterator[tuple[_Part, Future[list[Dialogue]]]]:
    """The next part is embedded while this one is scored, which alone would keep only one core busy."""
    with ThreadPoolExecutor(1, thread_name_prefix="embed") as worker:
        started = ((part, worker.submit(embed, [c for _, c in part], encoder)) for part in parts)
        current = next(started, None)
        while current is not None:
            following = next(started, None)
            yield current
            current = following


def _in_parts(group: _Part) -> Iterator[_Part]:
    part: _Part = []
    turns = 0
    for job, conversation in group:
        if part and turns + len(conversation.turns) > PART_TURNS:
            yield part
            part, turns = [], 0
        part.append((job, conversation))
        turns += len(conversation.turns)
    yield part


def _assembled(lease: Lease, events: Sequence[Event]) -> _Job:
    job = _Job(lease, events[0].names[0] if events else "")
    try:
        # One that fell idle is over, whatever its last snapshot said.
        job.conversation = replace(assemble(events), finished=True) if events else None
        if job.conversation is not None:
            job.mark = mark_of(events, job.conversation.turns)
        # A streamed reply was masked in fragments, which can split an address.
        if job.conversation is not None and any(event.part_of is not None for event in events):
            (job.conversation,) = masked([job.conversation])
    except Unreadable as error:
        job.fail(error.reason, str(error))
    return job
