"""Windows, the alert and the gauges, on both databases."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from offscript.references.embedding import checked, embed
from offscript.store import catalog, schema
from offscript.store.database import CONVERSATIONS
from tests.support.rig import Rig
from tests.support.traffic import renamed


def test_the_gauges_are_the_window_s_verdict_and_survive_a_restart(new_rig, reference, clinic):
    live = clinic.healthy[:20]
    new_rig().run(renamed(live, "c", agent_version="7"))
    expected, restarted = reference.compare(reference.score(live)), new_rig()
    likelihoods = [reference.published.likelihood(one) for one in embed(checked(live), reference.encoder)]
    gauges = {
        "flowkl": expected.flowkl,
        "flowkl_threshold": expected.threshold,
        "flowkl_published": reference.published.flowkl(likelihoods),
        "window_conversations": 20,
        "drift_alerting": 0,
        "window_end_timestamp_seconds": restarted.windows()[0]["ended_at"],
    }
    for name, value in gauges.items():
        exported = restarted.metric(name, workflow="clinic_appointment", agent_version="7")
        assert exported == pytest.approx(value, rel=1e-2), name


def test_each_version_has_its_own_alert(new_rig, clinic):
    rig = new_rig(alert_hold_seconds=0)
    rig.run(
        renamed(clinic.healthy, "a", agent_version="good") + renamed(clinic.forked, "b", agent_version="bad")
    )
    assert [rig.metric("drift_alerting", agent_version=version) for version in ("good", "bad")] == [0, 1]


def test_too_little_data_looks_different_and_leaves_the_alert_alone(new_rig, clinic):
    rig = new_rig(alert_hold_seconds=0, window_max_age_seconds=0)
    rig.post(renamed(clinic.forked[:60], "bad"))
    rig.parts.scorer.step()
    assert (rig.metric("segment_status", status="no_data"), rig.metric("flowkl")) == (1, None)
    rig.settle()
    drifted = rig.metric("flowkl")
    for number in range(4):
        rig.run(renamed(clinic.healthy[:3], f"few{number}"))
    assert rig.metric("segment_status", status="too_little_data") == 1
    assert [rig.metric(name) for name in ("drift_alerting", "window_conversations", "flowkl")] == [
        1,
        3,
        drifted,
    ]


def test_an_alert_that_a_backlog_fires_and_resolves_at_once_is_still_exported(new_rig, clinic):
    rig = new_rig(alert_hold_seconds=3600)
    rig.run(renamed(clinic.forked[:60], "bad") + renamed(clinic.healthy * 2, "good"))
    assert not rig.windows()[-1]["alerting"]
    assert rig.metric("drift_alerting") == 1
    assert new_rig(alert_hold_seconds=0).metric("drift_alerting") == 0


def test_silence_resolves_nothing_until_another_version_has_taken_over(new_rig, clinic):
    rig = new_rig(alert_hold_seconds=0)
    rig.run(renamed(clinic.forked[:60], "bad", agent_version="2"))
    with rig.parts.database.write(CONVERSATIONS) as connection:
        connection.execute(
            update(schema.segments).values(last_scored_at=schema.segments.c.last_scored_at - 7200)
        )
    assert rig.metric("drift_alerting", agent_version="2") == 1
    rig.run(renamed(clinic.healthy[:1], "good", agent_version="3"))
    assert rig.metric("drift_alerting", agent_version="2") == 0
    assert rig.metric("segment_status", agent_version="2", status="retired") == 1
    assert rig.metric("window_end_timestamp_seconds", agent_version="2") is None


def test_a_fixed_threshold_is_the_one_that_is_exported_and_alerts(new_rig, clinic):
    rig = new_rig(threshold=0.000001)
    rig.run(renamed(clinic.forked[:60], "c"))
    assert (rig.metric("flowkl_threshold"), rig.metric("drift_alerting")) == (0.000001, 1)


def test_copies_that_judge_together_put_each_score_in_one_window(new_rig, clinic):
    copies = [new_rig(window=10) for _ in range(3)]
    copies[0].post(renamed(clinic.healthy * 5, "c"))
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(Rig.settle, copies))
    sizes = Counter(row.window for row in copies[0].rows(schema.scores))
    assert sizes == {window["id"]: 10 for window in copies[0].windows()}
    assert len(sizes) == 30


def test_a_database_that_is_away_does_not_look_like_no_drift(postgres, reference_file, clinic, monkeypatch):
    rig = Rig(database=postgres.new_database(), reference=[reference_file])
    with rig:
        rig.run(renamed(clinic.forked[:60], "c"))
        monkeypatch.setattr(catalog, "RECENT_SECONDS", 0)
        postgres.stop()
        try:
            assert (rig.metric("database_up"), rig.metric("drift_alerting")) == (0, None)
            assert [rig.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
            assert rig.post(clinic.healthy[:1]).status_code == 503
            assert rig.http.post("/v1/guard", json=clinic.forked[0].as_json()).json()["off_track"]
        finally:
            postgres.start()
        assert (rig.metric("database_up"), rig.metric("drift_alerting")) == (1, 1)
