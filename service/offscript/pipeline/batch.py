"""The conversations that a scorer or a watcher has leased, and what becomes of each."""

import logging
import math
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, pairwise

from sqlalchemy import Connection

from offscript.detector import Dialogue
from offscript.encoding.encoder import Encoder
from offscript.monitor.monitor import Observation
from offscript.pipeline.context import CountingContext
from offscript.references.embedding import embed
from offscript.references.reference import Reference
from offscript.settings import Settings
from offscript.store import leases, positions, rejects
from offscript.store.database import CONVERSATIONS, Overtaxed
from offscript.store.leases import Closed, Lease
from offscript.store.queries import by_size
from offscript_consumers.assembly.merging import assemble, masked_again
from offscript_consumers.assembly.visits import Lost, Patience, as_visit, split_visits
from offscript_consumers.conversation import NO_VERSION, Conversation
from offscript_consumers.errors import OffscriptError, Reason, Unreadable
from offscript_consumers.events import Event, Position, Record, Reject
from offscript_consumers.masking import masked

log = logging.getLogger(__name__)

# A batch is a third of the backlog, within these bounds, so that copies finish it together.
SMALLEST_BATCH, LARGEST_BATCH = 64, 256
# Bounds the vectors held at once, and the time between two renewals of a lease.
PART_TURNS = 768
# Extends the batch's leases, if that is due.
Renew = Callable[[], None]


class Leaser(CountingContext):
    watching = False
    _interrupted: Sequence[Lease] = ()

    def step(self, progress: Callable[[], None] = lambda: None) -> bool:
        """`progress` is called often while a batch is worked on."""
        if self._interrupted:
            with self.database.write(CONVERSATIONS) as connection:
                leases.excuse(connection, self._interrupted)
            self._interrupted = []
        with self.database.read() as connection:
            if not (waiting := len(leases.available(connection, 3 * LARGEST_BATCH, watching=self.watching))):
                return False
        token, limit = uuid.uuid4().hex, max(SMALLEST_BATCH, waiting // 3)
        take = partial(leases.take, limit=limit, seconds=self.settings.lease_seconds, watching=self.watching)
        taken = self.database.write_shared(lambda connection, _: take(connection, token))
        try:
            self._work_off(token, taken, self._renewer(token, taken, progress))
        except Overtaxed:
            # Unlike an outage this would happen again, so the attempt counts against these conversations.
            with self.database.write(CONVERSATIONS) as connection:
                leases.renew(connection, token, taken, seconds=0)
            raise
        except OffscriptError:
            self._interrupted = taken
            raise
        return bool(taken)

    def _work_off(self, token: str, taken: Sequence[Lease], renew: Renew) -> None:
        raise NotImplementedError

    def _renewer(self, token: str, taken: Sequence[Lease], progress: Callable[[], None]) -> Renew:
        """Without renewals, two copies could take a slow batch from each other for ever."""
        seconds, renewed_at = self.settings.lease_seconds, time.monotonic()

        def renew() -> None:
            nonlocal renewed_at
            progress()
            if time.monotonic() > renewed_at + seconds / 4:
                with self.database.write(CONVERSATIONS) as connection:
                    leases.renew(connection, token, taken, seconds=seconds)
                renewed_at = time.monotonic()

        return renew


@dataclass
class Job:
    lease: Lease
    name: str
    # With the outages of its clock.
    patience: Patience
    status: Closed = "empty"
    conversation: Conversation | None = None
    # As in `Visit`.
    mark: str | None = None
    call_mark: str | None = None
    # The name of the reference that the conversation takes.
    workflow: str | None = None
    # By reference version: the active version's score, and then the candidate's.
    scores: dict[int, Observation] = field(default_factory=dict)
    sketch: bytes = b""
    reject: Reject | None = None
    # Masking the whole conversation hid something that its stored events still show.
    hides_more: bool = False
    events: Sequence[Event] = ()
    # It leaves out the events of all but the first.
    has_more_visits: bool = False
    # The kinds of events that have been published about it.
    told: list[str] = field(default_factory=list)

    @property
    def number(self) -> int:
        return self.lease.number

    @property
    def agent_version(self) -> str:
        return (self.conversation and self.conversation.agent_version) or NO_VERSION

    @property
    def whole(self) -> Conversation:
        assert self.conversation is not None
        return self.conversation

    @cached_property
    def turn_events(self) -> dict[int, Event]:
        """The event that first told each turn. Turns that look alike go by their order."""
        telling = defaultdict[tuple[str, str], list[Event]](list)
        for event in sorted(self.events, key=lambda event: event.timestamp or 0):
            for key, count in Counter((turn.role, turn.text) for turn in event.history).items():
                telling[key] += [event] * (count - len(telling[key]))
            for turn in event.turns:
                telling[turn.role, turn.text].append(event)
        left = {(turn.role, turn.text): iter(telling[turn.role, turn.text]) for turn in self.whole.turns}
        return dict(enumerate(next(left[turn.role, turn.text], self.events[-1]) for turn in self.whole.turns))

    def as_row(self) -> dict[str, object]:
        """The conversation's columns once it is closed."""
        whole = self.conversation
        return {
            "status": self.status,
            "assembled": whole and whole.as_json(),
            "workflow": self.workflow or (whole and whole.workflow),
            "agent_version": whole and whole.agent_version,
            # A conversation that is not judged yet is assembled again, after the same earlier visits.
            "mark": self.mark if self.status in ("scored", "failed") else self.lease.earlier_mark,
            "has_text": True,
            "watch_at": None,
            "told": self.told or None,
        }

    def fail(self, reason: Reason, detail: str) -> None:
        position = Position(f"conversation {self.name}", 0)
        self.status, self.scores = "failed", {}
        self.reject = Reject(reason, detail, Record(b"", position, f"conversation/{self.lease.number}"))

    def set_aside(self, detail: str, error: Exception | None = None) -> None:
        log.error("A conversation is set aside, because %s; see /v1/rejects.", detail, exc_info=error)
        self.fail(Reason.SCORING_FAILED, detail)

    def load(self, lost: Sequence[Lost], secret: bytes, *, masks: bool) -> None:
        try:
            # A conversation that fell idle is over, whatever its last snapshot said.
            whole = replace(assemble(self.events), finished=True)
        except Unreadable as error:
            self.fail(error.reason, str(error))
        except Exception as error:
            self.set_aside(f"assembling raised {type(error).__name__}", error)
        else:
            visit = as_visit(whole, self.events, lost, self.lease.earlier_mark, self.patience, secret)
            self.conversation, is_held, self.mark, self.call_mark = visit
            self.status = "held" if is_held else "unmatched" if visit.conversation.turns else "empty"
            if masks:
                self.conversation, self.hides_more = masked_again(visit.conversation, self.events, secret)


def loaded(connection: Connection, taken: Sequence[Lease], settings: Settings, secret: bytes) -> list[Job]:
    # Merely reading a conversation's events may be what kills the process.
    tried, jobs = [lease.number for lease in taken if not lease.is_given_up], []
    found, lost = leases.events_of(connection, tried), rejects.lost_from(connection, tried)
    first = min((event.received_at for events in found.values() for event in events), default=0)
    since, clocks = first - settings.patience.pause_seconds, {lease.clock for lease in taken}
    waits = {c: positions.with_outages(connection, settings.patience, c, since) for c in clocks}
    for lease in taken:
        events, patience = found[lease.number], waits[lease.clock]
        if not settings.mapping.tool_details:
            # The events may have been stored before the setting changed.
            events = [event.without_details() for event in events]
        name = events[0].names[0] if events else leases.name_of(connection, lease)
        jobs.append(job := Job(lease, name, patience, told=list(lease.told or ())))
        if events:
            first_visit, *others = split_visits(events, patience, secret)
            job.events, job.has_more_visits = [events[n] for n in first_visit], bool(others)
            job.load(lost[lease.number], secret, masks=settings.mask_stored_text)
        elif lease.is_given_up:
            cause = f"the process died, or the database gave up, {lease.earlier_attempts} times"
            job.set_aside(f"{cause} while scoring it")
    return jobs


def dialogues_of(jobs: Sequence[Job], encoder: Encoder, renew: Renew) -> list[Dialogue]:
    """Text is masked first, even if it was stored unmasked, because the reference's was."""
    return embed(masked(job.conversation for job in jobs if job.conversation), encoder, lambda *_: renew())


def measured(reference: Reference, dialogue: Dialogue, settings: Settings, one: Observation) -> Observation:
    score = reference.detector.score(dialogue, settings.conversation_false_alarm_rate)
    if not math.isfinite(score.surprise):
        raise FloatingPointError("the surprise is not a number")
    return replace(one, score=score, published_likelihood=reference.published.likelihood(dialogue))


def embedded_ahead(
    jobs: Sequence[Job], encoder: Encoder, renew: Renew
) -> Iterator[tuple[list[Job], Future[list[Dialogue]]]]:
    """The next part is embedded while the current part is scored, since scoring uses only one core."""
    with ThreadPoolExecutor(1, thread_name_prefix="embed") as worker:
        started = ((part, worker.submit(dialogues_of, part, encoder, renew)) for part in in_parts(jobs))
        yield from (current for current, _ in pairwise(chain(started, [None])) if current)


def in_parts(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    return by_size(jobs, lambda job: len(job.conversation.turns) if job.conversation else 0, PART_TURNS)
