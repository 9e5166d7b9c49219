"""Sweep: apply retention, and drop text that is no longer to be kept."""

import time

from offscript.settings import Settings
from offscript.store import retention, rule_tallies, texts
from offscript.store.database import CONVERSATIONS, Database, now

PAUSE_SECONDS = 60
DAY_SECONDS = 86_400


class Sweeper:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._next_at = time.monotonic()
        # The scorer drops text as it goes, so one pass over what was stored before is enough.
        self._text_kept_after = None if settings.keep_text else 0

    def step(self) -> bool:
        if time.monotonic() >= self._next_at and not self.sweep():
            self._next_at = time.monotonic() + PAUSE_SECONDS
        # Even with work left, the pause between steps gives ingest its turn at the lock.
        return False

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
            if after is not None:
                after = texts.drop_earlier(connection, after, retention.ROWS_PER_CALL)
        self._text_kept_after = after
        if is_more or after is not None:
            return True
        self._database.scrub()
        return False
