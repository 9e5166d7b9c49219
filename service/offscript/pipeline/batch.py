"""The conversations that a scorer has leased, and what becomes of each."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise

from sqlalchemy import Connection

from offscript.detector import Dialogue
from offscript.encoding.encoder import Encoder
from offscript.monitor.monitor import Observation
from offscript.references.embedding import embed
from offscript.references.reference import Reference
from offscript.settings import Settings
from offscript.store import leases, positions, rejects
from offscript.store.database import by_size
from offscript.store.leases import Closed, Lease
from offscript_consumers.assembly.merging import assemble, masked_again
from offscript_consumers.assembly.visits import Lost, Patience, as_visit, split_visits
from offscript_consumers.conversation import NO_VERSION, Conversation
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event, Position, Record, Reject
from offscript_consumers.masking import masked

log = logging.getLogger(__name__)

# Bounds the vectors held at once, and the time between two renewals of a lease.
PART_TURNS = 768
# Extends the batch's leases, if that is due.
Renew = Callable[[], None]


@dataclass(slots=True)
class Job:
    lease: Lease
    name: str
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
    # If its events hold further visits, which it leaves out: the patience that splits them.
    more_visits: Patience | None = None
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

    def event_of(self, turn: int) -> Event:
        """The event that told this turn, or the last one if none told it as new."""
        turns = [(one.role, one.text) for one in self.whole.turns[: turn + 1]]
        telling = (
            e
            for e in sorted(self.events, key=lambda e: e.timestamp or 0)
            for t in e.turns
            if (t.role, t.text) == turns[-1]
        )
        return next(islice(telling, turns.count(turns[-1]) - 1, None), self.events[-1])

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

    def load(
        self, events: Sequence[Event], lost: Sequence[Lost], patience: Patience, secret: bytes, *, masks: bool
    ) -> None:
        try:
            # A conversation that fell idle is over, whatever its last snapshot said.
            whole = replace(assemble(events), finished=True)
        except Unreadable as error:
            self.fail(error.reason, str(error))
        except Exception as error:
            self.set_aside(f"assembling raised {type(error).__name__}", error)
        else:
            visit = as_visit(whole, events, lost, self.lease.earlier_mark, patience, secret)
            self.conversation, is_held, self.mark, self.call_mark = visit
            self.status = "held" if is_held else "unmatched" if visit.conversation.turns else "empty"
            if masks:
                self.conversation, self.hides_more = masked_again(visit.conversation, events, secret)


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
        jobs.append(job := Job(lease, name, told=list(lease.told or ())))
        if events:
            first_visit, *others = split_visits(events, patience, secret)
            job.events, job.more_visits = [events[n] for n in first_visit], patience if others else None
            job.load(job.events, lost[lease.number], patience, secret, masks=settings.mask_stored_text)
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
