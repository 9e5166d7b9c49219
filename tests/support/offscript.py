"""Offscript as its users run it: a command, and a server in its own process."""

import json
import os
import subprocess
import sys

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import Process, eventually, free_port

COMMAND = [sys.executable, "-m", "offscript"]


def environment(**settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OFFSCRIPT_")}
    ours = {
        f"OFFSCRIPT_{name.upper()}": json.dumps(value) if isinstance(value, dict) else str(value)
        for name, value in settings.items()
    }
    return inherited | ours


def offscript(*arguments, cwd=None, stdin=None, env=None, **settings):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=environment(**settings) | (env or {}),
        cwd=cwd,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )


def metric(exposition, name, **labels):
    """The sum of the matching samples, or None if there are none."""
    values = [
        sample.value
        for family in text_string_to_metric_families(exposition)
        for sample in family.samples
        if sample.name == f"offscript_{name}" and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


class Server(Process):
    def __init__(self, folder, **settings):
        port = free_port()
        settings = {"database": f"sqlite:///{folder}/offscript.db", "grace_seconds": 1, **settings}
        command = [*COMMAND, "serve", "--port", port]
        super().__init__(command, folder / f"serve-{port}.log", port, env=environment(**settings))
        self.http = httpx.Client(base_url=self.url, timeout=60)

    def is_ready(self):
        return self.http.get("/healthz").is_success

    def metric(self, name, **labels):
        return metric(self.http.get("/metrics").text, name, **labels)

    def windows(self):
        """Oldest first."""
        return self.http.get("/v1/windows", params={"limit": 10_000}).json()["windows"][::-1]

    def conversation(self, name):
        return self.http.get(f"/v1/conversations/{name}").json()

    def wait_for_windows(self, count, seconds=90):
        eventually(lambda: len(self.windows()) >= count, f"window {count}", seconds)
        return self.windows()

    def wait_for_scores(self, count, seconds=90):
        eventually(lambda: self.metric("conversations_scored_total") >= count, f"{count} scores", seconds)
