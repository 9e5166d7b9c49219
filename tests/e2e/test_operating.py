"""The commands of docs/operating.md, against one running service."""

import json
import subprocess
import sys
import time

from tests.support.offscript import Server, invoke
from tests.support.processes import ROOT, eventually, free_port
from tests.support.traffic import encoded, renamed, turn_events


def test_from_an_empty_database_to_an_accepted_reference(broker, clinic, changed, tmp_path):
    topic, name = broker.new_topic(), "clinic_appointment"
    settings = {
        "database": f"sqlite:///{tmp_path}/offscript.db",
        "window": 30,
        "alert_hold_seconds": 0,
        **broker.flags(topic),
    }

    def command(line):
        result = invoke(*line.split(), cwd=tmp_path, **settings)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def send(prefix, conversations):
        broker.produce(topic, encoded(turn_events(renamed(conversations, prefix))))

    with Server(tmp_path, **settings) as server:
        send("first", clinic.reference)
        eventually(lambda: server.metric("conversations_unmatched_total") == 60, "the first conversations")
        command(f"reference build --stored --since 1h --name {name} --out first.reference")
        assert "is active" in command("reference add first.reference")
        server.wait_for_windows(2)

        changed_at = time.time()
        send("changed", changed[:60])
        assert "date of birth" in server.wait_for_windows(4)[-1]["changes"][0]["description"]
        assert server.metric("drift_alerting") == 1
        assert "changed-" in command("similar changed-0")
        assert "fired 1 time" in command("backtest --reference first.reference")

        assert "Version 2 of clinic_appointment is active" in command(f"reference accept {name}")
        assert (server.metric("drift_alerting"), server.metric("reference_version")) == (0, 2)
        assert "date of birth" not in command(f"reference show {name}")
        assert "Version 1 of" in command(f"reference rollback {name}")

        command("delete changed-0")
        assert "from 59 dialogues" in command(
            f"reference build --since {changed_at} --name {name} --out topic.reference"
        )
        command("reference add topic.reference --shadow")
        listed = json.loads(command("reference list --json"))["references"]
        assert [(r["active"], r["shadow"]) for r in listed] == [(True, False), (False, False), (False, True)]
        command(f"reference activate {name} 3")
        assert server.metric("reference_version") == 3


def test_the_example_agent_is_steered_back_and_fails_open(reference_file, tmp_path):
    def last_reply(url):
        example = [sys.executable, ROOT / "examples/guarded_agent.py", url]
        return subprocess.run(example, check=True, capture_output=True, text=True).stdout.splitlines()[-1]

    with Server(tmp_path, reference=reference_file) as server:
        assert "date of birth" in last_reply(server.url)
    assert "loyalty club" in last_reply(f"http://127.0.0.1:{free_port()}")
