"""Changing references through the API of a running service."""

import io
import time
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import text

import offscript
from offscript.references import archive
from offscript.references.building import to_bytes
from offscript.starters import starter_set
from offscript.store.database import CONVERSATIONS
from offscript.web import api as routes
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed

CLINIC = "/v1/references/clinic_appointment"


@pytest.fixture(scope="module")
def newer(changed):
    """It has learned the agent that does not ask for the date of birth."""
    return to_bytes(offscript.build_reference(changed[60:], name="clinic_appointment"))


def test_every_copy_follows_an_activation_and_rollbacks_go_further_back(new_rig, newer, clinic, reference):
    rig, other = new_rig(), new_rig()
    third = to_bytes(offscript.build_reference(clinic.reference[:20], name="clinic_appointment"))

    def version_in_use(name):
        other.run(renamed(clinic.healthy[:1], name))
        assert other.conversation(f"{name}-0")["reference_version"] == rig.metric("reference_version")
        return rig.metric("reference_version")

    assert rig.http.post("/v1/references", content=newer).json()["version"] == 2
    assert version_in_use("stored") == 1
    rig.http.post(f"{CLINIC}/versions/2/activate")
    assert version_in_use("activated") == 2
    rig.http.post("/v1/references?use=active", content=third)
    assert version_in_use("third") == 3
    for expected in (2, 1):
        rig.http.post(f"{CLINIC}/rollback")
        assert version_in_use(f"back{expected}") == expected
    assert "before version 1" in rig.http.post(f"{CLINIC}/rollback").json()["detail"]
    assert rig.http.post("/v1/references", content=newer).json()["version"] == 2
    assert rig.http.get(f"{CLINIC}/versions/2/file").content == newer
    shown = rig.http.get(f"{CLINIC}/versions/1").json()
    paths = [set(score.steps) for score in reference.score(clinic.reference)]
    shares = [np.mean([step in path for path in paths]) for step in range(len(reference.steps))]
    assert (shown["steps"], shown["step_shares"]) == (list(reference.steps), pytest.approx(shares, abs=0.1))
    assert rig.http.post(f"{CLINIC}/versions/9/activate").status_code == 404


def test_a_candidate_is_judged_beside_the_active_version_and_never_alerts(new_rig, clinic):
    rig = new_rig(window=30, alert_hold_seconds=0)
    wrong = offscript.build_reference(starter_set("order_return").reference, name="clinic_appointment")
    rig.http.post("/v1/references?use=shadow", content=to_bytes(wrong))
    rig.run(renamed(clinic.healthy, "c"))
    assert (rig.metric("drift_alerting"), rig.metric("shadow_drift_alerting")) == (0, 1)
    assert rig.metric("shadow_flowkl") > rig.metric("shadow_flowkl_threshold")
    assert rig.metric("conversations_scored_total") == rig.metric("segment_conversations_total") == 60
    assert [w["reference_version"] for w in rig.windows()] == [1, 1]
    shadowed = rig.http.get("/v1/windows?shadow=true").json()["windows"]
    assert {w["reference_version"] for w in shadowed} == {2}
    assert sum(w["conversations"] for w in shadowed) == 60
    assert rig.conversation("c-0")["reference_version"] == 1

    assert rig.http.post(f"{CLINIC}/versions/1/shadow").status_code == 400
    rig.http.delete(f"{CLINIC}/shadow")
    assert (rig.versions(), rig.metric("shadow_flowkl")) == ({1: "active", 2: "stored"}, None)


def test_accepting_new_behaviour_resolves_the_alert_and_a_rollback_brings_it_back(new_rig, clinic, changed):
    rig = new_rig(window=30, alert_hold_seconds=0)
    rig.run(renamed(clinic.healthy[:30], "before"))
    assert "have not drifted" in rig.http.post(f"{CLINIC}/accept").json()["detail"]
    rig.run(renamed(changed[:90], "after"))
    assert rig.metric("drift_alerting") == 1

    accepted = rig.http.post(f"{CLINIC}/accept").json()
    # Neither the healthy window nor the one in which the change may have come.
    assert (accepted["version"], accepted["dialogues"]) == (2, 90 - rig.windows()[1]["conversations"])
    assert not any("birth" in step for step in accepted["steps"])
    assert rig.metric("drift_alerting") == 0
    rig.run(renamed(changed[:30], "later"))
    assert (rig.windows()[-1]["reference_version"], rig.windows()[-1]["drifted"]) == (2, False)

    rig.http.post(f"{CLINIC}/rollback")
    assert (rig.metric("drift_alerting"), rig.metric("incident_id")) == (1, 1)


def test_a_first_reference_comes_from_a_stored_period(new_rig, clinic):
    rig = new_rig(reference=[])
    rig.run(renamed(clinic.healthy[:25], "good", workflow=None, agent_version="1"))
    rig.run(renamed(clinic.forked[:5], "canary", workflow=None, agent_version="2"))
    rig.run(renamed(clinic.forked[:5], "other", workflow="another", agent_version="1"))
    until = time.time()
    rig.run(renamed(clinic.forked[:5], "late", workflow=None, agent_version="1"))

    period = {"since": "1h", "until": until, "agent_version": "1"}
    built = rig.http.post("/v1/references/front/desk/build", params=period).json()
    assert (built["workflow"], built["dialogues"], built["active"]) == ("front/desk", 25, True)
    rig.settle()
    assert [rig.conversation(name)["status"] for name in ("late-0", "other-0")] == ["scored", "unmatched"]
    assert "Cannot read the time" in rig.http.post(f"{CLINIC}/build?since=soon").json()["detail"]


def _repacked(file, **changes):
    unpacked = archive.unpack(file, "")[0]
    return archive.pack(replace(unpacked, arrays={**unpacked.arrays, **changes}))


def _bomb():
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("manifest.json", bytes(2**21))
    return packed.getvalue()


@on_sqlite
def test_a_damaged_or_oversized_upload_is_refused_and_changes_nothing(rig, newer, monkeypatch):
    before, middle = rig.dump(), len(newer) // 2
    for file, words in (
        (b"", "damaged"),
        (newer[:middle], "damaged"),
        (newer[:middle] + bytes([newer[middle] ^ 1]) + newer[middle + 1 :], "damaged"),
        (_repacked(newer, **{"steps.of_state": np.zeros(3, int)}), "do not fit together"),
        (_repacked(newer, fingerprint=np.zeros(384)), "rebuild"),
    ):
        answer = rig.http.post("/v1/references?use=active", content=file)
        assert (answer.status_code, words in answer.json()["detail"]) == (400, True), answer.text
    monkeypatch.setattr(archive, "MOST_BYTES", 2**20)
    assert "unpacks to more" in rig.http.post("/v1/references", content=_bomb()).json()["detail"]
    monkeypatch.setattr(routes, "UPLOAD_BYTES", middle)
    for content in (newer, iter([newer])):
        assert rig.http.post("/v1/references", content=content).status_code == 413
    monkeypatch.undo()
    assert rig.dump() == before


def rollbacks(rig):
    found = []
    while (answer := rig.http.post(f"{CLINIC}/rollback")).is_success and len(found) < 5:
        found.append(answer.json()["version"])
    return found


def test_rollbacks_end_after_a_manual_activation_and_in_a_stored_circle(rig, newer, clinic):
    third = to_bytes(offscript.build_reference(clinic.reference[:20], name="clinic_appointment"))
    for file in (newer, third):
        rig.http.post("/v1/references?use=active", content=file)
    rig.http.post(f"{CLINIC}/versions/2/activate")
    assert rollbacks(rig) == [3, 1]

    # As release 0.1 left it after activating 2 and then 1.
    with rig.parts.database.write(CONVERSATIONS) as connection:
        connection.execute(text("UPDATE reference_versions SET replaced = 3 - id WHERE id < 3"))
    assert rollbacks(rig) == [2]
