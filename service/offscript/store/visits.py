"""Give each visit under one id a conversation of its own. Call these under the CONVERSATIONS lock."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from sqlalchemy import Connection, func, insert, select, update

from offscript.store import deletions, event_log, outages
from offscript.store.database import in_chunks, now
from offscript.store.event_log import Entry
from offscript.store.schema import aliases, conversations, events, installation
from offscript_consumers.assembly.merging import assemble
from offscript_consumers.assembly.unnamed import speech_marks
from offscript_consumers.assembly.visits import Judged, Patience, visits
from offscript_consumers.errors import Unreadable


def among_late(connection: Connection, number: int, clock: str, at: float, patience: Patience) -> set[str]:
    """Of a judged conversation. Returns the keys of the late events that turn out to be a new visit."""
    entries = event_log.read(connection, [number])[number]
    late = [entry for entry in entries if entry.late]
    columns = conversations.c["clock", "last_event_at", "ended", "mark"]
    row = connection.execute(select(*columns).where(conversations.c.id == number)).one()
    last = select(func.max(events.c.timestamp)).where(events.c.conversation == number, ~events.c.late)
    patience = replace(patience, outages=outages.of(connection, clock, min(at, row.last_event_at)))
    came_whole = row.clock == "none"
    marks = _marks_under(connection, number) if came_whole else ()
    judged = Judged(connection.scalar(last), row.last_event_at, row.ended or came_whole, marks)
    _, *found = visits([entry.event for entry in late], patience, deletions.hash_secret(connection), judged)
    # If they are several, the scorer parts them, once it knows that no turn between them is still to come.
    if not (visit := [late[position] for own in found for position in own]):
        return set()
    new = _begin(connection, visit, row.mark, clock, at, patience)
    keys = {entry.key for entry in visit}
    event_log.refile(
        connection, [e._replace(conversation=new, late=False) if e.key in keys else e for e in entries]
    )
    return keys


def part(connection: Connection, number: int, patience: Patience) -> None:
    """Of a finished conversation that holds several visits. It keeps the first."""
    secret, entries = deletions.hash_secret(connection), event_log.read(connection, [number])[number]
    found = [[entries[n] for n in own] for own in visits([e.event for e in entries], patience, secret)]
    columns = conversations.c["clock", "last_event_at"]
    clock, at = connection.execute(select(*columns).where(conversations.c.id == number)).one()
    parted = list(found[0])
    for earlier, visit in pairwise(found):
        # All but the last are over.
        wait = patience if visit is found[-1] else Patience(0, 0)
        own_clock = "database" if clock == "none" else clock
        new = _begin(connection, visit, mark_of(earlier, secret), own_clock, at, wait)
        parted += [entry._replace(conversation=new) for entry in visit]
    event_log.refile(connection, parted)


def _begin(
    connection: Connection,
    visit: Sequence[Entry],
    mark: str | None,
    clock: str,
    at: float,
    patience: Patience,
) -> int:
    own = [entry.event for entry in visit]
    counted = update(installation).values(next_conversation=installation.c.next_conversation + 1)
    number: int = connection.execute(counted.returning(installation.c.next_conversation)).scalar_one() - 1
    names, ended = {e.conversation_id for e in own if e.conversation_id}, any(e.ends for e in own)
    is_whole = any(event.extent == "whole" for event in own)
    connection.execute(
        insert(conversations).values(
            id=number,
            status="open",
            revision=1,
            clock="none" if is_whole else clock,
            last_event_at=at,
            ended=ended,
            named=bool(names),
            due_at=at if is_whole else patience.outages.after(at, patience.wait(ended=ended)),
            created_at=now(connection),
            has_text=True,
            mark=mark,
        )
    )
    since = min(e.received_at if e.timestamp is None else e.timestamp for e in own)
    for name in names:
        taken = set(connection.scalars(select(aliases.c.since).where(aliases.c.name == name)))
        start = since
        while start in taken:
            start += 1e-3
        connection.execute(insert(aliases).values(name=name, since=start, conversation=number))
    _move_aliases(connection, {alias for event in own for alias in event.aliases}, number)
    return number


def _move_aliases(connection: Connection, names: Collection[str], number: int) -> None:
    """A trace's other spans are to follow those that moved."""
    for chunk in in_chunks(list(names)):
        connection.execute(update(aliases).where(aliases.c.name.in_(chunk)).values(conversation=number))


def _marks_under(connection: Connection, number: int) -> set[str]:
    names = select(aliases.c.name).where(aliases.c.conversation == number)
    query = select(conversations.c.mark).join(aliases).where(aliases.c.name.in_(names))
    return {mark for mark in connection.scalars(query) if mark}


def mark_of(visit: Sequence[Entry], secret: bytes) -> str | None:
    try:
        return next(reversed(speech_marks(assemble([entry.event for entry in visit]).turns, secret)), None)
    except Unreadable:
        return None
