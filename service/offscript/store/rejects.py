"""Records that could not be read, with their reason and position."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, CursorResult, Row, delete, func, insert, select

from offscript.store import deletions
from offscript.store.database import in_chunks
from offscript.store.schema import rejects
from offscript.store.texts import NOT_KEPT
from offscript_consumers.events import digest
from offscript_consumers.formats.fields import storable
from offscript_consumers.masking import mask
from offscript_consumers.records import Position, Record, Reject

EXCERPT_CHARACTERS = 2_000
ROWS_PER_READ = 1_000
_NEWEST_FIRST = select(*(c for c in rejects.c if c.name not in ("key", "origin"))).order_by(
    rejects.c.id.desc()
)
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')


def keep(connection: Connection, found: Sequence[Reject], now: float, *, keep_text: bool) -> list[Reject]:
    """Returns those that were not there before. Call it under the CONVERSATIONS lock."""
    new = {digest([reject.record.origin, reject.detail]): reject for reject in found}
    for keys in in_chunks(list(new)):
        for key in connection.scalars(select(rejects.c.key).where(rejects.c.key.in_(keys))):
            del new[key]
    rows = [{"key": key, "rejected_at": now, **_row(reject)} for key, reject in new.items()]
    # A replay must not bring back a deleted conversation as an excerpt either.
    quoted = [set(_QUOTED.findall(row["excerpt"])) for row in rows]
    gone = deletions.deleted_among(connection, set().union(*quoted)) if rows else set()
    for row, names in zip(rows, quoted, strict=True):
        if not keep_text or names & gone:
            row["excerpt"] = NOT_KEPT
    if rows:
        connection.execute(insert(rejects), rows)
    return list(new.values())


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


def forget(connection: Connection, records: Sequence[Record]) -> None:
    connection.execute(delete(rejects).where(rejects.c.origin.in_([record.origin for record in records])))


def _shown(row: Row[Any]) -> dict[str, Any]:
    return {**row._asdict(), "position": str(_position(row))}


def _position(row: Row[Any]) -> Position:
    return Position(row.source, row.offset, row.partition)


def _row(reject: Reject) -> dict[str, Any]:
    position = reject.record.position
    # Masked before it is cut, so that the cut cannot leave half an address unrecognised.
    opening = reject.record.value[: 5 * EXCERPT_CHARACTERS].decode(errors="replace")
    return {
        "origin": reject.record.origin,
        "reason": reject.reason.value,
        "detail": mask(storable(reject.detail)),
        "source": storable(position.source),
        "partition": position.partition,
        "offset": position.offset,
        "excerpt": mask(storable(opening))[:EXCERPT_CHARACTERS],
    }
