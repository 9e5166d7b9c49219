"""Two versions of an agent, compared with no reference."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from offscript import OffscriptError, Turn
from offscript.operations.comparison import Version, compare_versions
from offscript.references.conditions import OutcomeField
from offscript.references.embedding import checked
from offscript.rules.parsing import rules_in
from offscript.views import as_json
from tests.support import airline
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed, without_exchange

OLD, NEW = airline.conversations(0, 50), airline.conversations(100, 50)
# Too short to fit a detector to, and so quick to compare.
BRIEF = [replace(talk, turns=talk.turns[:1]) for talk in airline.conversations(0, 100)]
LOOK_UP = "rules:\n- {name: look-up, step: [cancel_booking, change_flight], after: get_booking}\n"


@pytest.fixture
def compare(encoder):
    def run(old, new, outcome=None, rules=None):
        field, declared = (
            outcome and OutcomeField(outcome),
            rules and rules_in(rules, "rules", lambda: encoder),
        )
        both = Version("1.0", old), Version("2.0", new)
        return as_json(compare_versions(*both, encoder, outcome=field, rules=declared))

    return run


def ended(talks, *counted):
    """Takes pairs of a count and a value. The conversations after those lack the field."""
    values = [value for count, value in counted for _ in range(count)]
    marked = [replace(talk, metadata={"ending": value}) for talk, value in zip(talks, values, strict=False)]
    return marked + talks[len(marked) :]


def rows(changes):
    return [(c["description"], c["old_share"], c["new_share"], c["beyond_chance"]) for c in changes]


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


def test_a_fall_in_successes_comes_before_the_rules_and_the_steps(compare):
    old = ended(airline.conversations(0, 100), (73, True), (27, False))
    new = ended(list(map(airline.unchecked, airline.conversations(100, 100))), (35, True), (65, False))
    result = compare(old, new, "ending", LOOK_UP)
    outcome, rule, step = result["changes"][:3]
    assert result["summary"].startswith(
        "The results differ: ending=true in 35%, down from 73%; the rule look-up"
    )
    assert result["summary"].endswith("The procedure differs.")
    assert rows([outcome]) == [("ending=true", 0.73, 0.35, True)]
    assert outcome["interval"] == pytest.approx([-0.495, -0.244], abs=0.002)
    failed = {("new", talk.conversation_id) for talk in new[35:]}
    assert [(e["version"], e["conversation_id"]) in failed for e in outcome["examples"]] == [True] * 3
    assert rows([rule]) == [("the rule look-up is broken", 0, sum(map(airline.writes, new)) / 100, True)]
    assert {example["said"] for example in rule["examples"]} <= set(airline.WRITES)
    assert (step["step"], result["measures"]) == ("get_booking", [outcome, rule])


@pytest.mark.parametrize(
    ("written", "good", "bad", "lead"),
    [
        ("ending", 1.0, 0, "ending=1"),
        ("metadata.ending", "True", False, "metadata.ending=true"),
        ("ending", "resolved", "escalated", "ending=resolved"),
        ("ending>=4", "5", 3.5, "ending>=4"),
    ],
)
def test_an_outcome_is_a_flag_a_label_or_a_condition(compare, written, good, bad, lead):
    result = compare(ended(BRIEF, (73, good), (27, bad)), ended(BRIEF, (35, good), (65, bad)), written)
    assert (result["status"], rows(result["changes"])[0]) == ("different", (lead, 0.73, 0.35, True))
    assert "procedure" not in result["summary"]


def test_a_conversation_without_the_outcome_is_no_failure(compare):
    old = ended(OLD, (40, True), (10, False))
    result = compare(old, ended(NEW, (24, True), (6, False), (5, "")), "ending")
    assert result["status"] == "same"
    assert rows(result["measures"]) == [
        ("ending=true", 0.8, 0.8, False),
        ("ending is not logged", 0, 0.4, None),
    ]
    unknown = compare(old, NEW, "ending")
    assert unknown["status"] == "too_little_data"
    assert "with the outcome, so 30 more of 2.0" in unknown["summary"]


def test_a_log_may_name_only_the_exceptions(compare):
    result = compare(ended(BRIEF, (5, "lost")), ended(BRIEF, (40, "lost")), "ending!=lost")
    assert rows(result["changes"]) == [("ending!=lost", 0.95, 0.6, True)]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("endng", "No conversation has the field 'endng'; these occur: ending"),
        ("ending", "has 11 values"),
        ("ending=resolved", "None of 200 conversations has ending=resolved"),
        ("ending>=", "Cannot read the condition"),
    ],
)
def test_an_outcome_that_cannot_be_counted_is_an_error(compare, written, words):
    with pytest.raises(OffscriptError, match=words):
        compare(ended(BRIEF, *((1, n) for n in range(11))), BRIEF, written)


def test_among_many_rules_it_takes_more_to_be_beyond_chance(compare):
    def calling(talks, tools):
        return [replace(t, turns=(*t.turns, *(Turn("tool_call", tool) for tool in tools))) for t in talks]

    others = [f"tool_{n}" for n in range(19)]
    rules = "".join(f"- {{name: {tool}, step: {tool}, at_most: 0}}\n" for tool in ("wipe", *others))
    for also_broken, is_beyond in (([], True), (others, False)):
        old = calling(BRIEF[:1], also_broken) + BRIEF[1:]
        result = compare(old, calling(BRIEF[:8], ["wipe"]) + old[:1] + BRIEF[9:], rules=rules)
        assert ("the rule wipe is broken", 0, 0.08, is_beyond) in rows(result["measures"])
        assert sum(one["kind"] == "rule" for one in result["measures"]) == 21


def test_a_rule_that_is_misspelt_or_cannot_judge_does_not_pass_for_kept(compare):
    rules = """
    - {name: typo, step: cancel_boking, after: get_booking}
    - {name: to-oslo, step: [cancel_booking, change_flight], only_if: 'last.get_booking.to == "Oslo"'}
    """
    without_results = [
        replace(t, turns=tuple(replace(turn, result=None) for turn in t.turns)) for t in NEW[:5]
    ]
    found = {one["description"]: one for one in compare(OLD[:5], without_results, rules=rules)["measures"]}
    assert "the rule typo is broken (neither version has cancel_boking)" in found
    unjudged = found["the rule to-oslo cannot be judged"]
    assert (unjudged["old_share"], unjudged["new_share"]) == (0, sum(map(airline.writes, NEW[:5])) / 5)


def test_conversations_that_the_agent_never_answered_are_compared(compare):
    result = compare(OLD, partly(lambda talk: replace(talk, turns=talk.turns[:1])))
    assert rows(result["changes"]) == [("the agent never answers", 0, 0.4, True)]
    assert (result["new"]["conversations"], result["new"]["left_out"]) == (50, 0)
    assert (
        compare(OLD, BRIEF)["summary"] == "The results differ: the agent never answers in 100%, up from 0%."
    )


def test_users_are_said_to_differ_only_if_their_first_turns_do(compare):
    def with_start(talks, *start, since):
        return [replace(t, turns=(*t.turns[: since - len(start)], *start, *t.turns[since:])) for t in talks]

    question = Turn("agent", "What is your home address?")
    answer = Turn("user", "I live at 14 Harbour Street in Bergen, on the second floor, above the bakery.")
    asked_later = with_start(OLD, question, answer, since=3)
    asked_first = [replace(talk, turns=(question, answer, *talk.turns)) for talk in OLD]
    for new in (asked_later, asked_first):
        result = compare(OLD, new)
        assert (result["traffic_changed"], "Users" in result["summary"]) == (False, False)
    bookings = [*map(airline.new_booking, range(25)), *NEW[:25]]
    assert "Users open with other requests." in compare(OLD, bookings)["summary"]


def test_rules_for_another_workflow_are_refused(compare):
    with pytest.raises(OffscriptError, match="for the workflow 'hotel'"):
        compare(BRIEF, BRIEF, rules=f"workflow: hotel\n{LOOK_UP}")


def test_many_rules_that_are_each_seldom_broken_add_up(compare):
    rules = "".join(f"- {{name: r{n}, step: tool_{n}, never: true}}\n" for n in range(10))
    careless = [replace(t, turns=(Turn("tool_call", f"tool_{n % 10}"),)) for n, t in enumerate(BRIEF[:20])]
    polite = [replace(talk, turns=(Turn("agent", "Hello."),)) for talk in BRIEF[:20]]
    assert rows(compare(polite[:4], careless, rules=rules)["changes"]) == [
        ("some rule is broken", 0, 1, True)
    ]


@on_sqlite
def test_stored_versions_are_held_to_the_rules_in_force(rig):
    old = ended(OLD[:12], (12, True))
    new = ended([*map(airline.unchecked, NEW[:9]), *BRIEF[:3]], (12, False))
    rig.http.post("/v1/rules", content=LOOK_UP).raise_for_status()
    rig.run([*renamed(old, "a", agent_version="1.0"), *renamed(new, "b", agent_version="2.0")])
    assert rig.http.get("/v1/compare?old=1.0&new=2.0").json()["status"] == "too_little_data"
    found = rig.http.get("/v1/compare?old=1.0&new=2.0&outcome=ending&rules=true").json()
    assert [one["kind"] for one in found["measures"]] == ["outcome", "rule", "no_reply"]
    page = rig.http.get("/?view=compare&old=1.0&new=2.0&outcome=ending").text
    assert found["summary"] in page
    assert "within chance" in page
    answer = rig.http.get("/v1/compare?old=1.0&new=2.0&outcome=rating")
    assert (answer.status_code, "these occur: ending" in answer.json()["detail"]) == (400, True)
