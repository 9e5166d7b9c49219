"""A conversation with rejected records is held back, since a lost turn looks like a skipped step.

Call what writes under the CONVERSATIONS lock.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Connection, delete, select, update

from offscript.store import event_log
from offscript.store.database import in_chunks
from offscript.store.inbox import Arrival
from offscript.store.rejects import record_mark, turn_mark
from offscript.store.schema import aliases, conversations, rejects
from offscript_consumers.events import Event
from offscript_consumers.records import Record

# A record, or None if some of it is rejected, with its events.
Read = tuple[Record | None, Sequence[Arrival]]


def held_among(connection: Connection, found: Mapping[int, Sequence[Event]], margin: float) -> set[int]:
    """A reject counts if it came within `margin` seconds of the events, and so not for another visit."""
    query = select(aliases.c.conversation, rejects.c.received_at).select_from(
        aliases.join(rejects, rejects.c.conversation_id == aliases.c.name)
    )
    query = query.where(aliases.c.conversation.in_(list(found)), rejects.c.received_at.is_not(None))
    spans, held = {}, set()
    for number, time in connection.execute(query):
        own = found[number]
        if number not in spans and own and all(event.extent != "whole" for event in own):
            spans[number] = min(e.received_at for e in own) - margin, max(e.received_at for e in own) + margin
        if number in spans and spans[number][0] <= time <= spans[number][1]:
            held.add(number)
    return held


def mended(connection: Connection, records: Sequence[Read], secret: bytes) -> list[Arrival]:
    """The records' events. One that was rejected before takes its old place, and its reject goes."""
    arrivals = [arrival for _, own in records for arrival in own]
    if connection.scalar(select(rejects.c.id).where(rejects.c.conversation_id.is_not(None)).limit(1)) is None:
        return arrivals
    names = {name for arrival in arrivals if (name := arrival.event.conversation_id)}
    skipped = {record_mark(record, secret) for record, own in records if record and not own}
    query = select(*rejects.c["id", "conversation_id", "record_mark", "turn_mark", "received_at", "rank"])
    waiting = {
        row.id: row
        for column, values in ((rejects.c.conversation_id, names), (rejects.c.record_mark, skipped))
        for chunk in in_chunks(list(values))
        for row in connection.execute(query.where(column.in_(chunk), rejects.c.received_at.is_not(None)))
    }
    if not waiting:
        return arrivals
    by_mark = defaultdict(list)
    for number, row in sorted(waiting.items()):
        by_mark[row.record_mark].append(number)
        by_mark[row.turn_mark].append(number)
    others: list[Arrival] = []
    placed, settled = {}, []
    for record, own in records:
        marks = [record_mark(record, secret)] if record else []
        marks += [mark for arrival in own for mark in _turn_marks(arrival.event, secret)]
        matches = [waiting[n] for mark in marks for n in by_mark.get(mark, ()) if n in waiting]
        if not matches:
            others += own
            continue
        # One record may have had several rejects, and an equal record, such as "Yes", has its own.
        place = matches[0].received_at, matches[0].rank
        settled += [
            waiting.pop(r.id) for r in {m.id: m for m in matches}.values() if place == (r.received_at, r.rank)
        ]
        for arrival in own:
            placed[arrival.key] = replace(
                arrival, event=replace(arrival.event, received_at=place[0], rank=place[1])
            )
    resent = {row.conversation_id for row in settled}
    repeats = _repeats(connection, others, resent | _held(connection, names))
    forget(connection, [row.id for row in settled])
    return [placed.get(arrival.key, arrival) for arrival in arrivals if arrival.key not in repeats]


def forget(connection: Connection, ids: Sequence[int]) -> None:
    """The scorer then looks at their conversations again."""
    for chunk in in_chunks(ids):
        names = select(rejects.c.conversation_id).where(rejects.c.id.in_(chunk))
        numbers = select(aliases.c.conversation).where(aliases.c.name.in_(names))
        waiting = conversations.c.id.in_(numbers) & conversations.c.status.in_(("open", "held"))
        connection.execute(
            update(conversations).where(waiting).values(status="open", revision=conversations.c.revision + 1)
        )
        connection.execute(delete(rejects).where(rejects.c.id.in_(chunk)))


def _turn_marks(event: Event, secret: bytes) -> list[str]:
    """The time may be what was unreadable."""
    turns = event.turns if event.extent == "new" else ()
    return [
        turn_mark(event.names[0], t.text, time, secret) for t in turns for time in (event.timestamp, None)
    ]


def _held(connection: Connection, names: Collection[str]) -> set[str]:
    query = select(aliases.c.name).join(conversations).where(conversations.c.status == "held")
    return {
        name
        for part in in_chunks(list(names))
        for name in connection.scalars(query.where(aliases.c.name.in_(part)))
    }


def _repeats(connection: Connection, arrivals: Sequence[Arrival], names: Collection[str]) -> set[str]:
    """When a whole log is sent again, its turns without a time or an id are known only by their text."""
    unkeyed = [a for a in arrivals if a.event.conversation_id in names and _has_no_key(a.event)]
    if not unkeyed:
        return set()
    query = (
        select(aliases.c.conversation).join(conversations).where(conversations.c.status.in_(("open", "held")))
    )
    parts = in_chunks(list({arrival.event.conversation_id for arrival in unkeyed}))
    numbers = {
        number for part in parts for number in connection.scalars(query.where(aliases.c.name.in_(part)))
    }
    entries = (entry for own in event_log.read(connection, numbers).values() for entry in own)
    stored, repeats = Counter(_content(entry.event) for entry in entries), set()
    for arrival in unkeyed:
        if stored[content := _content(arrival.event)] > 0:
            stored[content] -= 1
            repeats.add(arrival.key)
    return repeats


def _has_no_key(event: Event) -> bool:
    return event.event_id is None and (event.timestamp is None or event.coarse_time)


def _content(event: Event) -> tuple[object, ...]:
    return event.conversation_id, event.timestamp, event.ends, tuple((t.role, t.text) for t in event.turns)
