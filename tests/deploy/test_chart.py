"""The Helm chart, rendered. No cluster runs it."""

import json
import subprocess

import pytest
import yaml

from offscript.settings import load_settings
from tests.support.monitoring import RULES
from tests.support.offscript import Server
from tests.support.processes import ROOT, eventually, program, stopped

CHART = ROOT / "deploy/helm/offscript"
EVERYTHING = {
    "image": {"repository": "registry.example/offscript"},
    "settings": {
        "kafka": "broker:9092",
        "topic": "agent-logs",
        "output_topic": "offscript-events",
        "window": 50,
        "max_backlog_conversations": 2_000_000,
    },
    "secrets": {
        "database": "postgresql://u:p@db/offscript",
        "readToken": "r: #1",
        "adminToken": "a",
        "webhookUrl": "https://ops.example/hook?token=t",
        "webhookSecret": "whsec_a2V5",
    },
    "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "prometheusRule": {"enabled": True},
    "dashboards": {"enabled": True},
    "autoscaling": {"enabled": True, "prometheusUrl": "http://prometheus:9090"},
}


def helm(*arguments, values):
    command = [program("helm", package="kubernetes-helm, on conda-forge"), *arguments, CHART, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(values, namespace="default"):
    result = helm("template", "offscript", "--namespace", namespace, values=values)
    assert result.returncode == 0, result.stderr
    return {(found["kind"], found["metadata"]["name"]): found for found in yaml.safe_load_all(result.stdout)}


def test_the_chart_passes_lint_and_its_parts_fit_together(tmp_path, monkeypatch):
    assert helm("lint", "--strict", values=EVERYTHING).returncode == 0
    objects = rendered(EVERYTHING)
    deployment, service = objects["Deployment", "offscript"]["spec"], objects["Service", "offscript"]
    (container,) = deployment["template"]["spec"]["containers"]
    assert [
        container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")
    ] == ["/healthz"] * 3
    assert service["spec"]["selector"].items() <= deployment["template"]["metadata"]["labels"].items()
    assert (
        objects["ServiceMonitor", "offscript"]["spec"]["selector"]["matchLabels"].items()
        <= service["metadata"]["labels"].items()
    )
    assert "replicas" not in deployment
    assert (
        "offscript_scoring_backlog_conversations"
        in objects["ScaledObject", "offscript"]["spec"]["triggers"][0]["metadata"]["query"]
    )

    scraped_otherwise = rendered(EVERYTHING | {"serviceMonitor": {"enabled": False}})
    assert scraped_otherwise["PrometheusRule", "offscript"]["spec"] == yaml.safe_load(RULES.read_text())
    assert objects["ConfigMap", "offscript-dashboards"]["data"] == {
        f"offscript-{path.name}": path.read_text() for path in (ROOT / "deploy/grafana/dashboards").iterdir()
    }

    (config := tmp_path / "offscript.yaml").write_text(
        objects["ConfigMap", "offscript"]["data"]["offscript.yaml"]
    )
    for name, value in objects["Secret", "offscript"]["stringData"].items():
        monkeypatch.setenv(name, value)
    settings = load_settings(config)
    assert settings.destinations == ["kafka", "webhook"]
    assert settings.webhook == ("https://ops.example/hook?token=t", b"key")
    assert (settings.window, settings.max_backlog_conversations) == (50, 2_000_000)
    assert (settings.database_url, settings.tokens) == (
        "postgresql://u:p@db/offscript",
        {"read": ["r: #1"], "admin": ["a"]},
    )


def test_a_release_s_alerts_carry_its_namespace_and_ignore_another_s_series(tmp_path):
    """Each case of the rules' own test in which an alert fires, with its series in two namespaces."""
    (group,) = rendered(EVERYTHING, "live")["PrometheusRule", "offscript"]["spec"]["groups"]
    # Another loader would take the values 0x60 for a hexadecimal number.
    cases = yaml.load(RULES.with_suffix(".test.yml").read_text(), yaml.BaseLoader)["tests"]
    for number, case in enumerate(cases):
        checks = [check for check in case["alert_rule_test"] if "exp_alerts" in check]
        for alert in (alert for check in checks for alert in check["exp_alerts"]):
            alert["exp_labels"]["namespace"] = "live"
        series = [
            one | {"series": one["series"].replace("{", f'{{namespace="{namespace}",', 1)}
            for one in case["input_series"]
            for namespace in ("live", "staging")
        ]
        # Evaluating the other alerts would take most of the time.
        names = {None, *(check["alertname"] for check in checks)}
        rules = [rule for rule in group["rules"] if rule.get("alert") in names]
        (tmp_path / f"{number}.rules").write_text(yaml.safe_dump({"groups": [group | {"rules": rules}]}))
        test = {"interval": case["interval"], "input_series": series, "alert_rule_test": checks}
        (tmp_path / f"{number}.yml").write_text(
            yaml.safe_dump({"rule_files": [f"{number}.rules"], "tests": [test]})
        )
    command = [program("promtool", package="prometheus"), "test", "rules", *tmp_path.glob("*.yml")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_an_existing_secret_is_used_and_the_extras_are_off_by_default():
    objects = rendered({"image": EVERYTHING["image"], "existingSecret": "ours"})
    assert {kind for kind, _ in objects} == {"ConfigMap", "Deployment", "Service"}
    (container,) = objects["Deployment", "offscript"]["spec"]["template"]["spec"]["containers"]
    assert container["envFrom"] == [{"secretRef": {"name": "ours"}}]


@pytest.mark.parametrize(
    ("secrets", "words"),
    [({"database": "postgresql://db"}, "allow_unauthenticated"), ({"readToken": "r"}, "secrets.database")],
)
def test_a_release_that_could_not_start_is_refused(secrets, words):
    result = helm("template", values={"image": EVERYTHING["image"], "secrets": secrets})
    assert (result.returncode, words in result.stderr) == (1, True)


@pytest.mark.parametrize("tag", [7, 20260302, 1.5, "1.10"])
def test_an_image_s_tag_may_be_a_number(tag):
    pod = rendered(EVERYTHING | {"image": {"repository": "r", "tag": tag}})["Deployment", "offscript"]["spec"]
    assert pod["template"]["spec"]["containers"][0]["image"] == f"r:{tag}"


def test_the_pods_take_the_service_account_that_carries_an_iam_role():
    def with_account(**account):
        objects = rendered(EVERYTHING | {"serviceAccount": account})
        accounts = {
            name: o["metadata"]["annotations"]
            for (kind, name), o in objects.items()
            if kind == "ServiceAccount"
        }
        return objects["Deployment", "offscript"]["spec"]["template"]["spec"].get(
            "serviceAccountName"
        ), accounts

    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::111122223333:role/offscript"}
    assert with_account(create=True, annotations=role) == ("offscript", {"offscript": role})
    assert with_account(name="ours") == ("ours", {})
    assert with_account() == (None, {})
    assert "create" in helm("template", values=EVERYTHING | {"serviceAccount": {"annotations": role}}).stderr


def test_the_probes_keep_the_guard_in_the_service_while_the_database_is_away(
    postgres, reference_file, clinic, tmp_path
):
    (container,) = rendered(EVERYTHING)["Deployment", "offscript"]["spec"]["template"]["spec"]["containers"]
    probes = [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("liveness", "readiness")]
    with (
        Server(tmp_path, reference=reference_file, database=postgres.new_database()) as server,
        stopped(postgres),
    ):
        eventually(lambda: "score" in server.http.get("/readyz").json()["problems"], "the outage to show")
        assert [server.http.get(path).status_code for path in (*probes, "/readyz")] == [200, 200, 503]
        assert server.http.post("/v1/guard", json=clinic.forked[0].as_json()).json()["off_track"]
