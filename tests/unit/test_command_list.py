import os
import subprocess
import sys

import pytest

from offscript.cli import COMMANDS, PATHS, load_command
from tests.support.offscript import invoke


@pytest.mark.parametrize("name", PATHS)
def test_the_list_says_what_the_command_does(name):
    assert load_command(name).help.splitlines()[0] == COMMANDS[PATHS[name]]


def test_a_group_has_its_module_s_commands_and_none_of_its_helpers_or_imports():
    assert list(load_command("incidents").commands) == ["list", "show", "export"]


def test_a_misspelt_command_gets_a_suggestion():
    done = invoke("bactest")
    assert (done.returncode, "backtest" in done.stderr) == (2, True)


def test_a_file_that_cannot_be_used_is_named_without_a_traceback(tmp_path):
    (file := tmp_path / "file").touch()
    done = invoke("evaluate", file, "--predictions", file / "out")
    assert (done.returncode, done.stderr) == (2, f"Cannot use {file / 'out'}: Not a directory.\n")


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
