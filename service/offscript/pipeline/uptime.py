"""Uptime: give signs of life, and record each time in which logs could not be sent over HTTP."""

import logging
import math
import threading
import time

from sqlalchemy import Connection

from offscript.settings import Settings
from offscript.store import positions
from offscript.store.database import CONVERSATIONS, Database, now

log = logging.getLogger(__name__)

BEAT_SECONDS = 0.5
RETRY_AFTER_SECONDS = 5


class Uptime:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.database, self.settings = database, settings
        self._beaten_at = self._refused_at = self._covered_until = -math.inf
        self._stepping = threading.Lock()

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
        started, wants_topics = time.monotonic(), bool(self.settings.kafka)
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
