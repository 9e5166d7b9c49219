"""One run of the demo, from the wheel and with its connections traced."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from huggingface_hub.constants import HF_HOME

from tests.support.offscript import environment
from tests.support.processes import ROOT, program

# The unpacked wheel comes before the checkout on the path, and the assertion proves that it was used.
FROM_THE_WHEEL = (
    "import offscript.cli, offscript_consumers as c;"
    "assert all('/site/' in m.__file__ for m in (offscript.cli, c)); offscript.cli.main()"
)


@pytest.fixture(scope="module")
def demo(encoder, tmp_path_factory):
    """Its folder, and what it printed."""
    folder = tmp_path_factory.mktemp("demo")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    (home := folder / "home").mkdir()
    given = environment(database="postgresql://must-be/ignored").items()
    variables = {name: value for name, value in given if not re.search("TELEMETRY|OFFLINE|XDG|^CI$", name)}
    variables |= {"HOME": str(home), "HF_HOME": HF_HOME, "PYTHONPATH": str(folder / "site")}
    tracing = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmmsg", "-o", folder / "calls"]
    command = [sys.executable, "-c", FROM_THE_WHEEL, "demo", "--exit", "--port", "0"]
    command = tracing + command if shutil.which("strace") else command
    result = subprocess.run(command, cwd=home, env=variables, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return folder, result.stdout


def test_the_demo_stays_on_loopback_and_leaves_no_device_id(demo):
    program("strace", package="strace")
    folder, _ = demo
    addresses = re.findall(r'sin6?_port=htons\((\d+)\).*?"([^"]+)"', (folder / "calls").read_text())
    assert addresses
    assert [(port, host) for port, host in addresses if host != "127.0.0.1" or port == "53"] == []
    # ONNX Runtime's telemetry keeps its id and its queue there.
    assert list((folder / "home").iterdir()) == []


def test_the_wheel_holds_all_that_the_demo_needs(demo):
    folder, printed = demo
    assert (folder / "site/offscript/rules/brief.md").is_file()
    marks = [
        "1. The agent follows",
        "2. A new prompt changes its words",
        "reworded",
        "3. It tells customers",
        "ALERT FIRING: ProcedureDrift",
        "What changed",
        "0% ->  30%  the agent reports success, but the tool create_refund was not called",
        "Incident 1 lists 24 customers",
        "Keiko Tanaka",
        "4. That is fixed",
        "Alert resolved: ProcedureDrift",
        "ALERT FIRING: RuleBroken",
        "Incident 2 lists 5 customers",
        "create_refund needs amount to be at most get_order's total (46), and it was 61",
    ]
    places = [printed.index(mark) for mark in marks]
    assert places == sorted(places)
    assert "drift" not in printed[: printed.index("3. It tells")]
