"""A conversation with rejected records is held back, since a lost turn looks like a skipped step.

Call what writes under the CONVERSATIONS lock.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from sqlalchemy import ColumnElement, Connection, case, delete, select, update

from offscript.store import event_log
from offscript.store.database import in_chunks
from offscript.store.inbox import Arrival
from offscript.store.rejects import record_mark, turn_mark
from offscript.store.schema import aliases, conversations, rejects
from offscript_consumers.assembly.gaps import stand_in
from offscript_consumers.assembly.visits import Patience
from offscript_consumers.events import Event
from offscript_consumers.records import Record

# A record, or None if some of it is rejected, with its events.
Read = tuple[Record | None, Sequence[Arrival]]


def lost_from(
    connection: Connection, found: Mapping[int, Sequence[Event]], patience: Mapping[int, Patience]
) -> tuple[dict[int, list[Event]], set[int]]:
    """Stand-ins for the rejected records of these conversations, and those that are held back.

    A reject counts if it came within a pause of the events, and so not for another visit.
    """
    query = select(
        aliases.c.conversation,
        *rejects.c["held_since", "conversation_id", "timestamp", "received_at", "rank"],
    )
    query = query.select_from(aliases.join(rejects, rejects.c.conversation_id == aliases.c.name))
    query = query.where(aliases.c.conversation.in_(list(found)), rejects.c.received_at.is_not(None))
    spans, lost, held = {}, defaultdict(list), set()
    for number, held_since, *place in connection.execute(query):
        own, event = found[number], stand_in(*place)
        if number not in spans and own and all(event.extent != "whole" for event in own):
            spans[number] = min(e.received_at for e in own), max(e.received_at for e in own)
        if number not in spans:
            continue
        (first, last), wait, time = spans[number], patience[number], event.received_at
        if wait.silence(time, first) + wait.silence(last, time) <= wait.pause_seconds:
            lost[number].append(event)
            held |= set() if held_since is None else {number}
    return lost, held


def mended(connection: Connection, records: Sequence[Read], secret: bytes) -> list[Arrival]:
    """The records' events. One that was rejected before takes its old place, and its reject goes."""
    arrivals = [arrival for _, own in records for arrival in own]
    if connection.scalar(select(rejects.c.id).limit(1)) is None:
        return arrivals
    names = {name for arrival in arrivals if (name := arrival.event.conversation_id)}
    record_marks = [[record_mark(record, secret)] if record and record.value else [] for record, _ in records]
    query = select(*rejects.c["id", "conversation_id", "record_mark", "turn_mark", "received_at", "rank"])
    waiting = {
        row.id: row
        for column, values in (
            (rejects.c.conversation_id, names),
            (rejects.c.record_mark, chain(*record_marks)),
        )
        for chunk in in_chunks(list(values))
        for row in connection.execute(query.where(column.in_(chunk)))
    }
    if not waiting:
        return arrivals
    by_mark = defaultdict(list)
    for number, row in sorted(waiting.items()):
        by_mark[row.record_mark].append(number)
        by_mark[row.turn_mark].append(number)
    others: list[Arrival] = []
    placed, settled = {}, []
    for marks, (_, own) in zip(record_marks, records, strict=True):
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
        for arrival in own if place[0] is not None else ():
            placed[arrival.key] = replace(
                arrival, event=replace(arrival.event, received_at=place[0], rank=place[1])
            )
    resent = {row.conversation_id for row in settled}
    repeats = _repeats(connection, others, resent | _held(connection, names))
    forget(connection, [row.id for row in settled])
    return [placed.get(arrival.key, arrival) for arrival in arrivals if arrival.key not in repeats]


def forget(connection: Connection, ids: Sequence[int]) -> int:
    """How many there were. The scorer then looks at their conversations again."""
    count = 0
    for chunk in in_chunks(ids):
        _reopen(connection, rejects.c.id.in_(chunk))
        count += connection.execute(delete(rejects).where(rejects.c.id.in_(chunk))).rowcount
    return count


def let_go(connection: Connection, before: float) -> None:
    """What nobody has mended by now is judged as it is. Its rejects stay, for the rules to allow for."""
    _reopen(connection, is_old := rejects.c.held_since < before)
    connection.execute(update(rejects).where(is_old).values(held_since=None))


def _reopen(connection: Connection, which: ColumnElement[bool]) -> None:
    names = select(rejects.c.conversation_id).where(which)
    numbers = select(aliases.c.conversation).where(aliases.c.name.in_(names))
    status = conversations.c.status
    waiting = update(conversations).where(conversations.c.id.in_(numbers), status.in_(("open", "held")))
    is_lost = (status == "held") & ~conversations.c.has_text
    changes = {
        "status": case((is_lost, "incomplete"), else_="open"),
        "revision": conversations.c.revision + 1,
    }
    connection.execute(waiting.values(changes))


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
