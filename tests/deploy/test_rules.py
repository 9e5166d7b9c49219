import subprocess
from datetime import UTC, datetime

import httpx
import pytest
import yaml

from tests.support.monitoring import RULES, Alertmanager, webhook
from tests.support.processes import ROOT, eventually, program

ALERTS = [
    rule
    for group in yaml.safe_load(RULES.read_text())["groups"]
    for rule in group["rules"]
    if "alert" in rule
]
CASES = yaml.safe_load(RULES.with_suffix(".test.yml").read_text())["tests"]


@pytest.mark.parametrize("command", ["test rules rules.test.yml", "check config prometheus.yml"])
def test_promtool_agrees(command):
    promtool = program("promtool", package="prometheus")
    result = subprocess.run([promtool, *command.split()], cwd=RULES.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_a_rule_has_a_severity_a_value_a_runbook_section_and_a_test_in_which_it_fires(rule):
    name = rule["alert"]
    assert rule["labels"]["severity"] in ("critical", "warning", '{{ or $labels.severity "critical" }}')
    assert "value" in rule["annotations"]["description"]
    assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{name.lower()}"
    assert f"\n## {name}\n" in (ROOT / "docs/runbook.md").read_text(encoding="utf-8")
    checks = [check for case in CASES for check in case["alert_rule_test"] if check["alertname"] == name]
    assert {"exp_alerts" in check for check in checks} == {True, False}


def test_the_slack_example_links_to_the_page_and_keeps_text_as_text(tmp_path):
    annotations = {
        "summary": "hotel (version <!channel>) has left its procedure",
        "description": 'Leading change: "B&B <@U1>" is missing',
        "page_url": "https://o.example/?workflow=hotel",
        "runbook_url": "docs/runbook.md#proceduredrift",
    }
    with webhook() as (url, sent), Alertmanager(tmp_path, url, "slack") as alertmanager:
        alert = {"labels": {"alertname": "ProcedureDrift"}, "annotations": annotations}
        httpx.post(f"{alertmanager.url}/api/v2/alerts", json=[alert]).raise_for_status()
        (message,) = eventually(lambda: sent, "the message", 30)
    assert message["title"] == "[FIRING] hotel (version &lt;!channel>) has left its procedure"
    assert message["text"].splitlines() == [
        'Leading change: "B&amp;B &lt;@U1>" is missing',
        "<https://o.example/?workflow=hotel|See the conversations> · Runbook: docs/runbook.md#proceduredrift",
    ]


def test_slack_s_title_names_a_firing_rule_when_several_break_together(tmp_path):
    def alert(rule, **times):
        annotations = {"summary": f"hotel breaks <{rule}>", "page_url": f"https://o.example/?rule={rule}"}
        return {"labels": {"alertname": "RuleBroken", "rule": rule}, "annotations": annotations, **times}

    with webhook() as (url, sent), Alertmanager(tmp_path, url, "slack") as alertmanager:
        alerts = f"{alertmanager.url}/api/v2/alerts"
        httpx.post(alerts, json=[alert("a"), alert("b")]).raise_for_status()
        both = eventually(lambda: next((m for m in sent if m["text"].count("[FIRING]") == 2), None), "both")
        httpx.post(alerts, json=[alert("a", endsAt=datetime.now(UTC).isoformat())]).raise_for_status()
        one = eventually(lambda: next((m for m in sent if "[RESOLVED]" in m["text"]), None), "the end of one")
    assert (both["title"], both["title_link"]) == (
        "[FIRING:2] hotel breaks &lt;a>",
        "https://o.example/?rule=a",
    )
    assert (one["title"], one["title_link"]) == ("[FIRING] hotel breaks &lt;b>", "https://o.example/?rule=b")
    assert {"[RESOLVED] hotel breaks &lt;a>", "[FIRING] hotel breaks &lt;b>"} < set(one["text"].splitlines())
