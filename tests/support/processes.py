"""Start real servers on loopback, and end exactly those."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).resolve().parents[2]
# Shared, since each new client loads every root certificate.
HTTP = httpx.Client()
# Each worker has its own, below those that outgoing connections may take before a server listens.
_FIRST_PORT = 10_000 + 2_000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:]) % 10)
_PORTS = islice(cycle(range(_FIRST_PORT, _FIRST_PORT + 2_000)), os.getpid() % 2_000, None)


def missing(how_to_get_it):
    if os.environ.get("CI"):
        pytest.fail(f"CI may skip nothing: {how_to_get_it}", pytrace=False)
    pytest.skip(how_to_get_it)


def program(*names, package):
    path = f"{ROOT / '.cache/tools/bin'}{os.pathsep}{os.environ['PATH']}"
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    return found or missing(f"{names[0]} is not installed: it is in the package {package}")


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, what, seconds=90):
    """The first true value of `condition`. The limit only ends a hang; it measures nothing."""
    deadline = time.monotonic() + seconds
    while True:
        asked_at = time.monotonic()
        try:
            if value := condition():
                return value
        except httpx.TransportError:
            pass
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        # A costly question, such as a scrape, must leave the cores to the work that it waits for.
        time.sleep(min(0.05 + 3 * (time.monotonic() - asked_at), 0.3))


class Process:
    def __init__(self, command, log, port, **popen):
        self.command, self.log, self.port, self._popen = [str(part) for part in command], log, port, popen
        self.url = f"http://127.0.0.1:{port}"
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def launch(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, **self._popen)
        return self

    def start(self):
        return self.launch().wait_until_ready()

    def wait_until_ready(self):
        try:
            eventually(
                lambda: self.process.poll() is not None or self.is_ready(), f"{self.command[0]} to start"
            )
            assert self.process.poll() is None, self.output()
        except BaseException:
            self.kill()
            raise
        return self

    def is_ready(self):
        return is_listening(self.port)

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(30)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self):
        self.process.kill()
        return self.process.wait()

    def output(self):
        return self.log.read_text(errors="replace")


@contextmanager
def stopped(process):
    process.stop()
    try:
        yield
    finally:
        process.start()


@contextmanager
def together(*processes):
    """Started side by side, since each takes seconds."""
    with ExitStack() as running:
        for process in processes:
            running.callback(process.launch().stop)
        for process in processes:
            process.wait_until_ready()
        yield processes
