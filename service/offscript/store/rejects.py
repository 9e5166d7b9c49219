"""What could not be read, the conversations that it holds back, and how it is known when it is sent again.

Write under the CONVERSATIONS lock.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from msgspec import structs
from sqlalchemy import Connection, case, delete, func, insert, select, update

from offscript.store.conversations import Arrival, entries_of
from offscript.store.deletions import NOT_KEPT, deleted_among, without_quotes
from offscript.store.queries import Where, among, in_chunks, insert_rows, newest, now, stored_among
from offscript.store.schema import aliases, conversations, rejects, request_records, unknown_parts
from offscript_consumers.assembly.visits import Lost
from offscript_consumers.events import Event, Position, Record, Reject, digest
from offscript_consumers.formats.found import bounded_type
from offscript_consumers.formats.values import storable
from offscript_consumers.masking import cut, mask

EXCERPT_CHARACTERS = 2_000
ROWS_PER_READ = 1_000
# Two requests can share fewer records by chance: people say "Yes" twice.
FEWEST_RESENT_RECORDS = 3

# A reject with its row. The row is made outside the transaction, since masking takes time.
Prepared = tuple[Reject, dict[str, Any]]
# A record, or None if some of it is rejected, with its events.
Read = tuple[Record | None, Sequence[Arrival]]


class Request(NamedTuple):
    # If it was sent before, its records have the origins and the time that they had then.
    records: Sequence[Record]
    earlier_id: str | None = None
    # The origins of the earlier rejects that this request replaces.
    replaced: Collection[str] = ()


def prepared(found: Sequence[Reject], secret: bytes, *, keep_text: bool, rank: int = 0) -> list[Prepared]:
    """The rejects of one record. `rank` is its place in the partition or the request."""
    distinct = {(r.detail, r.subject.conversation_id, r.subject.text, r.subject.timestamp): r for r in found}
    rows, mark = [], found and _record_mark(found[0].record, secret)
    for number, ((detail, name, text, time), reject) in enumerate(distinct.items()):
        record, shown = reject.record, mask(storable(detail))
        row = {
            "key": digest([record.origin, detail, *([number] if number else [])]),
            "origin": record.origin,
            "reason": reject.reason.value,
            "detail": shown if keep_text else without_quotes(shown),
            "source": storable(record.position.source),
            "partition": record.position.partition,
            "offset": record.position.offset,
            "excerpt": _excerpt(reject) if keep_text else NOT_KEPT,
            "conversation_id": name,
            "record_mark": mark,
            "turn_mark": name and text and turn_mark(name, text, time, secret),
            "received_at": record.received_at,
            "rank": rank,
            "timestamp": time,
        }
        rows.append((reject, row))
    return rows


def _excerpt(reject: Reject) -> str:
    """Masked before it is cut, so that the cut cannot leave half an address unrecognised."""
    if (opening := reject.subject.quote) is None:
        opening = reject.record.value[: 5 * EXCERPT_CHARACTERS].decode(errors="replace")
    return mask(storable(cut(opening, EXCERPT_CHARACTERS)))[:EXCERPT_CHARACTERS] or NOT_KEPT


def _record_mark(record: Record, secret: bytes) -> str:
    return hashlib.blake2b(record.value, key=secret, digest_size=16).hexdigest()


def turn_mark(name: str, text: str, time: float | None, secret: bytes) -> str:
    return digest([name, mask(text), time], secret)


def keep(connection: Connection, found: Sequence[Prepared]) -> list[Reject]:
    """Returns the rejects that were not stored before."""
    if not found:
        return []
    stored, time = stored_among(connection, rejects.c.key, [row["key"] for _, row in found]), now(connection)
    new = {row["key"]: (reject, row) for reject, row in found if row["key"] not in stored}
    gone = deleted_among(connection, {name for _, row in found if (name := row["conversation_id"])})
    rows = []
    for reject, row in new.values():
        holds_back = row["conversation_id"] and reject.subject.holds_back
        rows.append(row | {"rejected_at": time, "held_since": time if holds_back else None})
        if row["conversation_id"] in gone:
            # A replay must not bring back a deleted conversation as an excerpt.
            rows[-1] |= {"excerpt": NOT_KEPT, "conversation_id": None}
    insert_rows(connection, rejects, rows)
    return [reject for reject, _ in new.values()]


def latest(
    connection: Connection, *, limit: int, before: int | None = None, ids: Sequence[int] | None = None
) -> list[dict[str, Any]]:
    shown = rejects.c["id", "reason", "detail", "source", "partition", "offset", "excerpt", "rejected_at"]
    query = newest(select(*shown), rejects.c.id, limit, before)
    rows = connection.execute(query) if ids is None else among(connection, query, rejects.c.id, ids)
    return [{**r._asdict(), "position": str(Position(r.source, r.offset, r.partition))} for r in rows]


def details(connection: Connection, reason: str, before: int | None) -> Generator[Any, None, None]:
    """Each id and detail, newest first and read as needed. Close the iterator."""
    query = newest(select(*rejects.c["id", "detail"]).filter_by(reason=reason), rejects.c.id, None, before)
    with connection.execute(query.execution_options(yield_per=ROWS_PER_READ)) as rows:
        yield from rows


def tallies(connection: Connection) -> Iterator[dict[str, Any]]:
    """For each reason and detail, how many there are, since when, and the id of the latest."""
    kind, first = rejects.c["reason", "detail"], func.min(rejects.c.rejected_at).label("first_at")
    query = select(*kind, func.count().label("count"), first, func.max(rejects.c.id).label("latest"))
    query = query.group_by(*kind).order_by("latest").execution_options(yield_per=ROWS_PER_READ)
    return (row._asdict() for row in connection.execute(query))


def positions(connection: Connection) -> dict[str, Position]:
    """Where each rejected record is, by its origin."""
    rows = connection.execute(select(*rejects.c["origin", "source", "offset", "partition"]))
    return {origin: Position(*position) for origin, *position in rows}


def lost_from(connection: Connection, numbers: Iterable[int]) -> dict[int, list[Lost]]:
    """The rejected records under each conversation's names."""
    columns = *rejects.c["timestamp", "received_at", "rank"], rejects.c.held_since.is_not(None)
    is_named = (rejects.c.conversation_id == aliases.c.name) & rejects.c.received_at.is_not(None)
    query, lost = select(aliases.c.conversation, *columns).join(rejects, is_named), defaultdict(list)
    for number, *record in among(connection, query, aliases.c.conversation, numbers):
        lost[number].append(Lost(*record))
    return lost


def forget(connection: Connection, column: str, values: Sequence[object]) -> int:
    """Delete rejects by `id` or `origin`, and count them. The scorer looks at their conversations again."""
    count = 0
    for which in map(rejects.c[column].in_, in_chunks(values)):
        _reopen(connection, which)
        count += connection.execute(delete(rejects).where(which)).rowcount
    return count


def end_holds(connection: Connection, before: float) -> None:
    """Their conversations are judged as they are. The rejects stay, for the rules to allow for."""
    _reopen(connection, is_old := rejects.c.held_since < before)
    connection.execute(update(rejects).where(is_old).values(held_since=None))


def _reopen(connection: Connection, which: Where) -> None:
    names = select(rejects.c.conversation_id).where(which)
    numbers = select(aliases.c.conversation).where(aliases.c.name.in_(names))
    status = conversations.c.status
    waiting = update(conversations).where(conversations.c.id.in_(numbers), status.in_(("open", "held")))
    next_status = case(((status == "held") & ~conversations.c.has_text, "incomplete"), else_="open")
    connection.execute(waiting.values(status=next_status, revision=conversations.c.revision + 1))


def resolve_resent(connection: Connection, records: Sequence[Read], secret: bytes) -> list[Arrival]:
    """The records' events. An event that was rejected before takes its old place, and its reject goes."""
    arrivals = [arrival for _, own in records for arrival in own]
    if connection.scalar(select(rejects.c.id).limit(1)) is None:
        return arrivals
    names = {name for arrival in arrivals if (name := arrival.event.conversation_id)}
    record_marks = [_record_mark(record, secret) if record and record.value else "" for record, _ in records]
    query = select(*rejects.c["id", "conversation_id", "record_mark", "turn_mark", "received_at", "rank"])
    waiting = {row.id: row for row in among(connection, query, rejects.c.conversation_id, names)}
    waiting |= {row.id: row for row in among(connection, query, rejects.c.record_mark, record_marks)}
    if not waiting:
        return arrivals
    by_mark = defaultdict(list)
    for number, row in sorted(waiting.items()):
        by_mark[row.record_mark].append(number)
        by_mark[row.turn_mark].append(number)
    others, placed, resolved = list[Arrival](), dict[str, Arrival](), []
    for record_mark, (_, own) in zip(record_marks, records, strict=True):
        marks = [record_mark, *(mark for arrival in own for mark in _turn_marks(arrival.event, secret))]
        numbers = [number for mark in marks for number in by_mark[mark] if number in waiting]
        places = {number: (waiting[number].received_at, waiting[number].rank) for number in numbers}
        if not places:
            others += own
            continue
        # One record may have had several rejects. An equal record, such as another "Yes", has another place.
        time, rank = next(iter(places.values()))
        resolved += [waiting.pop(number) for number, place in places.items() if place == (time, rank)]
        if time is not None:
            placed |= {
                a.key: a._replace(event=structs.replace(a.event, received_at=time, rank=rank)) for a in own
            }
    repeats = _repeats(connection, others, {row.conversation_id for row in resolved})
    forget(connection, "id", [row.id for row in resolved])
    return [placed.get(arrival.key, arrival) for arrival in arrivals if arrival.key not in repeats]


def _turn_marks(event: Event, secret: bytes) -> Iterator[str]:
    """Also without the timestamp, which may be what was unreadable."""
    for turn in event.turns if event.extent == "new" else ():
        yield from (turn_mark(event.names[0], turn.text, time, secret) for time in (event.timestamp, None))


def _repeats(connection: Connection, arrivals: Sequence[Arrival], resolved: Collection[str]) -> set[str]:
    """In a held conversation that is sent again, turns without a time or an id are known by their text."""
    unkeyed = [arrival for arrival in arrivals if arrival.event.is_keyed_by_place]
    query = select(aliases.c.name, *conversations.c["id", "status"]).join(conversations)
    rows = among(connection, query, aliases.c.name, {arrival.event.conversation_id for arrival in unkeyed})
    names = {*resolved, *(row.name for row in rows if row.status == "held")}
    numbers = {row.id for row in rows if row.name in names and row.status in ("open", "held")}
    entries = chain.from_iterable(entries_of(connection, numbers).values())
    stored, repeats = Counter(_content(entry.event) for entry in entries), set()
    for arrival in unkeyed:
        if arrival.event.conversation_id and stored[content := _content(arrival.event)] > 0:
            stored[content] -= 1
            repeats.add(arrival.key)
    return repeats


def _content(event: Event) -> tuple[object, ...]:
    return event.conversation_id, event.timestamp, event.ends, tuple((t.role, t.text) for t in event.turns)


def recognise_request(connection: Connection, records: Sequence[Record], secret: bytes) -> Request:
    """Find the request with rejects that these records repeat, so that its good records count only once.

    A record without a time or an id is keyed by its origin alone, and each request gives it a new origin.
    """
    sent = request_records.c
    if len(records) < 2 or connection.scalar(select(sent.mark).limit(1)) is None:
        return Request(records)
    marks, shared = _numbered_marks(records, secret), Counter[str]()
    counting = select(sent.request, func.count()).group_by(sent.request)
    for request, count in among(connection, counting, sent.mark, marks):
        shared[request] += count
    if not shared:
        return Request(records)
    ((request, count),) = shared.most_common(1)
    earlier = connection.execute(select(request_records).where(sent.request == request))
    rows = {row.mark: row for row in earlier}
    accepted = {mark for mark, row in rows.items() if not row.rejected}
    left_out, enough = accepted - marks.keys(), min(FEWEST_RESENT_RECORDS, max(len(rows), len(records)))
    if count < enough or 2 * len(left_out) >= max(len(accepted), 1):
        return Request(records)
    time = next(iter(rows.values())).received_at
    again = [replace(r, origin=rows.get(mark, r).origin, received_at=time) for mark, r in marks.items()]
    # If every accepted line is here again, a missing rejected line was corrected or removed.
    is_whole = bool(accepted) and not left_out
    replaced = [row.origin for mark, row in rows.items() if row.rejected and (is_whole or mark in marks)]
    return Request(again, request, replaced)


def remember_request(connection: Connection, request: Request, rejected: set[str], secret: bytes) -> None:
    """`rejected` has the origins of the records that are still unreadable. Other earlier rejects go."""
    name, marks = request.earlier_id or request.records[0].origin, _numbered_marks(request.records, secret)
    rows = []
    for mark, record in marks.items():
        row = {"request": name, "mark": mark, "origin": record.origin, "received_at": record.received_at}
        rows.append(row | {"rejected": record.origin in rejected})
    earlier = delete(request_records).where(request_records.c.request == name)
    among(connection, earlier, request_records.c.mark, marks)
    insert_rows(connection, request_records, rows)
    forget(connection, "origin", [origin for origin in request.replaced if origin not in rejected])


def _numbered_marks(records: Sequence[Record], secret: bytes) -> dict[str, Record]:
    """Each record by its hash and a count, which tells equal records apart."""
    seen, marks = Counter[str](), {}
    for record in records:
        seen[mark := _record_mark(record, secret)] += 1
        marks[f"{mark}/{seen[mark]}"] = record
    return marks


def add_unknown_parts(connection: Connection, found: Iterable[tuple[Position, Counter[str]]]) -> Counter[str]:
    """Add to the counts of the parts of messages that were not understood. Returns what it added, by type."""
    added, seen = Counter[str](), {}
    if not (parts := [(position, *item) for position, counts in found for item in counts.items()]):
        return added
    stored, time = set(connection.scalars(select(unknown_parts.c.type))), now(connection)
    for position, kind, count in parts:
        added[name := bounded_type(kind, stored | added.keys())] += count
        seen[name] = storable(str(position))
    for name, count in added.items():
        last = {"last_at": time, "position": seen[name]}
        if name not in stored:
            connection.execute(insert(unknown_parts).values(type=name, parts=count, first_at=time, **last))
        else:
            own = update(unknown_parts).where(unknown_parts.c.type == name)
            connection.execute(own.values(parts=unknown_parts.c.parts + count, **last))
    return added


def unknown_part_tallies(connection: Connection) -> list[dict[str, Any]]:
    query = select(unknown_parts).order_by(unknown_parts.c.parts.desc(), unknown_parts.c.type)
    return [row._asdict() for row in connection.execute(query)]
