"""What a database holds, for comparing a disturbed run with an undisturbed one."""

from collections import Counter
from contextlib import closing

from sqlalchemy import select

from offscript.store import schema
from offscript.store.database import Database
from offscript_consumers.errors import Unavailable
from tests.support.processes import eventually


class Ledger:
    def __init__(self, url):
        self._url = url

    def _rows(self, query):
        with closing(Database(self._url)) as database, database.read() as connection:
            return connection.execute(query).all()

    def windowed(self):
        try:
            return len(self._rows(select(schema.scores.c.id).where(schema.scores.c.window.is_not(None))))
        except Unavailable:
            return 0

    def settled(self, count, seconds=120):
        """Each conversation's turns and score, and the rejects' reasons, once `count` are in windows."""
        eventually(lambda: self.windowed() >= count, f"{count} scores in windows", seconds)
        rows = self._rows(
            select(schema.conversations.c.assembled, schema.scores).select_from(
                schema.conversations.join(schema.scores)
            )
        )
        sizes = {row.id: row.verdict.conversations for row in self._rows(select(schema.windows))}
        assert Counter(row.window for row in rows) == sizes, "each score is in exactly one window"
        scores = {row.assembled["conversation_id"]: (row.assembled["turns"], row.score) for row in rows}
        assert len(scores) == len(rows) == count, "each conversation has exactly one score"
        return scores, Counter(row.reason for row in self._rows(select(schema.rejects)))
