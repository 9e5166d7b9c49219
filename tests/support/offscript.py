"""Offscript as its users run it: a command, and a server in its own process."""

import io
import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import chdir, contextmanager
from unittest.mock import patch

import httpx
from prometheus_client.parser import text_string_to_metric_families

from offscript.cli import main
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
    """In its own process, which takes seconds to start. Prefer `invoke` unless the process matters."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=environment(**settings) | (env or {}),
        cwd=cwd,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )


def invoke(*arguments, cwd=".", stdin="", **settings):
    """As `offscript`, but in this process, which has the modules imported and the texts embedded."""
    argv, status = ["offscript", *map(str, arguments)], 0
    given, out, err = (io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8") for text in (stdin, "", ""))
    with (
        patch.multiple(sys, argv=argv, stdin=given, stdout=out, stderr=err),
        patch.dict(os.environ, environment(**settings), clear=True),
        chdir(cwd),
        _logging_restored(),
    ):
        try:
            main()
        except SystemExit as ending:
            status = ending.code or 0
    if status == 128 + signal.SIGINT:
        # The command caught a Ctrl-C that was meant for pytest.
        raise KeyboardInterrupt
    out.seek(0)
    err.seek(0)
    return subprocess.CompletedProcess(argv, status, out.read(), err.read())


@contextmanager
def _logging_restored():
    levels = {name: logging.getLogger(name).level for name in ("", "offscript", "offscript_consumers")}
    with patch.object(logging.root, "handlers", []):
        yield
    logging.captureWarnings(False)
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)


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

    def wait_until_windows_hold(self, count, seconds=90):
        """An alert may cut a window in two, so the number of conversations is the surer thing to wait for."""
        eventually(
            lambda: sum(w["conversations"] for w in self.windows()) >= count, f"{count} in windows", seconds
        )
        return self.windows()

    def wait_for_scores(self, count, seconds=90):
        eventually(lambda: self.metric("conversations_scored_total") >= count, f"{count} scores", seconds)
