"""The page in the states that the test in Chromium does not reach."""

import html
import json
import re
import shlex
import time

import pytest
from sqlalchemy import insert, update

import offscript
from offscript.operations import overview
from offscript.references.building import to_bytes
from offscript.store import browsing, schema
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed

CLINIC = "/v1/references/clinic_appointment"
DAY = 24 * 3600
ONGOING = r"Incident 1 began at .* has affected 4\d of 45"


def words(rig, **query):
    rig.settle()
    markup = rig.http.get("/", params=query).raise_for_status().text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def listed(rig, **filters):
    answer = rig.http.get("/v1/conversations", params=filters).raise_for_status().json()
    return [row["conversation_id"] for row in answer["conversations"]]


def linked_window(rig, label, **query):
    link = re.search(rf'href="\?window=(\d+)">{label}<', rig.http.get("/", params=query).text)
    return link and int(link[1])


def figure(rig, **query):
    return json.loads(
        html.unescape(re.search('data-figure="(.*?)"', rig.http.get("/", params=query).text)[1])
    )


@pytest.fixture(scope="module")
def other_file(clinic, encoder):
    return to_bytes(
        offscript.build_reference(clinic.reference[:40], encoder=encoder, name="clinic_appointment")
    )


@pytest.fixture(scope="module")
def lenient_file(changed):
    return to_bytes(offscript.build_reference(changed[:60], name="clinic_appointment"))


@pytest.fixture
def alerting(new_rig, changed):
    rig = new_rig(alert_hold_seconds=0)
    rig.run(renamed(changed[:45], "bad"))
    assert rig.metric("drift_alerting") == 1
    assert re.search(ONGOING, words(rig))
    return rig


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
    monkeypatch.setattr(overview, "TIMELINE_WINDOWS", 3)
    rig, newer = (
        new_rig(window=10, alert_hold_seconds=0),
        offscript.build_reference(clinic.reference[:40], name="clinic_appointment"),
    )
    rig.http.post("/v1/references?use=shadow", content=to_bytes(newer))
    rig.run(renamed(clinic.forked[:33], "a"))
    assert "Candidate reference" in rig.http.get("/").text
    rig.http.post("/v1/references/clinic_appointment/versions/2/activate")
    rig.run(renamed(clinic.healthy[:17], "b"))
    assert [label["text"] for label in figure(rig)["layout"]["annotations"]] == ["v2"]
    pages = [rig.http.get(f"/?window={number}") for number in range(1, 10)]
    assert [page.status_code for page in pages] == [200] * 9
    # The retired version's last three, and the three that its successor scored as a candidate.
    assert sum("too few conversations for a verdict" in page.text for page in pages) == 2


def test_an_accepted_change_is_the_reason_until_a_rollback_brings_the_incident_back(alerting):
    alerting.http.post(f"{CLINIC}/accept").raise_for_status()
    shown = words(alerting)
    assert "Reference v2 is active" in shown
    assert "The new behaviour was accepted" in shown
    assert "What changed" not in shown
    assert 'href="?incident=1"' in alerting.http.get("/").text
    alerting.http.post(f"{CLINIC}/rollback").raise_for_status()
    shown = words(alerting)
    assert "Reference v1 is active" in shown
    assert re.search(ONGOING, shown)
    assert "What changed" in shown
    assert "The last alert ended" not in shown


@on_sqlite
def test_an_activation_and_a_rollback_are_the_reason_only_if_the_fault_is_none_under_the_new_version(
    alerting, other_file, lenient_file, clinic
):
    alerting.http.post("/v1/references?use=active", content=other_file).raise_for_status()
    assert re.search(f"Reference v2 is active .*{ONGOING}", words(alerting))
    alerting.http.post("/v1/references?use=active", content=lenient_file).raise_for_status()
    assert "Another version of the reference was activated" in words(alerting)
    assert "Reference v1 is no longer active" in words(alerting, window=2)
    alerting.run(renamed(clinic.healthy[:40], "asking"))
    assert alerting.metric("drift_alerting") == 1
    alerting.http.post(f"{CLINIC}/rollback").raise_for_status()
    assert "The reference was rolled back" in words(alerting)


@on_sqlite
def test_a_recovery_stays_the_reason_after_an_activation(alerting, other_file, clinic):
    alerting.run(renamed(clinic.reference[:75], "good"))
    alerting.http.post("/v1/references?use=active", content=other_file).raise_for_status()
    assert "The agent returned to its procedure" in words(alerting)


@on_sqlite
def test_a_mark_is_named_as_the_reason(alerting):
    mark = {"window": 2, "rank": 1, "mark": "fine"}
    alerting.http.post("/v1/feedback/changes", json=mark).raise_for_status()
    assert "Its changes were marked fine" in words(alerting)


@on_sqlite
def test_the_link_of_a_version_that_retired_days_ago_still_opens(alerting, clinic):
    with alerting.parts.database.write() as connection:
        connection.execute(update(schema.segments).values(last_scored_at=time.time() - 3 * DAY))
    alerting.run(renamed(clinic.healthy[:1], "next", agent_version="2"))
    version = alerting.windows()[0]["agent_version"]
    assert "This version of the agent stopped sending" in words(alerting, agent_version=version)


@on_sqlite
def test_an_alert_that_was_handed_over_is_shown_with_its_window(alerting, changed):
    alerting.run(renamed(changed[:40], "also", agent_version="2"))
    version = alerting.windows()[0]["agent_version"]
    alerting.http.post(f"{CLINIC}/accept", params={"agent_version": version}).raise_for_status()
    shown = words(alerting, agent_version="2")
    assert "Its alert goes on" in shown
    assert "The last alert ended" not in shown


def test_only_the_present_candidate_is_compared_and_on_the_traffic_that_both_saw(
    new_rig, clinic, other_file, lenient_file
):
    rig = new_rig()
    rig.http.post("/v1/references?use=shadow", content=other_file)
    rig.run(renamed(clinic.healthy[:20], "before"))
    assert "Candidate reference v2 Would not alert" in words(rig)
    rig.http.post("/v1/references?use=shadow", content=lenient_file)
    assert "Candidate reference v3 No verdict yet" in words(rig)
    rig.run(renamed(clinic.healthy[:40], "since"))
    shown = words(rig)
    assert "Candidate reference v3 Would alert On the same 40 conversations" in shown
    assert "Active, v1 0 of 2 No Candidate, v3 2 of 2 · the latest Yes" in shown
    assert [len(series["x"]) for series in figure(rig)["data"] if series["name"] == "Candidate"] == [2, 2]
    rig.http.post(f"{CLINIC}/versions/3/activate")
    assert "Judged as a candidate" in words(rig)
    assert "Candidate reference" not in words(rig)


def test_a_candidate_s_second_trial_starts_without_the_windows_of_its_first(rig, clinic, lenient_file):
    rig.http.post("/v1/references?use=shadow", content=lenient_file)
    rig.run(renamed(clinic.healthy[:40], "first"))
    assert "Candidate reference v2 Would alert" in words(rig)
    rig.http.delete(f"{CLINIC}/shadow")
    rig.http.post(f"{CLINIC}/versions/2/shadow")
    assert "Candidate reference v2 No verdict yet" in words(rig)
    rig.run(renamed(clinic.healthy[:40], "second"))
    assert "Candidate reference v2 Would alert On the same 40 conversations" in words(rig)


def test_a_window_names_its_own_incident(rig, clinic, changed):
    for prefix, own in {"first": changed[:40], "well": clinic.healthy, "second": changed[40:60]}.items():
        rig.run(renamed(own, prefix))
    first, well, second = (rig.conversation(name)["window"] for name in ("first-0", "well-45", "second-15"))
    assert re.search("This window's alert ended .* See incident 1 ", words(rig, window=first))
    assert not re.search(r"alert ended|Incident \d began", words(rig, window=well))
    assert "Incident 2 began" in words(rig, window=second)


def test_a_row_opens_its_own_visit_and_the_id_lists_the_others(alerting, clinic):
    alerting.http.post("/v1/rules", content="[{name: pay, step: pay, required: true}]")
    alerting.run(renamed(clinic.forked[:1], "bad"))
    alerting.run(renamed(clinic.healthy[:1], "bad"))
    (fault, *_), listed = (
        alerting.http.get("/v1/incidents/1").json()["changes"],
        "/v1/incidents/1/conversations",
    )
    first = alerting.http.get(listed).json()["conversations"][-1]
    assert (
        f'href="?conversation=bad-0&amp;visit={first["id"]}#turn-' in alerting.http.get("/?incident=1").text
    )
    shown, others = words(alerting, conversation="bad-0", visit=first["id"]), fault["affected"] - 1
    assert re.search(f"Flagged at turn {first['turn']} ?Find similar ?Earlier visit", shown)
    assert f"Its fault is shared by {others} others: {fault['description']}" in shown
    assert (
        alerting.http.get(f"/v1/conversations/bad-0?visit={first['id']}").json()["worst_turn"]
        == first["turn"]
    )
    assert alerting.http.get(f"/?conversation=bad-1&visit={first['id']}").status_code == 404

    latest = words(alerting, conversation="bad-0")
    assert "Incident 1 lists it" not in latest
    assert f"Incident 1 {fault['description']}, as in {others} others" in latest
    violations = re.findall(r"conversation=bad-0&amp;visit=(\d+)", alerting.http.get("/?view=rules").text)
    assert len(set(violations)) == 2
    similar = "/?view=similar&conversation=bad-0"
    assert (
        alerting.http.get(similar).text.split("<table")[1]
        != alerting.http.get(f"{similar}&visit={first['id']}").text.split("<table")[1]
    )


@on_sqlite
def test_what_is_not_watched_is_not_found(rig, clinic):
    assert "No traffic yet" in words(rig, workflow="clinic_appointment")
    rig.run(renamed(clinic.healthy[:1], "c", agent_version="1"))
    unknown = [
        {"workflow": "clinic"},
        {"agent_version": "2"},
        {"workflow": "clinic_appointment", "agent_version": "2"},
    ]
    assert [rig.http.get("/", params=query).status_code for query in unknown] == [404] * 3
    assert "version 1" in words(rig, agent_version="1")


@on_sqlite
def test_newer_and_older_move_by_one_of_230_windows(rig, clinic):
    rig.run(renamed(clinic.healthy[:20], "c"))
    (first,) = rig.rows(schema.windows)
    with rig.parts.database.write() as connection:
        connection.execute(insert(schema.windows), [first._asdict() | {"id": n} for n in range(2, 231)])
    for number in (1, 12, 30, 31, 32, 230):
        assert linked_window(rig, "Older", window=number) == (number - 1 or None)
        assert linked_window(rig, "Newer", window=number) == (number + 1 if number < 230 else None)
        assert number in figure(rig, window=number)["data"][0]["customdata"]


def test_unmatched_conversations_have_their_reason_and_a_quoted_command(
    new_rig, reference_file, returns_file, clinic
):
    rig, name = new_rig(reference=[reference_file, returns_file]), "it's $(a) hotel"
    for prefix, workflow in {"odd": name, "typo": "Clinic-appointment", "none": None}.items():
        rig.run(renamed(clinic.healthy[:2], prefix, workflow=workflow, agent=None))
    shown = words(rig)
    assert f"{name} · 2 No reference is named {name!r}. The latest: odd-1, odd-0" in shown
    assert f"build --stored --name {shlex.quote(name)} --out it_s_a_hotel.reference" in shown
    assert "If the log means 'clinic_appointment'" in shown
    assert "set default_workflow. The latest: none-1, none-0" in shown


def test_rejects_are_mentioned_while_they_are_many_beside_what_is_read(rig):
    def turns(count):
        return [{"conversation_id": "c", "role": "user", "text": f"Turn {n}"} for n in range(count)]

    rig.post([{"odd": number} for number in range(9)])
    assert "were rejected" not in words(rig)
    rig.post([{"odd": "tenth"}, *turns(50)])
    assert "10 records were rejected" in words(rig)
    rig.post(turns(200))
    assert "were rejected" not in words(rig)


def test_unmatched_conversations_are_counted_only_so_far(new_rig, clinic, monkeypatch):
    rig = new_rig()
    rig.run(renamed(clinic.healthy[:6], "lost", workflow="unwatched"))
    assert "not watched: 6 unwatched · 6" in words(rig)
    monkeypatch.setattr(browsing, "MOST_UNMATCHED", 4)
    assert "not watched: 4 or more unwatched · 4" in words(rig)


def test_a_part_of_an_id_is_found_in_any_case_of_any_script(rig, clinic):
    names = ["Émile (a.b)", "Émile (axb)", "ЖАННА", "οδος", "STRASSE", "客户Ü"]
    rig.run([talk for name in names for talk in renamed(clinic.healthy[:1], name)])
    parts = ["éMILE (A.", "жанн", "ΟΔΟΣ", "straße", "户ü", "é%", "é[\\", "é" * 10_000]
    found = [listed(rig, id_contains=part) for part in parts]
    assert found == [["Émile (a.b)-0"], ["ЖАННА-0"], ["οδος-0"], ["STRASSE-0"], ["客户Ü-0"], [], [], []]
