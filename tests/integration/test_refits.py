"""An upgrade to a release whose detector scores differently, on both databases."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import offscript
from offscript import detector
from offscript.detector import steps
from offscript.pipeline import refit
from offscript.references import archive
from offscript.references.building import to_bytes
from offscript.store import schema
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed

CLINIC = "/v1/references/clinic_appointment"


@pytest.fixture
def upgrade(monkeypatch):
    """From now on the detector has another version and learns fewer steps, so that old scores do not fit."""

    def change():
        monkeypatch.setattr(detector, "VERSION", detector.VERSION + 1)
        monkeypatch.setattr(steps, "PARAMETERS", steps.PARAMETERS._replace(most_steps=5))
        monkeypatch.setattr(refit, "BATCH_CONVERSATIONS", 4)

    return change


@pytest.fixture(scope="module")
def smaller(clinic):
    return to_bytes(offscript.build_reference(clinic.reference[:25], name="clinic_appointment"))


def test_refits_are_new_versions_and_history_and_the_alert_stay(new_rig, clinic, smaller, upgrade):
    old = new_rig(alert_hold_seconds=0)
    old.http.post("/v1/references?use=shadow", content=smaller)
    old.run(renamed(clinic.forked[:50], "bad"))
    windows, first, page = (
        old.windows(),
        old.conversation("bad-0"),
        old.http.get("/?view=references&version=1"),
    )
    shown = old.http.get(f"{CLINIC}/versions/1").json()

    upgrade()
    new = new_rig(alert_hold_seconds=0)
    new.settle()
    assert new.versions() == {1: "stored", 2: "stored", 3: "active", 4: "shadow"}
    assert (new.metric("drift_alerting"), new.metric("shadow_drift_alerting")) == (1, 1)
    assert new.metric("flowkl") == windows[-1]["flowkl"]
    assert (new.windows(), new.conversation("bad-0")) == (windows, first)
    assert new.http.get(f"{CLINIC}/versions/1").json() == shown | {"active": False}
    assert len(new.http.get(f"{CLINIC}/versions/3").json()["steps"]) == 5 < len(shown["steps"])
    drawn = new.http.get(f"/?window={windows[0]['id']}").text.count('class="step ')
    assert drawn >= page.text.count('class="step ') > 7

    new.run(renamed(clinic.forked[50:60], "worse"))
    assert [(w["reference_version"], w["conversations"]) for w in new.windows()[len(windows) :]] == [(3, 20)]
    assert new.conversation("bad-49")["reference_version"] == 3
    assert Counter(row.shadow for row in new.rows(schema.scores)) == {False: 60, True: 60}
    assert new.metric("segment_conversations_total") == 60
    new.run(renamed(clinic.healthy, "good"))
    assert new.metric("drift_alerting") == 0
    assert new_rig().versions() == new.versions()


def test_a_candidate_with_the_same_dialogues_becomes_the_same_refit(new_rig, clinic, reference_file, upgrade):
    original = archive.unpack(reference_file.read_bytes(), "")[0]
    twin = archive.pack(replace(original, arrays={**original.arrays, "unused": np.zeros(1)}))
    old = new_rig()
    assert old.http.post("/v1/references?use=shadow", content=twin).json()["version"] == 2
    old.run(renamed(clinic.healthy[:5], "c"))
    upgrade()
    new = new_rig()
    assert new.versions() == {1: "stored", 2: "stored", 3: "active"}
    assert [row.shadow for row in new.rows(schema.scores)] == [False] * 5


def test_scores_without_text_are_accounted_for_and_fire_nothing(new_rig, clinic, upgrade):
    (old := new_rig(keep_text=False)).run(renamed(clinic.healthy[:20], "good"))
    # The monitor has not seen these yet, and would fire on them.
    old.post(renamed(clinic.forked[:19], "bad"))
    while old.parts.score():
        pass
    upgrade()
    new = new_rig(keep_text=False)
    new.settle()
    judged, left = new.windows()
    assert (judged["note"], judged["status"]) == (None, "ok")
    assert (left["conversations"], left["status"], left["reference_version"]) == (19, "too_little_data", 1)
    assert "text was not kept" in left["note"]
    assert left["note"] in new.http.get(f"/?window={left['id']}").text
    assert new.conversation("bad-18")["window"] == left["id"]
    assert new.metric("drift_alerting") == 0


def test_a_rollback_reaches_a_version_from_before_the_upgrade(new_rig, clinic, smaller, upgrade):
    new_rig().http.post("/v1/references?use=active", content=smaller)
    upgrade()
    new = new_rig()
    new.http.post(f"{CLINIC}/rollback")
    new.post(renamed(clinic.healthy[:1], "c"))
    new.settle()
    assert new.conversation("c-0")["reference_version"] == 4
    assert "No version" in new.http.post(f"{CLINIC}/rollback").json()["detail"]
    new.http.post(f"{CLINIC}/versions/2/activate")
    assert new.versions() == {1: "stored", 2: "stored", 3: "active", 4: "stored"}


@on_sqlite
def test_a_drift_that_began_before_the_upgrade_can_be_accepted(new_rig, changed, upgrade):
    new_rig(window=30).run(renamed(changed[:60], "c"))
    upgrade()
    assert new_rig().http.post(f"{CLINIC}/accept").json()["dialogues"] == 60


@on_sqlite
def test_an_earlier_file_in_a_new_database_is_one_version(new_rig, clinic, upgrade):
    upgrade()
    new_rig().run(renamed(clinic.healthy[:20], "c"))
    restarted = new_rig()
    assert (restarted.versions(), restarted.windows()[0]["status"]) == ({1: "active"}, "ok")


def test_scores_of_another_fit_are_refused(reference, reference_file, clinic, upgrade):
    scores = reference.score(clinic.healthy)
    assert offscript.load_reference(reference_file).compare(scores) == reference.compare(scores)
    others = [offscript.build_reference(clinic.reference[::-1])]
    assert len(others[0].steps) == len(reference.steps)
    upgrade()
    for other in (*others, offscript.load_reference(reference_file)):
        with pytest.raises(offscript.OffscriptError, match="another reference"):
            other.compare(scores)
