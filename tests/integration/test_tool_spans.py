"""Tools' spans without model calls, as an MCP gateway sends them."""

import json

import pytest

from offscript.store import schema
from tests.support.offscript import invoke
from tests.support.rig import on_sqlite
from tests.support.samples import read, script
from tests.support.traffic import write_lines
from tests.unit.test_formats import genai, span

SERVER, CLIENT = 2, 3
SESSION = {"mcp.session.id": "s"}


def ran(tool, time, trace, kind=SERVER, names=SESSION, **details):
    attributes = {"mcp.method.name": "tools/call", "gen_ai.tool.name": tool, **names}
    attributes |= {f"gen_ai.tool.call.{name}": value for name, value in details.items()}
    start = str(1_770_000_000 + time - 1) + "0" * 9
    return span(attributes, trace, time, startTimeUnixNano=start, kind=kind, spanId=f"{trace}{kind}{time}")


def asks(tool, time, trace, name):
    reply = json.dumps([{"role": "assistant", "parts": [{"type": "tool_call", "name": tool}]}])
    return span(genai(f"Please {tool}", reply) | name, trace, time, spanId=f"{trace}0{time}")


def called(tool, **details):
    return {"role": "tool_call", "text": tool, **details}


def asked(tool):
    return [{"role": "user", "text": f"Please {tool}"}, called(tool, result="ok")]


def settled(rig):
    with rig.parts.database.write() as connection:
        connection.execute(schema.conversations.update().values(due_at=0))
    rig.settle()
    return [row.assembled for row in rig.rows(schema.conversations) if row.status == "unmatched"]


SHARED = [ran("find", 3, "aa", result="ok"), ran("pay", 6, "bb", result="ok")]
CASES = {
    "a session without content": (
        [ran("find", 2, "aa"), ran("pay", 5, "bb")],
        {"s": [called("find"), called("pay")]},
    ),
    "an id before the session": (
        [ran("pay", 2, "aa", names=SESSION | {"gen_ai.conversation.id": "c"}, result="ok")],
        {"c": [called("pay", result="ok")]},
    ),
    "an id on the root span": (
        [ran("pay", 2, "aa"), span({"session.id": "c"}, "aa", 3)],
        {"c": [called("pay")]},
    ),
    "a client and a server": (
        [ran("pay", 2, "aa", CLIENT, arguments='{"n": 1}'), ran("pay", 2, "aa", result="ok")],
        {"s": [called("pay", arguments={"n": 1}, result="ok")]},
    ),
    "two like calls, each seen twice": (
        [ran("pay", 2, trace, kind) for trace in ("aa", "bb") for kind in (CLIENT, SERVER)],
        {"s": [called("pay"), called("pay")]},
    ),
    "two customers' model calls over one session": (
        [*SHARED, asks("find", 1, "aa", {"session.id": "c"}), asks("pay", 4, "bb", {"session.id": "d"})],
        {"c": asked("find"), "d": asked("pay")},
    ),
    "model calls without an id": (
        [*SHARED, asks("find", 1, "aa", {}), asks("pay", 4, "bb", {})],
        {"trace-aa": asked("find"), "trace-bb": asked("pay")},
    ),
}


@on_sqlite
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("case", CASES)
def test_each_call_comes_once_in_a_file_and_in_the_service(new_rig, case, order):
    log, expected = CASES[case]
    conversations, account = read(log[::order])
    assert {c.conversation_id: c.as_json()["turns"] for c in conversations} == expected
    assert not any("without turns" in cause for cause in account.skipped)
    rig = new_rig(reference=[])
    for record in log[::order]:
        rig.post([record])
    judged = settled(rig)
    assert {one["conversation_id"]: one["turns"] for one in judged} == expected


@on_sqlite
@pytest.mark.parametrize("names", [SESSION, {"session.id": "s"}])
def test_a_call_after_a_long_pause_begins_a_visit(new_rig, names):
    log = [ran("find", 2, "aa", names=names), ran("pay", 86_400, "bb", names=names)]
    assert script(log) == ["t:find", "t:pay"]
    rig = new_rig(reference=[])
    for record in log:
        rig.post([record])
        judged = settled(rig)
    assert [one["turns"] for one in judged] == [[called("find")], [called("pay")]]


def test_rules_check_a_session(tmp_path):
    (rules := tmp_path / "rules.yaml").write_text("- {name: login-first, step: pay, after: login}")
    done = invoke("check", write_lines(tmp_path / "log.jsonl", SHARED), "--rules", rules, "--json")
    assert [(v["rule"], v["turn"]) for v in json.loads(done.stdout)["violations"]] == [("login-first", 1)]


@on_sqlite
@pytest.mark.parametrize(("models", "name"), [([], "s"), ([asks("pay", 1, "aa", {"session.id": "c"})], "c")])
def test_an_open_session_breaks_a_rule_once(new_rig, tmp_path, models, name):
    (rules := tmp_path / "rules.yaml").write_text("- {name: login-first, step: pay, after: login}")
    rig = new_rig(reference=[], rules=[rules], grace_seconds=0)
    rig.post([ran("pay", 3, "aa", result="ok"), *models])
    rig.step("watch")
    assert [one["conversation_id"] for one in rig.http.get("/v1/violations").json()["violations"]] == [name]


def test_the_calls_stay_if_their_details_are_not_kept():
    (conversation,), _ = read(SHARED, tool_details=False)
    assert conversation.as_json()["turns"] == [called("find"), called("pay")]


def test_spans_without_an_id_say_what_they_need():
    conversations, account = read([ran("pay", 2, "aa", names={})])
    assert conversations == []
    assert "need gen_ai.conversation.id" in next(iter(account.skipped))


@pytest.mark.parametrize("name", [{}, {"session.id": "c"}])
def test_a_workflow_is_named_by_its_span(name):
    around = span({"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": "hotel"}, time=2)
    (conversation,), _ = read([span(genai("Hi", "Yes?") | name), around])
    assert conversation.workflow == "hotel"


def test_a_span_with_only_output_is_read_with_a_warning():
    log = [span({"session.id": "c", "gen_ai.output.messages": "Welcome"})]
    assert script(log) == ["a:Welcome"]
    assert read(log)[1].unknown_parts == {"absent_input": 1}
