"""A real PostgreSQL that accepts connections and never answers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest

from tests.support.processes import eventually
from tests.support.relay import relay
from tests.support.rig import Rig


@pytest.fixture
def hanging(postgres, postgresql_template, reference_file, tmp_path):
    """A copy, the relay's event, and threads for the requests that may not return."""
    (rules := tmp_path / "rules.yaml").write_text("[{name: no-erasing, step: erase, never: true}]")
    with relay(postgres.port) as (port, flowing), ThreadPoolExecutor() as threads:
        url = postgres.new_database(like=postgresql_template).replace(f":{postgres.port}/", f":{port}/")
        with Rig(database=f"{url}?connect_timeout=2", reference=[reference_file], rules=[rules]) as rig:
            try:
                yield rig, flowing, threads
            finally:
                flowing.set()


def test_the_guard_answers_from_what_it_has_loaded(hanging, clinic, monkeypatch):
    monkeypatch.setattr("offscript.store.catalog.RECENT_SECONDS", 0)
    rig, flowing, threads = hanging

    def answers():
        # The second workflow has no reference, so the guard would look for a new one.
        sent = (replace(clinic.healthy[0], workflow=name) for name in ("clinic_appointment", "other"))
        return [rig.http.post("/v1/guard", json=one.as_json()).raise_for_status().json() for one in sent]

    before = answers()
    flowing.clear()
    assert threads.submit(answers).result(timeout=30) == before


def test_a_hang_is_an_outage_that_needs_no_restart(hanging, clinic, monkeypatch):
    monkeypatch.setattr("offscript.store.database.SILENT_SECONDS", 0.5)
    rig, flowing, threads = hanging
    # Only a connection that is already open waits for ever, so the pool gets its fill of them.
    with ExitStack() as held:
        for _ in range(5):
            held.enter_context(rig.parts.database.read())
    flowing.clear()
    for stage in rig.parts.stages.values():
        stage.start()
    assert threads.submit(rig.post, clinic.healthy[:1]).result(timeout=30).status_code == 503
    stages = [rig.parts.stages[name] for name in ("score", "judge", "announce", "uptime")]
    eventually(lambda: all("database" in (stage.problem or "") for stage in stages), "the stages to wait", 30)
    assert [rig.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
    assert rig.metric("database_up") == 0

    flowing.set()
    eventually(lambda: rig.http.get("/readyz").is_success, "the copy to be ready")
    assert rig.post(clinic.healthy[:1]).status_code == 202
    eventually(lambda: rig.metric("conversations_scored_total") == 1, "the score")


def test_a_transaction_that_is_merely_slow_is_not_cut(hanging, monkeypatch):
    monkeypatch.setattr("offscript.store.database.SILENT_SECONDS", 0)
    database = hanging[0].parts.database
    with database.read() as connection:
        database.cut_if_hung()
        assert connection.exec_driver_sql("SELECT 1").scalar() == 1
