"""`offscript.integrations`, with the real SDKs against a model stub."""

import json
import subprocess

import pytest

from tests.recipes import stub
from tests.recipes.test_recipes import HERE, OFFLINE, PYTHON, ROOT

pytestmark = pytest.mark.recipes
RULES = """
rules:
  - {name: look-first, step: refund, after: get_order, same: order}
  - {name: once, step: refund, at_most: 1, attempts: 2, same: order}
  - {name: known, step: get_order, sourced: order, only_if: metadata.channel == "web"}
"""
LOOK, REFUND = ("get_order", {"order": "7719"}), ("refund", {"order": "7719"})
# Each reply of the model, with the rule that blocks each of its calls.
FIRST = [
    [(REFUND, "look-first")],
    [(("get_order", {"order": "1234"}), "known")],
    [(("get_order", {"order": "500"}), None)],
    [(("refund", {"order": "500"}), "look-first")],
    [(LOOK, None), (REFUND, "look-first")],
    [(REFUND, None), (REFUND, "once")],
    [],
]
STRANGER = [[(REFUND, "look-first")], []]
AGAIN = [[(REFUND, "once")], []]
QUESTIONS = [("a", "Refund 7719 and 500."), ("b", "Refund 7719."), ("a", "Once more.")]


def converse(folder, application, mode, replies, questions, *, report_only=False):
    (rules := folder / "rules.yaml").write_text(RULES)
    job = {"application": application, "mode": mode, "questions": questions}
    job |= {"rules": str(rules), "report_only": report_only}
    script = [(None if reply else "Done.", [call for call, _ in reply]) for reply in replies]
    with stub.serving(script) as (url, _):
        variables = {"OPENAI_BASE_URL": f"{url}/v1", "PYTHONPATH": f"{ROOT}/service:{ROOT}/consumers"}
        options = {"env": OFFLINE | variables, "text": True, "capture_output": True, "timeout": 300}
        return subprocess.run([PYTHON, HERE / "guarded.py"], input=json.dumps(job), **options)


def answer_of(process):
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize(
    ("application", "mode"),
    [
        *(("openai_agents", mode) for mode in ("async", "stream", "chat", "kept by OpenAI", "approval")),
        *(("langchain", mode) for mode in ("sync", "async", "responses")),
        *(("langgraph", mode) for mode in ("sync", "async")),
    ],
)
def test_blocked_calls_do_not_run_and_the_model_is_told_why(application, mode, tmp_path):
    replies = FIRST + STRANGER + AGAIN
    answer = answer_of(converse(tmp_path, application, mode, replies, QUESTIONS))
    assert answer["ran"] == [["get_order", "500"], ["get_order", "7719"], ["refund", "7719"]]
    shown = answer["shown"][1] | answer["shown"][2]
    for number, reply in enumerate(replies):
        for place, (_, rule) in enumerate(reply):
            assert not rule or f"Rule {rule}: " in shown[f"call_{number}{place}"]
            assert ("was blocked" in shown[f"call_{number}{place}"]) == bool(rule)
    assert 'refund came before get_order had succeeded for order "7719"' in shown["call_00"]
    assert answer["reported"][-2:] == [["b", "look-first"], ["a", "once"]]
    assert len(answer["reported"]) == 7


@pytest.mark.parametrize("application", ["openai_agents", "langchain"])
def test_reporting_lets_the_call_run(application, tmp_path):
    answer = answer_of(converse(tmp_path, application, "async", STRANGER, QUESTIONS[:1], report_only=True))
    assert answer == {
        "shown": [{"call_00": ""}],
        "ran": [["refund", "7719"]],
        "reported": [["a", "look-first"]],
    }


def test_a_guardrail_without_its_hooks_says_so(tmp_path):
    process = converse(tmp_path, "openai_agents", "no hooks", STRANGER, QUESTIONS[:1])
    assert "Give the agent shop the `hooks`" in process.stderr
