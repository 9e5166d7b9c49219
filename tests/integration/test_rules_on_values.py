"""What the commands and the service show of rules on values."""

import json

import pytest

from offscript.store import schema
from offscript_consumers import limits
from tests.support.offscript import invoke
from tests.support.processes import ROOT
from tests.support.rig import on_sqlite
from tests.support.traffic import write_lines

RULES = ROOT / "tests/cases/values/rules.yml"
LOG = RULES.with_name("conversations.jsonl")
CASES = {case["conversation_id"]: case for case in map(json.loads, LOG.read_text().splitlines())}
MASKED = "it looks inside a masked value, [email]"


def talk(name, *calls):
    turns = [
        {"role": "tool_call", "text": tool, "arguments": a, "result": result} for tool, a, result in calls
    ]
    return {"conversation_id": name, "turns": [{"role": "user", "text": "Hello."}, *turns]}


def case(name, new_name=None):
    return {"conversation_id": new_name or name, "turns": CASES[name]["turns"]}


def fared(rig, rule):
    return next(one for one in rig.http.get("/v1/rules").json()["rules"] if one["rule"] == rule)


@pytest.mark.parametrize("command", ["check", "backtest"])
def test_the_commands_give_the_values_and_say_what_was_not_judged(command):
    said = " ".join(invoke(command, LOG, "--rules", RULES).stdout.split())
    assert "reserved-loan, turn 2: renew_loan needs get_loan's holds to be 0, and it was 2" in said
    assert "and 1 rule could not always be judged" in said
    assert f"students-only: not judged in 1 conversation masked-email, turn 2: {MASKED}" in said


def test_the_report_gives_the_values_and_says_what_was_not_judged(tmp_path):
    invoke("backtest", LOG, "--rules", RULES, "--html", tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text()
    assert ("and it was 2" in report, MASKED in report, report.count("Partly judged")) == (True, True, 1)


def test_a_conversation_that_is_not_judged_counts_as_neither_kept_nor_broken(new_rig, tmp_path):
    log = [case("masked-email", f"m{n}") for n in range(3)] + [talk("blind", ("book_room", {}, "ok"))]
    checked = invoke("check", write_lines(tmp_path / "log.jsonl", log), "--rules", RULES, "--json")
    rule = json.loads(checked.stdout)["rules"][-1]
    assert (rule["conversations"], rule["not_judged"], rule["share"]) == (1, 3, 1)

    rig = new_rig(reference=[], rules=[RULES])
    rig.run(log[:3])
    assert rig.metric("rule_alerting", rule="students-only") == 0
    assert rig.metric("rule_not_judged_total", rule="students-only") == 3
    assert '<span class="pill doubtful">Not judged</span>' in rig.http.get("/?view=rules").text
    assert MASKED in rig.http.get("/?view=conversations&finding=not_judged").text
    assert MASKED in rig.http.get("/?conversation=m0").text
    shown = rig.conversation("m0")
    assert (shown["violations"], [one["description"] for one in shown["not_judged"]]) == ([], [MASKED])
    rig.run(log[3:])
    rule = fared(rig, "students-only")
    assert (rule["conversations"], rule["broken"], rule["not_judged"], rule["alerting"]) == (1, 1, 3, True)
    assert rig.metric("rule_info", rule="students-only", severity="warning") == 1


@on_sqlite
def test_an_incident_lists_the_broken_turn_and_not_one_that_was_not_judged(new_rig):
    rig, booking = new_rig(reference=[], rules=[RULES]), ("book_room", {}, "ok")
    readers = [("get_reader", {}, json.dumps({"email": email})) for email in ("ann@college.edu", "none")]
    rig.run([talk("both", readers[0], booking, readers[1], booking)])
    (listed,) = rig.http.get("/v1/incidents/1/conversations").json()["conversations"]
    assert (listed["turn"], fared(rig, "students-only")["not_judged"]) == (4, 0)


@pytest.mark.parametrize("was_kept", [False, True])
def test_without_keep_text_a_description_has_no_value(new_rig, was_kept):
    loan = talk("loan", ("get_loan", {}, '{"holds": "Zanzibar"}'), ("renew_loan", {}, "ok"))
    again = talk("again", *[("search", {"title": "Zanzibar"}, "ok")] * 3)
    rig = new_rig(reference=[], rules=[RULES], keep_text=was_kept)
    rig.run([loan, again, case("invented-branch"), case("masked-email")])
    assert rig.http.get("/v1/violations").text.count("Zanzibar") == 3 * was_kept
    (rig := new_rig(reference=[], keep_text=False)).sweep()
    # Turns that were stored earlier still wait a day for a reference.
    assert "Zanzibar" not in (str(rig.rows(schema.violations)) if was_kept else rig.dump())
    (shown,) = rig.conversation("loan")["violations"]
    assert shown["description"] == fared(rig, shown["rule"])["description"]
    assert len(rig.conversation("masked-email")["not_judged"]) == 1


@on_sqlite
@pytest.mark.parametrize("write", [json.dumps, lambda books: " ".join(book["code"] for book in books)])
def test_a_long_result_is_judged_whole_and_a_longer_one_is_not_judged(new_rig, tmp_path, write):
    found = (
        "last.get_shelf.exists(b, b.code == args.book)"
        if write is json.dumps
        else "last.get_shelf.contains(args.book)"
    )
    (rules := tmp_path / "rules.yml").write_text(
        json.dumps([{"name": "a", "step": "lend", "only_if": found}])
    )
    shelves = [write([{"code": f"{'b' * 60}{n}z"} for n in range(count)]) for count in (600, 1_200)]
    assert 32_000 < len(shelves[0]) < limits.RESULT_CHARACTERS < len(shelves[1])
    log = [
        talk(name, ("get_shelf", {}, shelves[size]), ("lend", {"book": f"{'b' * 60}{book}z"}, "ok"))
        for name, size, book in [("last", 0, 599), ("absent", 0, 600), ("cut", 1, 1_199)]
    ]
    checked = json.loads(
        invoke("check", write_lines(tmp_path / "log", log), "--rules", rules, "--json").stdout
    )
    (rig := new_rig(reference=[], rules=[rules])).run(log)
    guarded = [rig.http.post("/v1/guard", json=one).json() for one in log]
    for answers in [checked], guarded, [rig.conversation(one["conversation_id"]) for one in log]:
        for key, name in ("violations", "absent"), ("not_judged", "cut"):
            assert [one["conversation_id"] for answer in answers for one in answer[key]] == [name]
    assert rig.conversation("last")["turns"][1]["result"] == shelves[0]


def test_a_field_that_never_occurs_is_reported_with_the_nearest(new_rig, tmp_path):
    nearest = {
        "last.get_loan.hold": "last.get_loan.holds",
        "last.get_loan.due": "last.get_loan.dates.due",
        "last.get_laon.holds": "last.get_loan.holds",
        "args.loan_id": "args.loan",
        "last.get_loan.weight": None,
        "last.get_reader.holds": None,
    }
    condition = " || ".join(f"{field} == 0" for field in ["last.get_loan.holds", *nearest])
    (rules := tmp_path / "rules.yml").write_text(f"[{{name: a, step: renew, only_if: {condition}}}]")
    calls = ("get_loan", {}, '{"holds": 0, "dates": {"due": 3}}'), ("renew", {"loan": "L1"}, "ok")
    log = [talk(f"c{n}", *calls) for n in range(20)]
    checked = invoke("check", write_lines(tmp_path / "log.jsonl", log), "--rules", rules, "--json")
    unseen = json.loads(checked.stdout)["rules"][0]["never_occurs"]
    assert {one["step"]: one["did_you_mean"] for one in unseen} == nearest

    (rig := new_rig(reference=[], rules=[rules])).run(log)
    rig.run([talk("idle")])
    shown = fared(rig, "a")
    assert {name: shown["did_you_mean"].get(name) for name in shown["never_occurs"]} == nearest
    assert "had args.loan_id. Did you mean args.loan?" in rig.http.get("/?view=rules").text
