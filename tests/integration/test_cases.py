"""One answer: `check`, the guard and the service name the same violations."""

import json

import pytest

import offscript
from examples import guarded_agent
from tests.support import offscript as command
from tests.support.processes import ROOT
from tests.support.rig import on_sqlite
from tests.support.traffic import turn_events

CASES = ROOT / "tests/cases/outcomes"
RULES, LOG = CASES / "rules.yml", CASES / "conversations.jsonl"


def found(violations):
    return sorted(
        (one["conversation_id"], one["rule"], one["turn"], one["description"]) for one in violations
    )


@pytest.mark.parametrize("name", ["outcomes", "values", "speech"])
def test_check_the_guard_and_the_service_agree(new_rig, name):
    folder = CASES.with_name(name)
    rules, log = folder / RULES.name, folder / LOG.name
    cases = [json.loads(line) for line in log.read_text().splitlines()]
    checked = json.loads(command.invoke("check", log, "--rules", rules, "--json").stdout)
    rig = new_rig(reference=[], rules=[rules])
    guarded = [rig.http.post("/v1/guard", json=case).json() for case in cases]
    whole = [{name: case[name] for name in ("conversation_id", "turns")} for case in cases]
    rig.run(turn_events(list(map(offscript.Conversation.from_json, whole))))

    for key, label in ("violations", "breaks"), ("not_judged", "not_judged"):
        expected = sorted((case["conversation_id"], rule) for case in cases for rule in case.get(label, ()))
        stored = rig.http.get("/v1/violations", params={"not_judged": key == "not_judged"}).json()
        assert [one[:2] for one in found(checked[key])] == expected
        assert found(one for answer in guarded for one in answer[key]) == found(checked[key])
        assert found(stored["violations"]) == found(checked[key])


def calls(*names):
    listed = [{"id": f"c{n}", "function": {"name": name, "arguments": "{}"}} for n, name in enumerate(names)]
    return {"role": "assistant", "content": "One moment.", "tool_calls": listed}


def answered(name, result):
    return [calls(name), {"role": "tool", "tool_call_id": "c0", "content": result}]


ASKED = {"role": "user", "content": "Please send the money."}
FLAGGED = [ASKED, *answered("transfer", "ok"), ASKED]


@on_sqlite
def test_the_example_agent_makes_no_bad_call(new_rig, monkeypatch):
    rig = new_rig(reference=[], rules=[RULES])
    monkeypatch.setattr(
        guarded_agent, "guard", lambda messages: rig.http.post("/v1/guard", json=messages).json()
    )

    def is_made(history, draft):
        monkeypatch.setattr(guarded_agent, "draft_reply", lambda *_, **__: draft)
        return guarded_agent.reply_to(history) == draft

    assert not is_made([ASKED], calls("transfer"))
    assert not is_made(FLAGGED, calls("transfer"))
    assert not is_made([ASKED], calls("transfer", "get_balance"))
    assert not is_made([ASKED], calls("login", "transfer"))
    assert not is_made([ASKED, *answered("login", "false")], calls("transfer"))
    assert is_made([ASKED, *answered("login", "true")], calls("transfer", "get_balance"))
    assert is_made(FLAGGED, calls("login"))
    assert is_made(FLAGGED[:-1], "Sorry about that.")


def test_a_log_without_results_has_no_call_that_is_still_to_return():
    names = [{"role": "tool_call", "text": name} for name in ("login", "transfer")]
    assert offscript.load_rules(RULES).guard([ASKED, *names]).may_proceed


def test_after_one_flag_the_reference_still_tells_a_bad_reply_from_a_good_one(reference, clinic):
    aside = offscript.Turn(
        "agent", "Our loyalty club offers ten percent off vitamins, and is free this month."
    )
    second = offscript.Turn("agent", "By the way, have you seen the football scores? What a match that was.")
    passed, stopped = [], []
    for conversation in clinic.healthy[:20]:
        *before, last = conversation.turns
        flagged = [*before[:4], aside, offscript.Turn("user", "No thanks."), *before[4:]]
        if last.role == "agent" and not reference.guard(conversation).off_track:
            assert reference.guard(flagged).off_track
            passed.append(reference.guard([*flagged, last]).may_proceed)
            stopped.append(not reference.guard([*flagged, second]).may_proceed)
    assert len(passed) >= 10
    assert all(passed)
    assert all(stopped)
