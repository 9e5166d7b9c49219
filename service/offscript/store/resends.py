"""Know a request that had rejects when it is sent again, so that its good records do not count twice.

A record without a time or an id is keyed by its origin alone, and each request gives it a new one.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection, delete, func, select

from offscript.store.bulk import insert_rows
from offscript.store.database import in_chunks
from offscript.store.rejects import record_mark
from offscript.store.schema import request_records as sent
from offscript_consumers.records import Record

# Fewer records are the same by chance: people say "Yes" twice.
FEWEST_RECORDS = 3


@dataclass(frozen=True, slots=True)
class Resend:
    # With the origins and the time that they had at first.
    records: Sequence[Record]
    request: str | None = None
    # The origins of its earlier rejects that this request replaces.
    replaced: Collection[str] = ()


def recognised(connection: Connection, records: Sequence[Record], secret: bytes) -> Resend:
    if len(records) < 2 or connection.scalar(select(sent.c.mark).limit(1)) is None:
        return Resend(records)
    marks, shared = _marks(records, secret), Counter[str]()
    for chunk in in_chunks(marks):
        query = select(sent.c.request, func.count()).where(sent.c.mark.in_(chunk)).group_by(sent.c.request)
        shared.update({row[0]: row[1] for row in connection.execute(query)})
    for request, count in shared.most_common(1):
        rows = {row.mark: row for row in connection.execute(select(sent).where(sent.c.request == request))}
        absent = rows.keys() - marks
        accepted = [mark for mark, row in rows.items() if not row.rejected]
        left_out = sum(mark in absent for mark in accepted)
        if count >= min(FEWEST_RECORDS, max(len(rows), len(records))) and 2 * left_out < max(
            len(accepted), 1
        ):
            time = next(iter(rows.values())).received_at
            again = [
                replace(record, origin=rows[mark].origin if mark in rows else record.origin, received_at=time)
                for record, mark in zip(records, marks, strict=True)
            ]
            # If every accepted line is here again, a missing rejected one was corrected or removed.
            is_whole = bool(accepted) and not left_out
            replaced = [
                r.origin for mark, r in rows.items() if r.rejected and (is_whole or mark not in absent)
            ]
            return Resend(again, request, replaced)
    return Resend(records)


def remember(connection: Connection, resend: Resend, rejected: Collection[str], secret: bytes) -> None:
    """`rejected` has origins."""
    request = resend.request or resend.records[0].origin
    rows = {
        mark: {"origin": r.origin, "rejected": r.origin in rejected, "received_at": r.received_at}
        for r, mark in zip(resend.records, _marks(resend.records, secret), strict=True)
    }
    for chunk in in_chunks(list(rows)):
        connection.execute(delete(sent).where(sent.c.request == request, sent.c.mark.in_(chunk)))
    insert_rows(connection, sent, [{"request": request, "mark": mark, **row} for mark, row in rows.items()])


def _marks(records: Sequence[Record], secret: bytes) -> list[str]:
    """Equal records are numbered."""
    seen, marks = Counter[str](), []
    for record in records:
        seen[mark := record_mark(record, secret)] += 1
        marks.append(f"{mark}/{seen[mark]}")
    return marks
