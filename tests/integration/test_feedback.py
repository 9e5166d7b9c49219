"""Marks on conversations and changes, and the names of steps."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest

import offscript
from offscript import Turn
from offscript.monitor.window_test import Strictness
from offscript.references.building import to_bytes
from offscript.store import deletions
from offscript.store.feedback import marked_conversations
from tests.support import airline
from tests.support.monitor import replayed
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed, without_exchange

WORKFLOW, NAME = "clinic_appointment", 'Verify "identity"'


def mark_leading(rig, mark="fine"):
    window = rig.windows()[-1]["id"]
    answer = rig.http.post("/v1/feedback/changes", json={"window": window, "rank": 1, "mark": mark})
    assert answer.status_code == 201, answer.text
    return answer.json()["id"]


def name_step(rig, step, name):
    return rig.http.post("/v1/feedback/names", json={"workflow": WORKFLOW, "step": step, "name": name})


def paged_for(rig):
    lines = rig.http.get("/metrics").text.splitlines()
    return "\n".join(line for line in lines if line.startswith("offscript_change_live_share"))


def activate(rig, dialogues, encoder):
    rebuilt = offscript.build_reference(dialogues, encoder=encoder, name=WORKFLOW)
    assert rig.http.post("/v1/references?use=active", content=to_bytes(rebuilt)).status_code == 201
    rig.settle()
    return rebuilt


def test_a_change_marked_fine_stops_paging_until_it_is_undone(new_rig, changed):
    rig = new_rig(alert_hold_seconds=3_600)
    rig.run(renamed(changed[:40], "a"))
    mark_leading(rig, "wrong")
    assert rig.metric("drift_alerting") == 1

    mark = mark_leading(rig)
    assert (rig.metric("drift_alerting"), paged_for(rig)) == (0, "")
    assert "Marked fine, and does not page" in rig.http.get("/").text
    assert rig.http.delete(f"/v1/feedback/changes/{mark}").status_code == 204
    assert rig.metric("drift_alerting") == 1

    mark, before = mark_leading(rig), len(rig.windows())
    rig.run(renamed(changed[:80], "b"))
    assert [(w["drifted"], w["alerting"]) for w in rig.windows()[before:]] == [(False, False)] * 4
    rig.http.delete(f"/v1/feedback/changes/{mark}")
    rig.run(renamed(changed[:20], "c"))
    assert rig.metric("drift_alerting") == 1


@on_sqlite
def test_an_alert_with_a_second_cause_keeps_firing_and_names_that_one(rig, changed):
    rig.run(renamed([without_exchange(talk, "name") for talk in changed[:40]], "a"))
    assert "birth" in rig.windows()[-1]["changes"][0]["description"]
    mark_leading(rig)
    assert rig.metric("drift_alerting") == 1
    assert "your name" in paged_for(rig)
    assert "birth" not in paged_for(rig)


def advertising(talk):
    asked = [n for n, turn in enumerate(talk.turns) if turn.role == "agent" and "birth" in turn.text]
    offer = Turn("agent", "Would you like to hear about our loyalty credit card?"), Turn("user", "No.")
    at = asked[0] + 2 if asked else 0
    return replace(talk, turns=(*talk.turns[:at], *offer * bool(asked), *talk.turns[at:]))


def fires(reference, fine, conversations):
    """Whether these conversations page, once the leading change of `fine` is excused."""
    lead = reference.compare(reference.score(fine)).changes[0]
    scores, fine = reference.score(conversations), [lead.pattern]
    fired = any(window.alerting for window in replayed(reference, scores * 5, fine=fine).windows)
    return reference.window_test.excusing(fine).compare(scores, Strictness()).drifted, fired


def test_a_new_step_is_fine_only_in_its_place_and_hides_no_other_fault(reference, clinic):
    added = [advertising(talk) for talk in clinic.healthy]
    assert fires(reference, added, added) == (False, False)
    assert fires(reference, added, [without_exchange(talk, "birth") for talk in added]) == (True, True)
    assert fires(reference, added, [advertising(talk) for talk in clinic.forked]) == (True, True)


@pytest.mark.parametrize("fine", [airline.unchecked, airline.failing])
def test_the_rules_that_a_fine_change_breaks_do_not_page_and_others_do(encoder, fine):
    reference = offscript.build_reference(airline.conversations(0, 80), encoder=encoder, name="airline")
    live = airline.conversations(100, 40)
    accepted = [fine(talk) for talk in live]
    assert fires(reference, accepted, accepted) == (False, False)
    for other in airline.doubled, airline.refused:
        assert fires(reference, accepted, [fine(other(talk)) for talk in live]) == (True, True)


def test_a_name_reaches_a_firing_alert_and_outlives_a_rebuild_as_a_mark_does(rig, clinic, changed, encoder):
    rig.run(renamed(changed[:40], "a"))
    text = name_step(rig, 2, NAME).json()["text"]
    assert 'change="\\"Verify \\"identity\\"\\" is missing"' in paged_for(rig)
    worst = rig.windows()[-1]["worst"][0]
    assert (worst["finding"], worst["expected"]) == (f'"{NAME}" is missing', [NAME])
    assert rig.conversation(worst["conversation_id"])["expected"] == [NAME]
    assert "Kwame. What" not in rig.http.get("/?view=references").text
    mark_leading(rig)

    assert text not in activate(rig, clinic.healthy, encoder).steps
    rig.run(renamed(changed[:40], "b"))
    assert rig.metric("drift_alerting") == 0
    (mark,) = rig.http.get("/v1/feedback").json()["changes"]
    assert (mark["description"], mark["silences"]) == (f'"{NAME}" is missing', True)
    rig.http.delete(f"/v1/feedback/changes/{mark['id']}")
    rig.run(renamed(changed[:20], "c"))
    assert "Verify" in paged_for(rig)

    activate(rig, changed[:60], encoder)
    assert [name["step"] for name in rig.http.get("/v1/feedback").json()["names"]] == [None]


def test_a_marked_conversation_outlasts_retention_but_not_deletion(rig, clinic):
    rig.run(renamed(clinic.healthy[:20], "=a/b"))
    for name, mark in ("=a/b-0", "wrong"), ("=a/b-0", "fine"), ("=a/b-1", "wrong"), ("=a/b-2", "fine"):
        rig.http.put(f"/v1/feedback/conversations/{name}", json={"mark": mark, "note": "@SUM(A1)\nwhy"})
    assert rig.http.delete("/v1/feedback/conversations/=a/b-2").status_code == 204
    with rig.parts.database.write() as connection:
        deletions.expire(connection, before=2e10, deletions_before=0)
        assert sorted(own.mark for own in marked_conversations(connection).values()) == ["fine", "wrong"]
    assert rig.conversation("=a/b-0")["mark"]["mark"] == "fine"
    assert rig.http.get("/v1/conversations/=a/b-2").status_code == 404

    rig.http.delete("/v1/conversations/=a/b-1")
    (line,) = rig.http.get("/v1/feedback/export").text.splitlines()
    assert json.loads(line)["conversation_id"] == "=a/b-0"
    (row,) = csv.DictReader(io.StringIO(rig.http.get("/v1/feedback/export?format=csv").text))
    assert (row["conversation_id"], row["note"]) == ("'=a/b-0", "'@SUM(A1)\nwhy")


@on_sqlite
def test_bad_feedback_is_refused_with_its_cause(rig, clinic):
    rig.run(renamed(clinic.healthy[:20], "a"))
    name_step(rig, 0, "Greet")
    answers = {
        "1 to 60 characters": name_step(rig, 1, "x" * 61),
        "control characters": name_step(rig, 1, "\x1b[31m"),
        "already called": name_step(rig, 1, "Greet"),
        "no step 99": name_step(rig, 99, "Pay"),
        "lists none": rig.http.post("/v1/feedback/changes", json={"window": 1, "rank": 1, "mark": "fine"}),
        "No conversation has": rig.http.put("/v1/feedback/conversations/b", json={"mark": "fine"}),
        "A note may": rig.http.put(
            "/v1/feedback/conversations/a-0", json={"mark": "fine", "note": "x" * 1001}
        ),
        "No mark": rig.http.delete("/v1/feedback/changes/1"),
    }
    assert [cause for cause, answer in answers.items() if cause not in answer.json()["detail"]] == []


@pytest.mark.parametrize("kind", ["changes", "conversations", "names"])
def test_of_two_copies_that_write_at_once_the_second_is_told(new_rig, changed, kind):
    copies = new_rig(), new_rig()
    copies[0].run(renamed(changed[:20], "a"))
    method, path, key, fixed = {
        "changes": (
            "POST",
            "",
            "note",
            {"window": copies[0].windows()[-1]["id"], "rank": 1, "mark": "wrong"},
        ),
        "conversations": ("PUT", "/a-0", "note", {"mark": "wrong"}),
        "names": ("POST", "", "name", {"workflow": WORKFLOW, "step": 2}),
    }[kind]

    def write(rig, words, **seen):
        return rig.http.request(method, f"/v1/feedback/{kind}{path}", json=fixed | {key: words}, params=seen)

    def stored():
        return copies[1].http.get("/v1/feedback").json()[kind]

    def undo(row, seen):
        return copies[1].http.delete(f"/v1/feedback/{kind}/{row.get('id', 'a-0')}", params={"seen": seen})

    with ThreadPoolExecutor() as pool:
        answers = pool.map(partial(write, seen=0), copies, ["Ann's", "Bob's"])
    won, lost = sorted(answers, key=lambda answer: answer.status_code)
    first, at = won.json(), "named_at" if kind == "names" else "marked_at"
    assert (lost.status_code, stored()) == (409, [first])
    assert first[key] in lost.json()["detail"]

    assert write(copies[1], "Read it", seen=first[at]).is_success
    last = write(copies[0], "From a script").json()
    assert (undo(last, first[at]).status_code, stored()) == (409, [last])
    assert (undo(last, last[at]).status_code, stored()) == (204, [])
