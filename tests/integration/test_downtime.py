"""A time in which a sender could not deliver is no silence of the customer's."""

import time

import pytest
from sqlalchemy import text

from offscript.store import queries, schema
from tests.support.processes import free_port
from tests.support.rig import on_sqlite

HOUR = 3_600


class Clock:
    """Of this process, and of the database, which on PostgreSQL has its own."""

    def __init__(self, monkeypatch):
        self._ahead = 0
        for read in (time.time, time.monotonic):
            monkeypatch.setattr(time, read.__name__, lambda read=read: read() + self._ahead)
        monkeypatch.setattr(queries, "text", lambda query: text(f"{query} + {self._ahead}"))

    def skip(self, seconds):
        self._ahead += seconds

    def serve(self, seconds, *rigs):
        for _ in range(seconds):
            self.skip(1)
            for rig in rigs:
                rig.settle()


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def turn(number, name="c", **fields):
    role = ("user", "agent")[number % 2]
    return {"conversation_id": name, "role": role, "text": f"{number}", "timestamp": 1e9 + number, **fields}


def status(rig, name="c"):
    return rig.conversation(name)["status"]


def test_a_stop_cuts_no_conversation_and_silence_still_ends_one(new_rig, clock):
    rig = new_rig(idle_seconds=60, grace_seconds=5)
    rig.run([turn(0), turn(1), turn(0, "silent"), turn(1, "ended", end=True)])
    clock.skip(HOUR)
    rig = new_rig(idle_seconds=60, grace_seconds=5)
    # This sender is back at once, and the others are still backing off.
    rig.run([turn(1, "just ended", end=True)])
    clock.serve(25, rig)
    assert rig.post([turn(2), turn(0, "ended"), turn(0, "just ended")]).json()["accepted"] == 3
    clock.serve(15, rig)
    assert [status(rig, name) for name in ("c", "silent", "ended")] == ["open", "open", "scored"]
    clock.serve(55, rig)
    assert (status(rig), status(rig, "silent"), rig.texts("c")) == ("scored", "scored", ["0", "1", "2"])


@on_sqlite
def test_silence_adds_up_over_frequent_restarts(new_rig, clock):
    rig, seen = new_rig(idle_seconds=20, grace_seconds=5), []
    rig.run([turn(0)])
    for _ in range(10):
        clock.serve(6, rig)
        seen.append(status(rig))
        clock.skip(HOUR)
    assert (seen[:3], seen[-1]) == (["open"] * 3, "scored")
    assert rig.rows(schema.outages)
    clock.skip(31 * 24 * HOUR)
    rig.sweep()
    assert not rig.rows(schema.outages)


def test_one_copy_s_stop_is_no_outage_while_another_serves(new_rig, clock):
    stopping, serving = new_rig(idle_seconds=20), new_rig(idle_seconds=20)
    stopping.run([turn(0)])
    clock.serve(15, serving)
    clock.serve(6, stopping)
    assert status(stopping) == "scored"


@on_sqlite
def test_refusals_are_no_silence(new_rig, clock, monkeypatch):
    rig = new_rig(idle_seconds=20)
    rig.run([turn(0)])
    with monkeypatch.context() as patch:
        patch.setattr(rig.parts.ingest, "is_backed_up", lambda: True)
        for _ in range(8):
            assert rig.post([turn(1)]).status_code == 429
            clock.serve(5, rig)
    assert rig.post([turn(1)]).json()["accepted"] == 1
    clock.serve(31, rig)
    assert status(rig) == "scored"


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_copy_without_kafka_keeps_the_watermark_until_no_copy_has_wanted_it_for_long(new_rig, clock):
    """With this idle_seconds, that is 60 seconds."""
    reader = new_rig(idle_seconds=0.1, kafka=[f"127.0.0.1:{free_port()}"], topic=["logs"])
    other = new_rig(idle_seconds=0.1)
    reader.deliver(0, [turn(0)], at=1_000)

    def status_after(seconds, rig):
        clock.serve(seconds, rig)
        for _ in range(2):
            other.parts.sweeper.step()
            other.sweep()
            clock.serve(6, rig)
        return status(other)

    # The reader runs, and gets nowhere.
    assert status_after(61, reader) == "open"
    clock.skip(HOUR)
    assert status_after(1, other) == "open"
    assert status_after(61, other) == "scored"


@on_sqlite
def test_an_outage_between_turns_without_times_begins_no_visit_and_lifts_no_hold(new_rig, clock):
    rig = new_rig(idle_seconds=60)
    rig.run([turn(n, name, timestamp=None) for name in ("c", "held") for n in range(2)])
    clock.skip(2 * HOUR)
    rig.run([turn(2, timestamp=None), turn(2, "held", timestamp=None, role="wizard")])
    clock.serve(61, rig)
    assert (rig.texts("c"), status(rig), status(rig, "held")) == (["0", "1", "2"], "scored", "held")
