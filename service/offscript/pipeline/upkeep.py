"""The sweep applies retention and ends old holds. Uptime records when logs could not be sent over HTTP."""

import logging
import math
import threading
import time
from dataclasses import dataclass, field

from sqlalchemy import Connection

from offscript.pipeline.context import Context
from offscript.store import deletions, positions, rejects
from offscript.store.database import CONVERSATIONS
from offscript.store.queries import now

log = logging.getLogger(__name__)

PAUSE_SECONDS = 60
# The scorer drops most text as it goes, and looking for the rest reads every conversation.
TEXT_PAUSE_SECONDS = 3600
# A day by default. The copies that read Kafka may only be away, and waiting for them cuts no conversation.
IDLE_PERIODS_WITHOUT_KAFKA = 96
DAY_SECONDS = 86_400
BEAT_SECONDS = 0.5
RETRY_AFTER_SECONDS = 5


class Sweeper(Context):
    _next_at = _next_pass_at = -math.inf
    # The id up to which the present pass has dropped text.
    _text_kept_after: int | None = None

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
            if not settings.topic:
                self._leave_topics(connection)
            before = at - settings.retention_days * DAY_SECONDS
            forgotten = at - settings.deletion_memory_days * DAY_SECONDS
            is_more = deletions.expire(connection, before=before, deletions_before=forgotten)
            if after is not None:
                after = deletions.drop_old_text(connection, after, deletions.ROWS_PER_CALL)
        self._text_kept_after = after
        if is_more or after is not None:
            return True
        self.database.scrub()
        return False


@dataclass
class Uptime(Context):
    _stepping: threading.Lock = field(default_factory=threading.Lock)
    _beaten_at = _refused_at = _covered_until = -math.inf

    def refuse(self) -> None:
        """A sender was told to come back after RETRY_AFTER_SECONDS."""
        self._refused_at = time.monotonic()

    def step(self) -> bool:
        with self._stepping:
            is_refusing = self._refused_at + RETRY_AFTER_SECONDS > self._covered_until
            if is_refusing or time.monotonic() >= self._beaten_at + BEAT_SECONDS:
                self._beat(is_refusing)
        return False

    def _beat(self, is_refusing: bool) -> None:
        started, wants_topics = time.monotonic(), bool(self.settings.topic)
        with self.database.write() as connection:
            at = now(connection)
            if is_steady := not (is_refusing or _has_gap(positions.served_at(connection), at)):
                positions.serve(connection, at, wants_topics=wants_topics)
        if not is_steady:
            with self.database.write(CONVERSATIONS) as connection:
                self._record(connection, is_refusing)
                # Last, so that a slow update of conversations does not look like the next outage.
                positions.serve(connection, now(connection), wants_topics=wants_topics)
        self._beaten_at = started
        if is_refusing:
            self._covered_until = started + 2 * RETRY_AFTER_SECONDS

    def _record(self, connection: Connection, is_refusing: bool) -> None:
        at = now(connection)
        began = positions.served_at(connection) or at
        if _has_gap(began, at):
            gap = at - began
            log.info("No copy took logs over HTTP for %.0f seconds; open conversations wait longer.", gap)
            positions.add_outage(connection, "database", began, at, self.settings.backoff_seconds)
        if is_refusing:
            # Twice as far, so that a flood of refusals does not rewrite every open conversation at each beat.
            positions.add_outage(connection, "database", began, at + 2 * RETRY_AFTER_SECONDS)


def _has_gap(served_at: float | None, time: float) -> bool:
    return served_at is not None and time > served_at + positions.GAP_SECONDS
