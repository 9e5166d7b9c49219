"""The page in the states that the test in Chromium does not reach."""

import offscript
from offscript.references.files import to_bytes
from offscript.web import drift_screen
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed


@on_sqlite
def test_a_new_installation_says_what_it_waits_for(new_rig, clinic, reference):
    rig = new_rig(reference=[])
    assert "Nothing has been scored yet" in rig.http.get("/").text
    assert "reference build --stored" in rig.http.get("/?view=references").text
    assert "There are none" in rig.http.get("/?view=rejects").text
    rig.run(
        [*renamed(clinic.healthy[:2], "c"), {"conversation_id": "open", "role": "user", "text": "Hallo?"}]
    )
    assert "are not watched: 2" in rig.http.get("/").text
    assert "Hallo?" in rig.http.get("/?conversation=open").text
    rig.http.post("/v1/references", content=to_bytes(reference))
    rig.settle()
    assert "No window has closed yet" in rig.http.get("/").text
    assert rig.http.get("/?window=1").status_code == 404


@on_sqlite
def test_every_window_opens_through_a_candidate_a_change_of_reference_and_a_long_history(
    new_rig, clinic, monkeypatch
):
    monkeypatch.setattr(drift_screen, "TIMELINE_WINDOWS", 3)
    rig, newer = (
        new_rig(window=10, sequential_alert=False, alert_hold_seconds=0),
        offscript.build_reference(clinic.reference[:40], name="clinic_appointment"),
    )
    rig.http.post("/v1/references?use=shadow", content=to_bytes(newer))
    rig.run(renamed(clinic.forked[:33], "a"))
    assert "Candidate reference" in rig.http.get("/").text
    rig.http.post("/v1/references/clinic_appointment/versions/2/activate")
    rig.run(renamed(clinic.healthy[:17], "b"))
    assert "Reference v2" in rig.http.get("/").text
    pages = [rig.http.get(f"/?window={number}") for number in range(1, 10)]
    assert [page.status_code for page in pages] == [200] * 9
    assert sum("too few conversations for a verdict" in page.text for page in pages) == 1
