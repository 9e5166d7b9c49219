"""Sweep: apply retention, end old holds, and drop text that is no longer to be kept."""

import logging
import math
import time

from sqlalchemy import Connection

from offscript.settings import Settings
from offscript.store import deletions, positions, rejects, retention
from offscript.store.database import CONVERSATIONS, Database, now

log = logging.getLogger(__name__)

PAUSE_SECONDS = 60
# The scorer drops most text as it goes, and looking for the rest reads every conversation.
TEXT_PAUSE_SECONDS = 3600
# A day by default. The copies that read Kafka may only be away, and waiting for them cuts no conversation.
IDLE_PERIODS_WITHOUT_KAFKA = 96
DAY_SECONDS = 86_400


class Sweeper:
    _next_at = _next_pass_at = -math.inf
    # The last conversation that the pass which drops text has seen.
    _text_kept_after: int | None = None

    def __init__(self, database: Database, settings: Settings) -> None:
        self.database, self.settings = database, settings

    def step(self) -> bool:
        if time.monotonic() >= self._next_at and not self.sweep():
            self._next_at = time.monotonic() + PAUSE_SECONDS
        # Even with work left, the pause between steps gives ingest its turn at the lock.
        return False

    def _leave_topics(self, connection: Connection) -> None:
        """The watermark of topics that no copy reads would keep conversations open for ever."""
        seconds = max(PAUSE_SECONDS, IDLE_PERIODS_WITHOUT_KAFKA * self.settings.idle_seconds)
        has_topics = positions.watermark(connection) is not None
        if has_topics and positions.seconds_without_kafka(connection) > seconds:
            log.warning("No copy has read Kafka for %.0f seconds, so its open conversations finish.", seconds)
            positions.subscribe(connection, ())

    def sweep(self) -> bool:
        """Whether more may be left."""
        settings, after = self.settings, self._text_kept_after
        if after is None and not settings.keep_text and time.monotonic() >= self._next_pass_at:
            after, self._next_pass_at = 0, time.monotonic() + TEXT_PAUSE_SECONDS
        with self.database.write(CONVERSATIONS) as connection:
            at = now(connection)
            rejects.end_holds(connection, at - settings.reject_hold_seconds)
            if not settings.kafka:
                self._leave_topics(connection)
            before = at - settings.retention_days * DAY_SECONDS
            forgotten = at - settings.deletion_memory_days * DAY_SECONDS
            is_more = retention.expire(connection, before=before, deletions_before=forgotten)
            if after is not None:
                after = deletions.drop_old_text(connection, after, retention.ROWS_PER_CALL)
        self._text_kept_after = after
        if is_more or after is not None:
            return True
        self.database.scrub()
        return False
