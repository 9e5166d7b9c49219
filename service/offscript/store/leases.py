"""Conversations that are due, shared out among scorers and watchers. Write under the CONVERSATIONS lock."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import Connection, Update, func, select, true, update

from offscript.store import positions
from offscript.store.conversations import entries_of
from offscript.store.queries import Where, among, by_size, count_rows, now
from offscript.store.schema import aliases, conversations, outbox
from offscript_consumers.events import Event

Closed = Literal["scored", "unmatched", "held", "empty", "continued", "failed"]

# A conversation can kill the process that scores it, by exhausting its memory. After SUSPECT_ATTEMPTS
# each member of the batch is leased alone, and after LAST_ATTEMPT the culprit is set aside.
SUSPECT_ATTEMPTS, LAST_ATTEMPT = 2, 5
# Bounds what a scorer holds at once.
BATCH_CHARACTERS = 8_000_000


class Lease(NamedTuple):
    number: int
    revision: int
    finished_at: float
    earlier_attempts: int
    # Hash of what was said in the earlier visits under its id.
    earlier_mark: str | None
    characters: int
    clock: str
    last_event_at: float
    told: list[str] | None

    @property
    def is_given_up(self) -> bool:
        return self.earlier_attempts >= LAST_ATTEMPT


def readings(connection: Connection, *, watching: bool = False) -> dict[str, float]:
    """The time on each clock. A conversation that came whole is due at once, for the scorer."""
    time, watermark = now(connection), positions.watermark(connection)
    # Any later time lies in an outage that is not recorded yet.
    time = min(time, (positions.served_at(connection) or time) + positions.GAP_SECONDS)
    whole = time if watching else math.inf
    return {"none": whole, "database": time, "watermark": time if watermark is None else watermark}


def _due(connection: Connection, *, watching: bool = False) -> list[Where]:
    """One condition for each clock, since each is then one range of the index."""
    is_open, due_at = conversations.c.status == "open", conversations.c["watch_at" if watching else "due_at"]
    # A conversation that has killed a watcher is left to the scorer, which can set it aside.
    is_open &= conversations.c.attempts < SUSPECT_ATTEMPTS if watching else true()
    times = readings(connection, watching=watching).items()
    return [is_open & (conversations.c.clock == clock) & (due_at <= reading) for clock, reading in times]


def backlog(connection: Connection) -> int:
    """How many conversations are finished and not yet scored."""
    return sum(count_rows(connection, due) for due in _due(connection))


def available(
    connection: Connection, limit: int, *, locked: bool = False, watching: bool = False
) -> list[Lease]:
    """The conversations that are due and that nobody holds, oldest first."""
    free = conversations.c.leased_until.is_(None) | (conversations.c.leased_until < now(connection))
    columns = conversations.c["id", "revision", "due_at", "attempts", "mark", "characters", "clock"]
    query = select(*columns, *conversations.c["last_event_at", "told"]).limit(limit)
    query = query.order_by(conversations.c.watch_at if watching else conversations.c.due_at)
    query = query.with_for_update(key_share=True, skip_locked=True) if locked else query
    due = _due(connection, watching=watching)
    found = [Lease(*row) for where in due for row in connection.execute(query.where(where, free))]
    return sorted(found, key=lambda lease: (lease.finished_at, lease.number))[:limit]


def take(
    connection: Connection, token: str, *, limit: int, seconds: float, watching: bool = False
) -> list[Lease]:
    leases = available(connection, limit, locked=True, watching=watching)
    if suspects := [lease for lease in leases if lease.earlier_attempts >= SUSPECT_ATTEMPTS]:
        leases = [min(suspects, key=lambda lease: lease.earlier_attempts)]
    leases = next(by_size(leases, lambda lease: lease.characters, BATCH_CHARACTERS))
    taken = _update(leases).values(attempts=conversations.c.attempts + 1)
    connection.execute(taken.values(lease=token, leased_until=now(connection) + seconds))
    return leases


def renew(connection: Connection, token: str, leases: Sequence[Lease], *, seconds: float) -> None:
    held = _update(leases).where(conversations.c.lease == token)
    connection.execute(held.values(leased_until=now(connection) + seconds))


def excuse(connection: Connection, leases: Sequence[Lease]) -> None:
    """Take back the attempt of leases that an outage cut short, which is no fault of the conversations."""
    counted = _update(leases).where(conversations.c.attempts > 0)
    connection.execute(counted.values(attempts=conversations.c.attempts - 1))


def name_of(connection: Connection, lease: Lease) -> str:
    names = select(func.min(aliases.c.name)).where(aliases.c.conversation == lease.number)
    return connection.scalar(names) or ""


def events_of(connection: Connection, numbers: Iterable[int]) -> dict[int, list[Event]]:
    """Each conversation's events in order of arrival, without the late ones."""
    found = entries_of(connection, numbers).items()
    return defaultdict(list, {number: [e.event for e in own if not e.late] for number, own in found})


def release(connection: Connection, token: str, leases: Sequence[Lease]) -> dict[int, bool]:
    """End the leases. Returns the conversations that were still held, each with whether it is unchanged."""
    # In the order in which ingest locks them.
    ordered = select(conversations.c.id).order_by(conversations.c.id).with_for_update(key_share=True)
    among(connection, ordered, conversations.c.id, [lease.number for lease in leases])
    held = _update(leases).where(conversations.c.lease == token).returning(*conversations.c["id", "revision"])
    ended = connection.execute(held.values(lease=None, leased_until=None, attempts=0))
    before = {lease.number: lease.revision for lease in leases}
    return {number: revision == before[number] for number, revision in ended}


def release_all(connection: Connection) -> None:
    leased = (conversations.c.status == "open") & conversations.c.lease.is_not(None)
    connection.execute(update(conversations).where(leased).values(lease=None, leased_until=None))
    connection.execute(update(outbox).where(outbox.c.next_at > 0).values(next_at=0))


def reopen_unmatched(connection: Connection, workflow: str) -> None:
    may_match = (conversations.c.workflow == workflow) | conversations.c.workflow.is_(None)
    unmatched = update(conversations).where(conversations.c.status == "unmatched", conversations.c.has_text)
    connection.execute(unmatched.where(may_match).values(status="open"))


def _update(leases: Sequence[Lease]) -> Update:
    return update(conversations).where(conversations.c.id.in_([lease.number for lease in leases]))
