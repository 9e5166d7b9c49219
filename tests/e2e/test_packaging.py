import subprocess
import sys
import zipfile

from tests.support.offscript import environment
from tests.support.processes import ROOT


def test_the_wheel_holds_all_that_the_demo_needs(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert (tmp_path / "site/offscript/rules/brief.md").is_file()
    # The unpacked wheel comes before the checkout on the path, and the assertion proves that it was used.
    program = (
        "import offscript.cli, offscript_consumers as c;"
        "assert all('/site/' in m.__file__ for m in (offscript.cli, c)); offscript.cli.main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, "demo", "--exit", "--port", "0"],
        cwd=tmp_path,
        env=environment(database="postgresql://must-be/ignored") | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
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
    places = [result.stdout.index(mark) for mark in marks]
    assert places == sorted(places)
    assert "drift" not in result.stdout[: result.stdout.index("3. It tells")]
