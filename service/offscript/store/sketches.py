"""One sketch for each scored conversation. They have their own table, so that a search reads little."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from offscript.store.bulk import insert_rows
from offscript.store.schema import conversations, scores, sketches

ROWS_PER_READ = 20_000


def add(connection: Connection, found: Mapping[int, tuple[int, bytes]]) -> None:
    """Each conversation's reference and packed sketch."""
    rows = [{"conversation": c, "reference": r, "signature": s} for c, (r, s) in found.items()]
    insert_rows(connection, sketches, rows)


def of(connection: Connection, conversation: int) -> tuple[int, bytes] | None:
    query = select(*sketches.c["reference", "signature"]).where(sketches.c.conversation == conversation)
    row = connection.execute(query).first()
    return None if row is None else (row.reference, row.signature)


def latest(connection: Connection, references: Sequence[int]) -> Iterator[tuple[list[int], bytes]]:
    """Conversations and their sketches joined end to end, in parts, from the newest back."""
    query = select(*sketches.c["conversation", "signature"]).where(sketches.c.reference.in_(references))
    query = query.order_by(sketches.c.conversation.desc()).limit(ROWS_PER_READ)
    rows = connection.execute(query).all()
    while rows:
        yield [row[0] for row in rows], b"".join([row[1] for row in rows])
        rows = connection.execute(query.where(sketches.c.conversation < rows[-1][0])).all()


def neighbours(connection: Connection, numbers: Sequence[int]) -> list[Row[Any]]:
    columns = conversations.c["id", "assembled", "has_text", "agent_version"]
    query = select(*columns, *scores.c["finished_at", "score"]).select_from(conversations.join(scores))
    return list(connection.execute(query.where(conversations.c.id.in_(numbers), ~scores.c.shadow)))
