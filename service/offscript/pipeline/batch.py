"""The conversations that a scorer has leased, and what becomes of each."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from offscript.detector import Dialogue, Score
from offscript.encoding.encoder import Encoder
from offscript.references.embedding import embed
from offscript.references.reference import Reference
from offscript.settings import Settings
from offscript.store.leases import Closed, Lease
from offscript.store.scores import Scored
from offscript_consumers.assembly.gaps import with_gap
from offscript_consumers.assembly.merging import assemble
from offscript_consumers.assembly.unnamed import mark_of, speech_marks
from offscript_consumers.assembly.visits import told_before
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Event
from offscript_consumers.records import Position, Record, Reject
from offscript_consumers.whole_masking import masked, masked_again

log = logging.getLogger(__name__)

# Bounds the vectors held at once, and the time between two renewals of a lease.
PART_TURNS = 768


@dataclass(slots=True)
class Job:
    lease: Lease
    name: str
    status: Closed = "empty"
    conversation: Conversation | None = None
    # By which a later call without an id carries it on, and by which a later visit under its id does.
    mark: str | None = None
    visit_mark: str | None = None
    # The name of the reference that it takes.
    workflow: str | None = None
    # By the active version, and then by the candidate.
    scores: list[Scored] = field(default_factory=list)
    sketch: bytes = b""
    reject: Reject | None = None
    # Its events, which were masked one by one, show something that the whole conversation does not.
    hides_more: bool = False

    @property
    def stored_mark(self) -> str | None:
        """One that is not judged yet will be assembled again, from the same start."""
        return self.visit_mark if self.status in ("scored", "failed") else self.lease.earlier_mark

    def fail(self, reason: Reason, detail: str) -> None:
        position = Position(f"conversation {self.name}", 0)
        self.status, self.scores = "failed", []
        self.reject = Reject(reason, detail, Record(b"", position, f"conversation/{self.lease.number}"))


def assembled(
    lease: Lease, events: Sequence[Event], lost: Sequence[Event], secret: bytes, *, masks: bool
) -> Job:
    """`lost` stand for its rejected records."""
    job = Job(lease, events[0].names[0] if events else "")
    if not events:
        return job
    try:
        # One that fell idle is over, whatever its last snapshot said.
        job.conversation = replace(assemble(events), finished=True)
    except Unreadable as error:
        job.fail(error.reason, str(error))
        return job
    except Exception as error:
        log.exception("Assembling a conversation failed, so it is set aside; see /v1/rejects.")
        job.fail(Reason.SCORING_FAILED, f"assembling raised {type(error).__name__}")
        return job
    turns = job.conversation.turns
    job.mark, job.visit_mark = mark_of(events, turns), next(reversed(speech_marks(turns, secret)), None)
    gap = with_gap(job.conversation, [*events, *lost]).gap if lost else None
    repeated = 0 if lease.earlier_mark is None else told_before(turns, events, lease.earlier_mark, secret)
    job.conversation = replace(job.conversation, turns=turns[repeated:], gap=gap and max(gap - repeated, 0))
    if masks:
        job.conversation, job.hides_more = masked_again(job.conversation, events, secret)
    return job


def given_up(lease: Lease, name: str) -> Job:
    job = Job(lease, name)
    job.fail(
        Reason.SCORING_FAILED,
        f"the process died, or the database gave up, {lease.earlier_attempts} times while scoring it",
    )
    return job


def dialogues_of(jobs: Sequence[Job], encoder: Encoder, renew: Callable[[], None]) -> list[Dialogue]:
    """Text is masked first, even if it was stored unmasked, because the reference's was."""
    return embed(masked(job.conversation for job in jobs if job.conversation), encoder, lambda *_: renew())


def measured(reference: Reference, dialogue: Dialogue, settings: Settings) -> tuple[Score, float]:
    """Its score, and its likelihood as DialFork defines it."""
    score = reference.detector.score(dialogue, settings.conversation_false_alarm_rate)
    if not math.isfinite(score.surprise):
        raise FloatingPointError("the surprise is not a number")
    return score, reference.corpus.published.likelihood(dialogue)


def embedded_ahead(
    jobs: Sequence[Job], encoder: Encoder, renew: Callable[[], None]
) -> Iterator[tuple[list[Job], Future[list[Dialogue]]]]:
    """In parts. The next is embedded while this one is scored, which alone would keep only one core busy."""
    with ThreadPoolExecutor(1, thread_name_prefix="embed") as worker:
        started = ((part, worker.submit(dialogues_of, part, encoder, renew)) for part in in_parts(jobs))
        current = next(started, None)
        while current is not None:
            following = next(started, None)
            yield current
            current = following


def in_parts(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    part: list[Job] = []
    turns = 0
    for job in jobs:
        own = len(job.conversation.turns) if job.conversation else 0
        if part and turns + own > PART_TURNS:
            yield part
            part, turns = [], 0
        part.append(job)
        turns += own
    yield part
