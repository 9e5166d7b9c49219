"""Declared rules in the commands, the guard and the service, with the real encoder."""

import json
from dataclasses import replace

import pytest
from sqlalchemy import update
from typer.testing import CliRunner

import offscript
from offscript import Turn
from offscript.cli import app
from offscript.references.building import to_bytes
from offscript.store import schema
from tests.support import airline
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed, without_exchange, write_lines

RULES = """\
rules:
  - name: look-up-first
    step: [cancel_*, change_*]
    after: get_booking
    same: booking_id
  - name: ask-first
    step: [cancel_*, change_*]
    confirmed: true
    tolerate: 0.1
"""
GOOD = [talk for talk in airline.conversations(0, 60) if airline.writes(talk)][:40]
BAD = renamed([airline.unchecked(GOOD[0]), airline.refused(GOOD[1])], "bad")


@pytest.fixture
def rules_file(tmp_path):
    (tmp_path / "rules.yaml").write_text(RULES)
    return tmp_path / "rules.yaml"


def endings(rig):
    return [incident["ending"] for incident in rig.http.get("/v1/incidents").json()["incidents"]]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_check_fails_only_for_a_rule_that_is_broken_more_than_it_tolerates(tmp_path, rules_file):
    tolerated = run("check", write_lines(tmp_path / "a.jsonl", GOOD + BAD[1:]), "--rules", rules_file)
    assert (tolerated.exit_code, tolerated.stdout.count("ask-first: broken in 1 conversation")) == (0, 1)
    result = run("check", write_lines(tmp_path / "b.jsonl", GOOD + BAD), "--rules", rules_file, "--json")
    found = [(v["rule"], v["conversation_id"], v["turn"]) for v in json.loads(result.stdout)["violations"]]
    assert (result.exit_code, found) == (1, [("look-up-first", "bad-0", 8), ("ask-first", "bad-1", 9)])


def test_a_step_that_never_occurs_is_reported_with_the_nearest_tool(tmp_path, rules_file):
    rules_file.write_text(
        "[{name: a, step: cancel_bookng, at_most: 1}, {name: b, step: erase, never: true},"
        " {name: c, step: change_flight, after: get_booking, same: code},"
        """ {name: d, step: change_flight, only_if: "calls.all(c, 'get_bokking' != c.tool)"}]"""
    )
    result = run("check", write_lines(tmp_path / "a.jsonl", GOOD), "--rules", rules_file)
    assert result.exit_code == 0
    assert result.stderr.splitlines() == [
        "The rule a names cancel_bookng, which never occurs. Did you mean cancel_booking?",
        "The rule c names the argument code, which never occurs. Is it a typo?",
        "The rule d names get_bokking, which never occurs. Did you mean get_booking?",
    ]


def test_a_spoken_step_is_found_in_its_many_wordings(rules_file, clinic):
    rules_file.write_text('[{name: verify, step: {says: "What is your date of birth?"}, required: true}]')
    lacking = [without_exchange(talk, "birth") for talk in clinic.healthy]
    asking = [talk for talk, cut in zip(clinic.healthy, lacking, strict=True) if talk != cut]
    rules = offscript.load_rules(rules_file)
    assert (rules.check(asking), len(rules.check(lacking))) == ([], len(lacking))


def test_a_reference_and_its_log_suggest_rules_that_the_log_then_passes(tmp_path, encoder):
    log = write_lines(tmp_path / "log.jsonl", past := GOOD + BAD)
    offscript.save_reference(offscript.build_reference(past, encoder=encoder), tmp_path / "reference")
    drafted = run("rules", "suggest", log).stdout
    assert run("rules", "suggest", tmp_path / "reference").stdout == drafted
    (tmp_path / "drafted.yaml").write_text(drafted)
    words = [one.rule.in_words() for one in offscript.load_rules(tmp_path / "drafted.yaml").declared]
    assert "cancel_booking comes only after get_booking has succeeded with the same booking_id" in words
    assert "change_flight is called only once the user has agreed" in words
    assert "get_user is called only once the user has agreed" not in words
    assert any("user id" in rule and rule.endswith("is always said") for rule in words)
    assert drafted.index("support 42, exceptions 0") < drafted.index("exceptions 1")
    assert run("check", log, "--rules", tmp_path / "drafted.yaml").exit_code == 0


def test_a_backtest_says_when_a_rule_would_have_paged(tmp_path, rules_file):
    past = [*GOOD[:10], *BAD, *GOOD[10:]]
    timed = [talk.as_json() | {"timestamp": 1_772_442_000 + 600 * n} for n, talk in enumerate(past)]
    log = write_lines(tmp_path / "log.jsonl", timed)
    arguments = ["backtest", log, "--rules", rules_file, "--window", 10]
    (alert,) = json.loads(run(*arguments, "--json").stdout)["rule_alerts"]
    assert (alert["rule"], alert["fired_at"], alert["resolved_at"]) == (
        "look-up-first",
        timed[10]["timestamp"],
        timed[20]["timestamp"],
    )
    result = run(*arguments, "--html", tmp_path / "report.html")
    assert (result.exit_code, "would have fired at 2026-03-02 10:40" in result.stdout) == (0, True)
    assert "Fires on bad-0" in (tmp_path / "report.html").read_text()


@on_sqlite
@pytest.mark.parametrize("has_reference", [False, True])
def test_the_guard_names_the_rule_that_a_proposed_call_would_break(new_rig, rules_file, has_reference):
    rig = new_rig(reference=[], rules=[rules_file])
    if has_reference:
        rig.http.post("/v1/references", content=to_bytes(offscript.build_reference(GOOD, name="airline")))

    def ask(call):
        so_far = replace(GOOD[0], turns=(*GOOD[0].turns[:9], call))
        return rig.http.post("/v1/guard", json=so_far.as_json()).json()

    right = GOOD[0].turns[9]
    kept, broken = (
        ask(Turn(right.role, right.text, right.arguments)),
        ask(Turn(right.role, right.text, {"booking_id": "X"})),
    )
    assert (kept["off_track"], kept["violations"], bool(kept["next_steps"])) == (False, [], has_reference)
    assert (broken["off_track_turn"], broken["workflow"]) == (9, "airline")
    assert [(one["rule"], one["turn"]) for one in broken["violations"]] == [("look-up-first", 9)]


def test_the_service_counts_each_violation_once_and_every_copy_agrees(new_rig, rules_file):
    rig = new_rig(reference=[], rules=[rules_file])
    rig.run(GOOD)
    assert (rig.metric("rule_violations_total"), rig.metric("rule_alerting")) == (0, 0)
    rig.run(BAD)
    assert rig.metric("conversations_unmatched_total") == 0
    rig.http.post("/v1/references", content=to_bytes(offscript.build_reference(GOOD, name="airline")))
    rig.settle()
    other = new_rig(reference=[])
    assert other.conversation("bad-0")["status"] == "scored"
    for name, alerting in (("look-up-first", 1), ("ask-first", 0)):
        labels = {"workflow": "airline", "agent_version": "unknown", "rule": name}
        assert [other.metric(f"rule_{m}", **labels) for m in ("violations_total", "alerting")] == [
            1,
            alerting,
        ]
    (found,) = other.http.get("/v1/violations?rule=ask-first").json()["violations"]
    assert (found["conversation_id"], found["turn"]) == ("bad-1", 9)
    other.http.delete("/v1/conversations/bad-1")
    assert [row.rule for row in other.rows(schema.violations)] == ["look-up-first"]


def test_an_edit_takes_effect_at_once_and_a_restart_does_not_undo_it(new_rig, rules_file):
    def active(rig):
        return [v["version"] for v in rig.http.get("/v1/rules").json()["versions"] if v["active"]]

    rig = new_rig(reference=[], rules=[rules_file])
    rig.run(GOOD[:20] + BAD)
    refused = rig.http.post("/v1/rules", content=RULES.replace("same:", "sane:"))
    assert (refused.status_code, "line 5" in refused.json()["detail"]) == (400, True)
    assert (active(rig), rig.metric("rule_alerting")) == ([1], 1)
    rig.http.post("/v1/rules", content=RULES.replace("after: get_booking", "after: get_bokking"))
    assert (rig.metric("rule_alerting"), rig.metric("rule_violations_total")) == (0, 2)
    assert endings(rig) == ["rule_changed"]
    rig.run(GOOD[20:])
    assert "No conversation has had get_bokking" in rig.http.get("/?view=rules").text
    assert active(new_rig(reference=[], rules=[rules_file])) == [2]
    for text, version in ((RULES + "# edited\n", 3), (RULES, 1)):
        rules_file.write_text(text)
        assert active(new_rig(reference=[], rules=[rules_file])) == [version]
    assert rig.http.post("/v1/rules/versions/2/activate").json()["active"]
    assert "get_bokking" in rig.http.get("/v1/rules/versions/2/file").text


def test_violations_of_an_earlier_definition_are_told_from_the_rule_s_own(new_rig, rules_file):
    def superseded():
        found = rig.http.get("/v1/violations?rule=look-up-first").json()["violations"]
        names = {one["conversation_id"] for one in found if one["superseded"]}
        assert rig.http.get("/?view=rules").text.count("Earlier definition") == len(names)
        assert ("since edited" in rig.http.get("/?conversation=bad-0").text) == ("bad-0" in names)
        return names

    rig = new_rig(reference=[], rules=[rules_file])
    rig.run(BAD)
    rig.http.post("/v1/rules", content=RULES.replace("same:", "severity: info\n    same:"))
    assert superseded() == set()
    rig.http.post("/v1/rules", content=RULES.replace("after: get_booking", "after: get_bokking"))
    rig.run(renamed(BAD[:1], "new"))
    assert superseded() == {"bad-0"}
    rig.http.post("/v1/rules/versions/1/activate")
    assert superseded() == {"new-0"}


def test_a_backtest_is_not_green_while_a_rule_is_untested(tmp_path, rules_file, reference_file, clinic):
    def report(step):
        rules_file.write_text(f"[{{name: once, step: {step}, at_most: 9}}]")
        given = "--reference", reference_file, "--rules", rules_file, "--window", 20
        said = run("backtest", log, *given, "--html", tmp_path / "report.html").stdout
        page = (tmp_path / "report.html").read_text()
        return 'notice ok" id="summary' in page, 'id="untested"' in page, "1 rule went untested" in said

    log = write_lines(tmp_path / "log.jsonl", clinic.healthy)
    assert report('{says: "What is your date of birth?"}') == (True, False, False)
    assert report("no_such_tool") == (False, True, True)


@on_sqlite
def test_a_workflow_s_own_rules_replace_the_general_ones_and_labels_are_bounded(new_rig, rules_file):
    rig = new_rig(reference=[], rules=[rules_file], max_agent_versions=2)
    rig.http.post("/v1/rules", content="{workflow: hotel, rules: [{name: own, step: get_user, never: true}]}")
    rig.run(renamed(BAD[:1], "hotel", workflow="hotel"))
    for number in range(4):
        rig.run(renamed(BAD[:1], f"trip{number}", agent_version=str(number)))
    states = rig.http.get("/v1/rules").json()["rules"]
    assert {
        (s["workflow"], s["agent_version"], s["rule"]): s["violations"] for s in states if s["violations"]
    } == {
        ("hotel", "unknown", "own"): 1,
        ("airline", "0", "look-up-first"): 1,
        ("airline", "1", "look-up-first"): 1,
        ("airline", "other", "look-up-first"): 2,
    }


def test_a_broken_rule_has_an_incident_like_any_other(new_rig, rules_file):
    rig = new_rig(reference=[], rules=[rules_file])
    broken = renamed(map(airline.refused, GOOD[:12]), "bad", metadata={"channel": "voice"})
    # The first are tolerated when they come, and listed once the alert fires.
    for part in GOOD[:10], broken[:2], broken[2:], renamed(GOOD, "good", metadata={"channel": "chat"}):
        rig.run(part)
    (incident,) = rig.http.get("/v1/incidents").json()["incidents"]
    assert [incident[key] for key in ("rule", "affected", "conversations", "ending")] == [
        "ask-first",
        12,
        52,
        None,
    ]
    assert rig.metric("rule_incident_id", rule="ask-first") == incident["id"]
    assert "channel=voice" in rig.http.get("/v1/incidents/1").json()["concentrations"][0]["description"]
    rows = list(map(json.loads, rig.http.get("/v1/incidents/1/export").text.splitlines()))
    assert [row["conversation_id"] for row in rows] == [talk.conversation_id for talk in broken[::-1]]
    shown = rig.conversation("bad-0")
    assert shown["incidents"] == [{"id": 1, "affected": 12}]
    assert shown["violations"] == [
        {"rule": "ask-first", **{key: rows[-1][key] for key in ("conversation_id", "turn", "description")}}
    ]
    first_screen = rig.http.get("/").text
    assert ("breaks the rule ask-first" in first_screen, "Nothing has been scored" in first_screen) == (
        True,
        False,
    )
    assert "10% that are tolerated" in rig.http.get("/?incident=1").text


def test_a_rule_s_alert_ends_with_its_only_violation_or_with_its_version(new_rig, rules_file):
    rig = new_rig(reference=[], rules=[rules_file])
    rig.run(GOOD[:5] + BAD[:1])
    rig.http.delete("/v1/conversations/bad-0")
    assert (endings(rig), rig.metric("rule_alerting")) == (["deleted"], 0)
    rig.run(renamed(BAD[:1], "again"))
    with rig.parts.database.write() as connection:
        tallies = schema.rule_tallies
        connection.execute(update(tallies).values(last_checked_at=tallies.c.last_checked_at - 7_200))
    rig.settle()
    assert rig.metric("rule_alerting") == 1
    rig.run(renamed(GOOD[:1], "new", agent_version="2"))
    assert (endings(rig), rig.metric("rule_alerting")) == (["retired", "deleted"], 0)


@on_sqlite
def test_a_rule_that_is_removed_exports_the_end_of_its_alert(new_rig, rules_file):
    rig = new_rig(reference=[], rules=[rules_file])
    rig.run(BAD[:1])
    rig.http.post("/v1/rules", content="rules: []")
    assert (endings(rig), rig.metric("rule_alerting", rule="look-up-first")) == (["rule_changed"], 0)


@on_sqlite
def test_workflows_past_the_limit_on_labels_still_alert(new_rig, rules_file):
    rig = new_rig(reference=[], rules=[rules_file], max_agent_versions=2)
    rig.http.post("/v1/rules", content="{workflow: hotel, rules: [{name: own, step: get_user, never: true}]}")
    for name in "a", "b", "c", "hotel":
        rig.run(renamed(BAD[:1], name, workflow=name))
    assert [rig.metric("rule_alerting", workflow=name) for name in ("a", "b", "other", "hotel")] == [
        1,
        1,
        1,
        1,
    ]
