"""Records that could not be read, with their reason and position."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

from sqlalchemy import Connection, CursorResult, Row, func, select

from offscript.store import deletions
from offscript.store.bulk import insert_rows
from offscript.store.database import in_chunks
from offscript.store.schema import rejects
from offscript.store.texts import NOT_KEPT, without_quotes
from offscript_consumers.events import digest
from offscript_consumers.formats.fields import storable
from offscript_consumers.masking import cut, mask
from offscript_consumers.records import Position, Record, Reject

EXCERPT_CHARACTERS = 2_000
ROWS_PER_READ = 1_000
_SHOWN = rejects.c["id", "reason", "detail", "source", "partition", "offset", "excerpt", "rejected_at"]
_NEWEST_FIRST = select(*_SHOWN).order_by(rejects.c.id.desc())


class Kept(NamedTuple):
    """A reject as it is stored. It is made outside the transaction, since masking takes time."""

    reject: Reject
    row: dict[str, Any]


def prepared(found: Sequence[Reject], secret: bytes, *, keep_text: bool, rank: int = 0) -> list[Kept]:
    """One record's. `rank` is its place in the partition or the request."""
    distinct = {(r.detail, r.subject.conversation_id, r.subject.text, r.subject.timestamp): r for r in found}
    kept, mark = [], found and record_mark(found[0].record, secret)
    for number, reject in enumerate(distinct.values()):
        record, (name, _, text, time, _) = reject.record, astuple(reject.subject)
        detail = mask(storable(reject.detail))
        row = {
            "key": digest([record.origin, reject.detail, *([number] if number else [])]),
            "origin": record.origin,
            "reason": reject.reason.value,
            "detail": detail if keep_text else without_quotes(detail),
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
        kept.append(Kept(reject, row))
    return kept


def record_mark(record: Record, secret: bytes) -> str:
    return hashlib.blake2b(record.value, key=secret, digest_size=16).hexdigest()


def turn_mark(name: str, text: str, time: float | None, secret: bytes) -> str:
    return digest([name, mask(text), time], secret)


def keep(connection: Connection, found: Sequence[Kept], now: float) -> list[Reject]:
    """Returns those that were not there before. Call it under the CONVERSATIONS lock."""
    new = {one.row["key"]: one for one in found}
    for keys in in_chunks(list(new)):
        for key in connection.scalars(select(rejects.c.key).where(rejects.c.key.in_(keys))):
            del new[key]
    rows: list[dict[str, Any]] = [
        row
        | {
            "rejected_at": now,
            "held_since": now if row["conversation_id"] and reject.subject.holds_back else None,
        }
        for reject, row in new.values()
    ]
    # A replay must not bring back a deleted conversation as an excerpt either.
    names = {name for row in rows if (name := row["conversation_id"])}
    gone = deletions.deleted_among(connection, names) if names else set()
    blank = {"excerpt": NOT_KEPT, "conversation_id": None}
    insert_rows(connection, rejects, [row | blank if row["conversation_id"] in gone else row for row in rows])
    return [one.reject for one in new.values()]


def latest(connection: Connection, *, limit: int, before: int | None = None) -> list[dict[str, Any]]:
    query = _NEWEST_FIRST if before is None else _NEWEST_FIRST.where(rejects.c.id < before)
    return [_shown(row) for row in connection.execute(query.limit(limit))]


def with_ids(connection: Connection, ids: Sequence[int]) -> list[dict[str, Any]]:
    """Newest first."""
    queries = (_NEWEST_FIRST.where(rejects.c.id.in_(part)) for part in in_chunks(sorted(ids, reverse=True)))
    return [_shown(row) for query in queries for row in connection.execute(query)]


def tallies(connection: Connection) -> Iterator[dict[str, Any]]:
    """For each reason and detail, how many there are, since when, and the id of the latest."""
    query = select(
        *rejects.c["reason", "detail"],
        func.count().label("count"),
        func.min(rejects.c.rejected_at).label("first_at"),
        func.max(rejects.c.id).label("latest"),
    ).group_by(*rejects.c["reason", "detail"])
    query = query.order_by("latest").execution_options(yield_per=ROWS_PER_READ)
    return (row._asdict() for row in connection.execute(query))


def details(connection: Connection, reason: str, before: int | None) -> CursorResult[Any]:
    """Each `id` and `detail`, newest first and read as needed. Close it."""
    query = select(*rejects.c["id", "detail"]).where(rejects.c.reason == reason)
    if before is not None:
        query = query.where(rejects.c.id < before)
    return connection.execute(query.order_by(rejects.c.id.desc()).execution_options(yield_per=ROWS_PER_READ))


def positions(connection: Connection) -> dict[str, Position]:
    """Where each rejected record is, by its origin."""
    rows = connection.execute(select(*rejects.c["origin", "source", "offset", "partition"]))
    return {row.origin: _position(row) for row in rows}


def with_origins(connection: Connection, origins: Sequence[str]) -> list[int]:
    parts = in_chunks(origins)
    return [
        n
        for part in parts
        for n in connection.scalars(select(rejects.c.id).where(rejects.c.origin.in_(part)))
    ]


def _shown(row: Row[Any]) -> dict[str, Any]:
    return {**row._asdict(), "position": str(_position(row))}


def _position(row: Row[Any]) -> Position:
    return Position(row.source, row.offset, row.partition)


def _excerpt(reject: Reject) -> str:
    """Masked before it is cut, so that the cut cannot leave half an address unrecognised."""
    if (opening := reject.subject.quote) is None:
        opening = reject.record.value[: 5 * EXCERPT_CHARACTERS].decode(errors="replace")
    return mask(storable(cut(opening, EXCERPT_CHARACTERS)))[:EXCERPT_CHARACTERS] or NOT_KEPT
