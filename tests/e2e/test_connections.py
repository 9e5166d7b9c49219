"""Offscript makes no connection that it was not asked for."""

import re
import subprocess

from huggingface_hub.constants import HF_HOME

from tests.support.offscript import COMMAND, environment
from tests.support.processes import program


def test_the_demo_stays_on_loopback_and_leaves_no_device_id(encoder, tmp_path):
    (home := tmp_path / "home").mkdir()
    variables = {
        name: value
        for name, value in environment().items()
        if not re.search("TELEMETRY|OFFLINE|XDG|^CI$", name)
    }
    tracing = ["-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmmsg", "-o", tmp_path / "calls"]
    command = [program("strace", package="strace"), *tracing, *COMMAND, "demo", "--exit", "--port", "0"]
    subprocess.run(
        command, env=variables | {"HOME": str(home), "HF_HOME": HF_HOME}, cwd=home, check=True, timeout=600
    )
    addresses = re.findall(r'sin6?_port=htons\((\d+)\).*?"([^"]+)"', (tmp_path / "calls").read_text())
    assert addresses
    assert [(port, host) for port, host in addresses if host != "127.0.0.1" or port == "53"] == []
    # ONNX Runtime's telemetry keeps its id and its queue there.
    assert list(home.iterdir()) == []
