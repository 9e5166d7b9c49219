"""Compose's services as plain processes, and the dashboards against what they export."""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from deploy.grafana import build
from offscript.starters import starter_set
from tests.support import dockerfile
from tests.support.monitoring import Prometheus
from tests.support.offscript import COMMAND, Server, environment
from tests.support.processes import ROOT, eventually, program

VARIABLES = {"$workflow": ".*", "$agent_version": ".*", "$__rate_interval": "1m"}
DASHBOARDS = [json.loads(path.read_text()) for path in sorted(build.FOLDER.glob("*.json"))]


@pytest.fixture(scope="module")
def services():
    compose = program("docker-compose", package="docker-compose, on conda-forge")
    command = [compose, "--profile", "demo-traffic", "config", "--format", "json"]
    return json.loads(subprocess.run(command, cwd=ROOT / "deploy", check=True, capture_output=True).stdout)[
        "services"
    ]


def queries():
    for board in DASHBOARDS:
        yield from (target["expr"] for panel in board["panels"] for target in panel["targets"])
        yield from (annotation["expr"] for annotation in board["annotations"].get("list", ()))
        for variable in board["templating"]["list"]:
            if found := re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]):
                # Only series that have the label.
                yield f"{found[1]} unless on ({found[2]}) vector(1)"


def test_the_dashboards_are_those_of_their_source():
    assert {path: path.read_text() for path in build.FOLDER.iterdir()} == build.files()


@pytest.mark.parametrize("board", DASHBOARDS, ids=lambda board: board["uid"])
def test_every_panel_is_described_and_follows_the_variables(board):
    assert {"datasource", "workflow", "page"} <= {
        variable["name"] for variable in board["templating"]["list"]
    }
    assert len({panel["id"] for panel in board["panels"]}) == len(board["panels"]) > 5
    for panel in board["panels"]:
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert panel["datasource"]["uid"] == "${datasource}"
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"])


def test_compose_finds_its_files_and_its_hosts_and_publishes_only_on_loopback(services):
    assert set(services) == {
        "kafka",
        "postgres",
        "offscript",
        "prometheus",
        "alertmanager",
        "grafana",
        "demo-traffic",
    }
    assert Path(services["offscript"]["build"]["context"], "Dockerfile").is_file()
    for service in services.values():
        assert all(Path(v["source"]).exists() for v in service.get("volumes", ()) if v["type"] == "bind")
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}
    listening = {
        f"{name}:{port['target']}" for name, own in services.items() for port in own.get("ports", ())
    }
    files = ("prometheus/prometheus.yml", "grafana/provisioning/datasources/prometheus.yml")
    called = re.findall(
        r"[a-z]+:\d{4}", str([yaml.safe_load((ROOT / "deploy" / file).read_text()) for file in files])
    )
    assert len(called) == 3
    assert set(called) <= listening


def test_compose_s_service_and_traffic_give_every_query_data(services, broker, postgres, tmp_path):
    topic = broker.new_topic(6)
    # Only the addresses differ from Compose's, and the pace.
    ours = {
        "database": postgres.new_database(),
        "kafka": broker.flags(topic)["kafka"],
        "topic": topic,
        "kafka_group": topic,
        "output_topic": f"events-{topic}",
    }
    ours |= {"window": 20, "grace_seconds": 0.5}

    def as_process(name):
        given = services[name]["environment"]
        assert {"OFFSCRIPT_DATABASE", "OFFSCRIPT_KAFKA", "OFFSCRIPT_TOPIC"} <= given.keys()
        return {key.removeprefix("OFFSCRIPT_").lower(): value for key, value in given.items()} | ours

    assert services["offscript"]["command"] == dockerfile.last("CMD") == ["serve"]
    with Server(tmp_path, **as_process("offscript")) as server, Prometheus(tmp_path, [server]) as prometheus:
        health = [sys.executable, *dockerfile.last("HEALTHCHECK")[1:]]
        assert subprocess.run(health, env=environment(port=server.port)).returncode == 0
        eventually(lambda: prometheus.query("offscript_database_up"), "a scrape")
        command = [*COMMAND, *services["demo-traffic"]["command"], "--rate", "100", "--windows", "5"]
        subprocess.run(
            command, env=environment(**as_process("demo-traffic")), check=True, capture_output=True
        )
        server.wait_for_windows(10)
        assert [server.metric("drift_alerting", agent_version=version) for version in ("1.0", "1.1")] == [
            0,
            1,
        ]

        server.http.post("/v1/references/shop_support/build?agent_version=1.0&use=shadow").raise_for_status()
        server.http.post("/v1/rules", content="[{name: a, step: erase, never: true}]").raise_for_status()
        erasing = {"conversation_id": "erasing", "turns": [{"role": "tool_call", "text": "erase"}]}
        healthy = starter_set("shop_support").healthy[:20]
        server.http.post("/v1/events", json=[{"odd": 1}, erasing, *(c.as_json() for c in healthy)])
        for query in queries():
            for variable, value in VARIABLES.items():
                query = query.replace(variable, value)
            eventually(
                lambda q=query: any(found["value"][1] != "NaN" for found in prometheus.query(q)), query, 30
            )
        rules = httpx.get(f"{prometheus.url}/api/v1/rules").json()["data"]["groups"][0]["rules"]
        assert {rule["health"] for rule in rules} == {"ok"}
    assert subprocess.run(health, env=environment(port=server.port), capture_output=True).returncode != 0
    assert {json.loads(line)["level"] for line in server.output().splitlines()} - {"WARNING"} == {"INFO"}
