"""What a database holds, for comparing a disturbed run with an undisturbed one."""

from collections import Counter
from contextlib import closing, suppress

from sqlalchemy import select

from offscript.store import schema
from offscript.store.database import Database
from offscript_consumers.errors import Unavailable
from tests.support.processes import eventually


def settled(url, count, seconds=120):
    """Each conversation's turns and score, and the rejects' reasons, once `count` are in windows."""

    def read(query):
        with database.read() as connection:
            return connection.execute(query).all()

    def are_windowed():
        with suppress(Unavailable):
            return len(read(select(schema.scores.c.id).where(schema.scores.c.window.is_not(None)))) >= count

    with closing(Database(url)) as database:
        eventually(are_windowed, f"{count} scores in windows", seconds)
        rows = read(select(schema.conversations.c.assembled, schema.scores).join(schema.scores))
        sizes = {row.id: row.verdict.conversations for row in read(select(schema.windows))}
        reasons = Counter(row.reason for row in read(select(schema.rejects)))
    assert Counter(row.window for row in rows) == sizes, "each score is in exactly one window"
    scores = {row.assembled["conversation_id"]: (row.assembled["turns"], row.score) for row in rows}
    assert len(scores) == len(rows) == count, "each conversation has exactly one score"
    return scores, reasons
