import subprocess
import sys

import pytest
from typer.main import get_command

from offscript.cli import app
from offscript.cli.commands import COMMANDS


@pytest.mark.parametrize("name", COMMANDS)
def test_the_list_says_what_the_command_does(name):
    assert get_command(app).commands[name].help.splitlines()[0] == COMMANDS[name][1]


def test_the_list_needs_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "offscript", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "backtest" in result.stdout
    assert [name for name in ("numpy", "sqlalchemy", "kafka", "pydantic") if name in result.stderr] == []
