"""Publish: deliver the outbox to Kafka or a webhook, at least once, and in order for each conversation."""

import base64
import hmac
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import requests

from offscript.pipeline.context import Context, CountingContext
from offscript.pipeline.notices import cloud_event, masked_once
from offscript.store import outbox, schema
from offscript.store.outbox import Notice
from offscript.store.queries import AnyRow, Rows, now, update_rows
from offscript_consumers.errors import NotFound, OffscriptError, Unavailable
from offscript_consumers.sources.kafka.connection import publish

log = logging.getLogger(__name__)

CONTENT_TYPE = "application/cloudevents+json"
BATCH, REQUEST_SECONDS, LONGEST_PAUSE_SECONDS = 200, 10, 30


@dataclass
class Publisher(CountingContext):
    """One for each destination, so a receiver's outage delays no other receiver and fails no probe."""

    destination: str
    _session: requests.Session = field(default_factory=requests.Session)
    _failures, _paused_until = 0, 0.0

    def __post_init__(self) -> None:
        # Series that start at zero let rate() see the first event.
        self._dropped = self.counters.dropped.labels(self.destination)
        self._published = self.counters.published.labels(self.destination)

    def step(self) -> bool:
        if time.monotonic() < self._paused_until:
            return False
        with self.database.read() as connection:
            if not outbox.ready(connection, self.destination, 1):
                return False
        with self.database.write(outbox.LOCK) as connection:
            dropped = outbox.trim(connection, self.destination, self.settings.max_undelivered_events)
            rows = outbox.ready(connection, self.destination, BATCH)
            outbox.postpone(connection, rows, self.settings.lease_seconds)
        self._dropped.inc(dropped)
        sent, has_failed = self._send(rows)
        with self.database.write(outbox.LOCK) as connection:
            outbox.remove(connection, rows[:sent])
            outbox.postpone(connection, rows[sent:], 0)
            # An event that the receiver always refuses holds up only its own conversation.
            if has_failed:
                outbox.postpone(connection, [rows[sent]], _pause(rows[sent].attempts), has_failed=True)
        for row in rows[:sent]:
            self._published.observe(max(time.time() - row.arrived_at, 0))
        self._failures = self._failures + 1 if has_failed and not sent else 0
        self._paused_until = time.monotonic() + (_pause(self._failures - 1) / 4 if self._failures else 0)
        return True

    def _send(self, rows: Rows) -> tuple[int, bool]:
        """How many events went out, and whether the next failed. Stops before their lease runs out."""
        settings, sent, deadline = self.settings, 0, time.monotonic() + self.settings.lease_seconds / 2
        try:
            if self.destination == "kafka":
                pairs = ((row.key.encode(), _body(row)) for row in rows)
                return publish(settings.cluster, settings.output_topic or "", pairs, CONTENT_TYPE), False
            while sent < len(rows) and time.monotonic() < deadline:
                self._post(rows[sent].body["id"], _body(rows[sent]))
                sent += 1
        except OffscriptError as error:
            if not self._failures:
                log.warning("Events wait for their %s. %s", self.destination, error)
            return sent, bool(rows)
        return sent, False

    def _post(self, event_id: str, body: bytes) -> None:
        """The address may hold a secret, so no error quotes it."""
        url, secret = self.settings.webhook
        headers = signed_headers(secret, event_id, int(time.time()), body) | {"content-type": CONTENT_TYPE}
        post = partial(self._session.post, timeout=REQUEST_SECONDS, allow_redirects=False)
        try:
            answer = post(url, body, headers=headers)
        except (OSError, ValueError) as error:
            raise Unavailable(f"Cannot reach the webhook_url ({type(error).__name__}).") from None
        if answer.status_code // 100 != 2:
            raise Unavailable(f"The webhook_url answered {answer.status_code}.")


def signed_headers(secret: bytes, event_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    """As Standard Webhooks describes."""
    signature = base64.b64encode(hmac.digest(secret, f"{event_id}.{timestamp}.".encode() + body, "sha256"))
    headers = {"webhook-id": event_id, "webhook-timestamp": str(timestamp)}
    return headers | ({"webhook-signature": f"v1,{signature.decode()}"} if secret else {})


def _body(row: AnyRow) -> bytes:
    return json.dumps(row.body | {"data": row.body["data"] | (row.detail or {})}).encode()


def _pause(failures: int) -> float:
    return float(min(2 ** min(failures, 10), LONGEST_PAUSE_SECONDS))


@dataclass
class Announcer(Context):
    """Turns incidents into events. Runs without a destination too, so a later one gets no history."""

    # An incident, as its route gives it.
    incident: Callable[[int], dict[str, Any]]

    def step(self) -> bool:
        with self.database.read() as connection:
            if not (untold := outbox.untold_incidents(connection)):
                return False
        shown = {}
        for row in untold if self.settings.destinations else ():
            # Retention may have removed it since.
            with suppress(NotFound):
                shown[row.id] = self.incident(row.id)
        with self.database.write(outbox.LOCK) as connection:
            # Another copy may have announced some incidents meanwhile.
            untold, found = [row for row in outbox.untold_incidents(connection) if row in untold], []
            for row in (row for row in untold if row.id in shown):
                data, key = shown[row.id], f"incident {row.id}"
                detail = {"concentrations": masked_once(self.settings, data["concentrations"])}
                data["concentrations"] = []
                for stage in dict.fromkeys([row.stage] if row.told else ["opened", row.stage]):
                    logged_at = data["began_at"] if stage == "opened" else data["last_affected_at"]
                    body = cloud_event(f"incident.{stage}", key, logged_at or data["began_at"], data)
                    found.append(Notice(None, key, body, detail, now(connection)))
            outbox.add(connection, self.settings.destinations, found)
            update_rows(connection, schema.incidents, {row.id: {"told": row.stage} for row in untold})
        return False
