import os
import subprocess
import sys

import pytest
from typer.main import get_command

from offscript.cli import COMMANDS, app


@pytest.mark.parametrize("name", COMMANDS)
def test_the_list_says_what_the_command_does(name):
    assert get_command(app).commands[name].help.splitlines()[0] == COMMANDS[name]


def test_the_list_needs_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "offscript", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "backtest" in result.stdout
    assert [name for name in ("numpy", "sqlalchemy", "kafka", "pydantic") if name in result.stderr] == []


def test_a_command_gives_linear_algebra_one_thread(tmp_path):
    program = (
        "import atexit, threadpoolctl, offscript.cli\n"
        "pools = threadpoolctl.threadpool_info\n"
        "atexit.register(lambda: print({p['num_threads'] for p in pools() if p['user_api'] == 'blas'}))\n"
        "offscript.cli.main()"
    )
    command = [sys.executable, "-c", program, "convert", tmp_path / "missing.jsonl"]
    variables = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.run(command, capture_output=True, text=True, env=variables).stdout == "{1}\n"
