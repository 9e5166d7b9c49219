"""The list of conversations, and what the rules editor asks of the service."""

import csv
import io
from dataclasses import replace

from offscript.detector import flagged_turn
from offscript.operations import listing
from tests.support import airline
from tests.support.offscript import invoke
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed

RULES = "[{name: look-up-first, step: [cancel_booking, change_flight], after: get_booking, same: booking_id}]"
GOOD = [talk for talk in airline.conversations(0, 9) if airline.writes(talk)][:3]
# 2026-03-02 09:00 UTC
MORNING = 1_772_442_000


def listed(rig, **filters):
    return rig.http.get("/v1/conversations", params=filters).raise_for_status().json()


def names(rig, **filters):
    found = listed(rig, **filters)
    assert (found["count"], found["count_is_exact"]) == (len(found["conversations"]), True)
    return [row["conversation_id"] for row in found["conversations"]]


def test_each_filter_picks_its_conversations_and_the_export_has_the_same(rig, clinic, changed, reference):
    scored = zip(clinic.healthy, reference.score(clinic.healthy), strict=True)
    well = [talk for talk, score in scored if flagged_turn(score) is None]
    rig.http.post("/v1/rules", content=f"workflow: airline\nrules: {RULES}").raise_for_status()
    talks = [
        *renamed(well[:1], "well", agent_version="1", metadata={"channel": "voice", "rating": 5}),
        *renamed(changed[:1], "skip", agent_version="2", metadata={"channel": "Voice", "rating": 2.0}),
        *renamed(GOOD[:1], "kept", metadata={"channel": "téléphone", "vip": True}),
        *renamed([airline.unchecked(GOOD[1])], "broke", agent_version="2", metadata={"note": "voice"}),
    ]
    rig.run([talk.as_json() | {"timestamp": MORNING + 3600 * hour} for hour, talk in enumerate(talks)])
    for filters, expected in [
        ({}, "broke kept skip well"),
        ({"workflow": "airline"}, "broke kept"),
        ({"agent_version": "2"}, "broke skip"),
        ({"agent_version": "unknown"}, "kept"),
        ({"since": "2026-03-02T10:00", "until": "2026-03-02T12:00"}, "kept skip"),
        ({"since": "1h"}, ""),
        ({"finding": "any"}, "broke skip"),
        ({"finding": "missing"}, "skip"),
        ({"finding": "broken_rule"}, "broke"),
        ({"finding": "not_judged"}, ""),
        ({"rule": "look-up-first", "workflow": "airline"}, "broke"),
        ({"rule": "another"}, ""),
        ({"status": "scored"}, "skip well"),
        ({"where": "channel=voice"}, "well"),
        ({"where": "channel=téléphone"}, "kept"),
        ({"where": "rating=2"}, "skip"),
        ({"where": "vip=True"}, "kept"),
        ({"where": ["rating>=2", "channel!=voice"]}, "skip"),
    ]:
        wanted = [f"{name}-0" for name in expected.split()]
        assert names(rig, **filters) == wanted, filters
        exported = rig.http.get("/v1/export", params=filters | {"format": "csv"}).content.decode("utf-8-sig")
        assert [row["conversation_id"] for row in csv.DictReader(io.StringIO(exported))] == wanted

    broke, skip = listed(rig, finding="any")["conversations"]
    (violation,), shown = rig.conversation("broke-0")["violations"], rig.conversation("skip-0")
    assert (broke["rule"], broke["turn"]) == ("look-up-first", violation["turn"])
    assert (skip["description"], skip["turn"]) == (shown["finding"], shown["worst_turn"])


@on_sqlite
def test_a_search_that_stops_at_its_limit_says_so_and_loses_nothing(rig, monkeypatch):
    rig.run([replace(talk, metadata={"n": n}) for n, talk in enumerate(airline.conversations(0, 10))])
    monkeypatch.setattr(listing, "MOST_SEARCHED", 4)
    assert [listed(rig, limit=3)[key] for key in ("count", "count_is_exact")] == [10, True]
    pages = [listed(rig, where="n<3", limit=2)]
    assert (pages[0]["count"], pages[0]["count_is_exact"]) == (0, False)
    assert "At least 0 conversations" in rig.http.get("/?view=conversations&where=n<3").text
    while pages[-1]["next_before"] is not None:
        pages.append(listed(rig, where="n<3", limit=2, before=pages[-1]["next_before"]))
    assert [row["metadata"]["n"] for page in pages for row in page["conversations"]] == [2, 1, 0]


@on_sqlite
def test_a_wrong_filter_is_named_before_any_download_starts(rig):
    for name, value, status in (("where", "voice", 400), ("since", "soon", 400), ("finding", "odd", 422)):
        for route in ("/v1/conversations", "/v1/export"):
            answer = rig.http.get(route, params={name: value})
            assert (answer.status_code, value in answer.text) == (status, True)
    assert rig.http.get("/v1/export?incident=9").status_code == 404


def test_a_general_draft_is_not_tried_on_a_workflow_with_rules_of_its_own(rig):
    broken = [airline.unchecked(talk) for talk in GOOD]
    rig.run(renamed(broken[:2], "own", workflow="own") + renamed([broken[2], GOOD[0]], "other"))
    assert "<b>3</b> of the latest 4 " in rig.http.post("/preview", content=RULES).text
    rig.http.post("/v1/rules", content="workflow: own\nrules: []").raise_for_status()
    assert "<b>1</b> of the latest 2 " in rig.http.post("/preview", content=RULES).text
    assert rig.http.get("/v1/violations").json()["violations"] == []


@on_sqlite
def test_a_new_rule_is_listed_before_any_traffic_and_exports_no_series(rig, database_url):
    rig.http.post("/v1/rules", content=RULES).raise_for_status()
    assert [rule["rule"] for rule in rig.http.get("/v1/rules").json()["rules"]] == ["look-up-first"]
    assert "look-up-first: waiting for traffic" in invoke("rules", "list", database=database_url).stdout
    assert rig.metric("rule_alerting") is None
    rig.run(GOOD)
    assert [rule["conversations"] for rule in rig.http.get("/v1/rules").json()["rules"]] == [3]


@on_sqlite
def test_behind_a_proxy_that_names_no_host_the_public_url_is_the_page_s_own_origin(new_rig):
    rig = new_rig(public_url="http://tools.example/offscript")
    for origin, status in (("http://tools.example", 200), ("http://tools.example.org", 403), ("", 403)):
        assert rig.http.post("/preview", content=RULES, headers={"Origin": origin}).status_code == status


def test_a_log_without_times_has_the_same_time_in_the_list_and_in_its_incident(rig):
    rig.http.post("/v1/rules", content=RULES).raise_for_status()
    rig.run([airline.unchecked(GOOD[1]).as_json()])
    (incident,) = rig.http.get("/v1/incidents").json()["incidents"]
    (row,), (member,) = (listed(rig, **own)["conversations"] for own in ({}, {"incident": incident["id"]}))
    assert row["logged_at"] == member["logged_at"] == incident["began_at"] == incident["last_affected_at"]
