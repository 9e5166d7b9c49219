"""Sweep: apply retention, and drop text that is no longer to be kept."""

import time

from offscript.settings import Settings
from offscript.store import outages, positions, retention, rule_tallies, texts
from offscript.store.database import CONVERSATIONS, Database, now

PAUSE_SECONDS = 60
TOPICS_SECONDS = 5
DAY_SECONDS = 86_400


class Sweeper:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._next_at = self._topics_due_at = time.monotonic()
        # The scorer drops text as it goes, so one pass over what was stored before is enough.
        self._text_kept_after = None if settings.keep_text else 0
        self._watermark: float | None = None

    def step(self) -> bool:
        if not self._settings.kafka and time.monotonic() >= self._topics_due_at:
            self._leave_topics()
        if time.monotonic() >= self._next_at and not self.sweep():
            self._next_at = time.monotonic() + PAUSE_SECONDS
        # Even with work left, the pause between steps gives ingest its turn at the lock.
        return False

    def _leave_topics(self) -> None:
        """Once no copy reads them any more, since their watermark would keep conversations open for ever."""
        self._topics_due_at = time.monotonic() + TOPICS_SECONDS
        with self._database.read() as connection:
            before, self._watermark = self._watermark, positions.watermark(connection)
        if before is not None and before == self._watermark:
            with self._database.write(CONVERSATIONS) as connection:
                positions.subscribe(connection, ())

    def sweep(self) -> bool:
        """Whether more may be left."""
        settings, after = self._settings, self._text_kept_after
        with self._database.write(CONVERSATIONS) as connection:
            is_more = retention.expire(
                connection,
                before=now(connection) - settings.retention_days * DAY_SECONDS,
                deletions_before=now(connection) - settings.deletion_memory_days * DAY_SECONDS,
            )
            rule_tallies.expire(connection, now(connection) - max(settings.retention_days, 1) * DAY_SECONDS)
            outages.expire(connection, now(connection) - max(settings.retention_days, 1) * DAY_SECONDS)
            if after is not None:
                after = texts.drop_earlier(connection, after, retention.ROWS_PER_CALL)
        self._text_kept_after = after
        if is_more or after is not None:
            return True
        self._database.scrub()
        return False
