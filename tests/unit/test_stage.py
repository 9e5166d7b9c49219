import threading
from types import SimpleNamespace

from offscript.pipeline import stage as stage_module
from offscript.pipeline.stage import Stage


def test_a_bug_stops_every_stage_and_shows_as_a_failure():
    stopping = threading.Event()
    stage = Stage("score", lambda: 1 / 0, stopping)
    stage.start()
    stage.join(30)
    assert not stage.is_alive()
    assert stopping.is_set()
    assert "unexpected error" in stage.failure


def test_a_step_that_hangs_shows_as_a_failure(monkeypatch):
    stopping = threading.Event()
    stage = Stage("score", stopping.wait, stopping)
    stage.start()
    assert stage.problem is None
    monkeypatch.setattr(stage_module, "STALLED_SECONDS", -1)
    assert "stuck" in stage.failure
    stopping.set()


def test_a_long_step_that_makes_progress_is_not_stuck(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(stage_module, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    stage = Stage("score", bool, threading.Event())
    clock[0] = 1_000
    stage.progress()
    assert stage.failure is None
    clock[0] = 2_000
    assert "stuck" in stage.failure
