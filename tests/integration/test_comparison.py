"""Two versions of an agent, compared with no reference."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from offscript import Turn
from offscript.operations.comparison import Version, compare_versions
from offscript.references.embedding import checked
from offscript.views import as_json
from tests.support import airline
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed, without_exchange

OLD, NEW = airline.conversations(0, 50), airline.conversations(100, 50)


@pytest.fixture
def compare(encoder):
    return lambda old, new: as_json(compare_versions(Version("1.0", old), Version("2.0", new), encoder))


def partly(fault, talks=NEW):
    return [*map(fault, talks[:20]), *talks[20:]]


def test_two_halves_of_one_agent_are_the_same(compare):
    result = compare(OLD, NEW)
    assert (result["status"], result["different"], result["changes"]) == ("same", False, [])


def test_a_lost_step_leads_with_its_size_and_its_conversations(compare):
    result = compare(OLD, partly(airline.unchecked))
    lead = result["changes"][0]
    assert result["status"] == "different"
    assert (lead["kind"], lead["step"], lead["old_share"], lead["new_share"]) == (
        "vanished",
        "get_booking",
        1,
        0.6,
    )
    assert -0.6 < lead["interval"][0] < -0.4 < lead["interval"][1] < -0.2
    showing = lead["showing"]
    assert (showing["old_share"], showing["new_share"], showing["difference"]) == pytest.approx((0, 0.4, 0.4))
    assert showing["interval"] == pytest.approx([-end for end in reversed(lead["interval"])])
    faulty = {("new", talk.conversation_id, 6) for talk in NEW[:20]}
    examples = {(e["version"], e["conversation_id"], e["turn"]) for e in lead["examples"]}
    assert len(examples) == 3
    assert examples <= faulty


def test_a_step_that_the_old_version_never_took_is_named(compare):
    lead = compare(list(map(airline.unchecked, OLD)), NEW)["changes"][0]
    assert (lead["kind"], lead["step"], lead["old_share"], lead["new_share"]) == (
        "appeared",
        "get_booking",
        0,
        1,
    )
    assert lead["interval"][0] > 0.8
    assert (lead["description"], lead["showing"]["new_share"]) == (
        "the tool get_booking appears more often",
        1,
    )
    assert [(example["version"], example["turn"]) for example in lead["examples"]] == [("old", 6)] * 3


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(airline.doubled, "doubled"), (airline.refused, "refused"), (airline.failing, "failed")],
)
def test_a_rule_is_seen_to_break_and_to_be_mended(compare, fault, kind):
    for old, new, sign, shown_in in ((OLD, partly(fault), 1, "new"), (partly(fault), OLD, -1, "old")):
        change = next(c for c in compare(old, new)["changes"] if c["kind"] == kind)
        assert sign * change["difference"] > 0.1
        assert change["interval"][0] < change["difference"] < change["interval"][1]
        assert change["examples"][0]["version"] == shown_in


def test_a_tool_that_often_failed_before_is_seen_to_fail_more(compare):
    def failing(talks, count):
        def marked(talk):
            turns = (replace(t, result="Error: busy") if t.text == "get_user" else t for t in talk.turns)
            return replace(talk, turns=tuple(turns))

        return [*map(marked, talks[:count]), *talks[count:]]

    changes = compare(failing(OLD, 12), failing(NEW, 40))["changes"]
    assert ("failed", "get_user", 0.24, 0.8) in [
        (c["kind"], c["step"], c["old_share"], c["new_share"]) for c in changes
    ]


def test_too_little_data_says_how_much_more_unless_the_difference_is_plain(compare):
    cut_short = [replace(talk, finished=False) for talk in NEW[12:]]
    result = compare(OLD, NEW[:12] + cut_short)
    assert (result["status"], result["old"]["more_needed"]) == ("too_little_data", 0)
    assert result["new"] == {"name": "2.0", "conversations": 12, "left_out": 38, "more_needed": 18}
    assert "18 more of 2.0" in result["summary"]
    assert compare(OLD, list(map(airline.unchecked, NEW[:12])))["status"] == "different"
    assert "25 more of 1.0 and 30 more of 2.0" in compare(OLD[:5], [])["summary"]


def test_the_route_compares_stored_versions_and_names_what_is_not_there(rig, clinic):
    old, new = clinic.reference[:30], [without_exchange(c, "birth") for c in clinic.reference[30:60]]
    rig.run([*renamed(old, "a", agent_version=None), *renamed(new, "b", agent_version="2.0")])
    found = rig.http.get("/v1/compare?old=unknown&new=2.0").json()
    assert (found["workflow"], found["status"]) == ("clinic_appointment", "different")
    assert "birth" in found["changes"][0]["description"]
    for query, status, words in (
        ("old=unknown&new=3.0", 404, "'3.0'; found ['unknown', '2.0']"),
        ("old=unknown&new=2.0&workflow=dentist", 404, "found ['clinic_appointment']"),
        ("old=2.0&new=2.0", 400, "two different versions"),
    ):
        answer = rig.http.get(f"/v1/compare?{query}")
        assert (answer.status_code, words in answer.json()["detail"]) == (status, True)


@on_sqlite
def test_a_name_reaches_the_step_that_a_stored_version_words_differently(rig, reference, clinic):
    step = next(text for text in reference.steps if "birth" in text)
    name = {"workflow": "clinic_appointment", "step": step, "name": "Verify identity"}
    rig.http.post("/v1/feedback/names", json=name).raise_for_status()
    question = Turn("agent", "May I have your birth date, please?")
    old = [
        replace(
            talk, turns=tuple(question if t.role == "agent" and "birth" in t.text else t for t in talk.turns)
        )
        for talk in clinic.reference[:30]
    ]
    new = [without_exchange(talk, "birth") for talk in clinic.healthy[:30]]
    rig.run([*renamed(old, "a", agent_version="1.0"), *renamed(new, "b", agent_version="2.0")])
    for query, words in (("old=1.0&new=2.0", "is missing"), ("old=2.0&new=1.0", "appears more often")):
        lead = rig.http.get(f"/v1/compare?{query}").json()["changes"][0]
        assert (lead["description"], lead["step"]) == (f'"Verify identity" {words}', question.text)
    assert "Verify identity" in rig.http.get("/?view=compare&old=1.0&new=2.0").text


@on_sqlite
def test_without_text_it_says_that_it_needs_text(new_rig, clinic):
    rig = new_rig(keep_text=False)
    rig.run([c for name in "ab" for c in renamed(clinic.healthy[:2], name, agent_version=name)])
    for copy in (rig, new_rig(keep_text=True)):
        assert "needs text" in copy.http.get("/v1/compare?old=a&new=b").json()["detail"]
        assert "needs text" in copy.http.get("/?view=compare&old=a&new=b").text


def test_other_words_are_reported_and_are_the_same_procedure(compare, clinic):
    lines = (Path(__file__).parents[1] / "reworded" / "clinic_appointment.jsonl").read_text().splitlines()
    reworded = checked(map(json.loads, lines))
    taken = {talk.conversation_id for talk in reworded}
    old = [talk for talk in clinic.reference + clinic.healthy if talk.conversation_id not in taken]
    result = compare(old, reworded)
    assert (result["status"], result["different"], result["changes"]) == ("reworded", False, [])
