"""A time in which a sender could not deliver is no silence of the customer's."""

import time

import pytest
from sqlalchemy import text

from offscript.store import database
from tests.support.rig import on_sqlite

HOUR = 3_600


class Clock:
    """Of this process, and of the database, which on PostgreSQL has its own."""

    def __init__(self, monkeypatch):
        self._ahead = 0
        for read in (time.time, time.monotonic):
            monkeypatch.setattr(time, read.__name__, lambda read=read: read() + self._ahead)
        monkeypatch.setattr(database, "text", lambda query: text(f"{query} + {self._ahead}"))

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
