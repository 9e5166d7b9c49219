import threading

from offscript.pipeline import stage as stage_module
from offscript.pipeline.stage import Stage


def test_a_bug_stops_every_stage_and_shows_as_a_failure():
    stopping = threading.Event()
    stage = Stage("score", lambda: 1 / 0, stopping)
    stage.start()
    assert stage.join(30)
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
