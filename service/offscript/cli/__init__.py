"""The command line. Each command translates its arguments and calls the library."""

import os
import sys
import traceback
from importlib import metadata
from typing import Annotated

from typer import Exit, Option, Typer

from offscript.cli.commands import Commands
from offscript.cli.console import ERROR, note
from offscript.logs import configure_logging
from offscript_consumers.errors import OffscriptError

app = Typer(cls=Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(metadata.version("offscript"))
        raise Exit


@app.callback()
def root(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Notice when a conversational agent stops following its procedure."""


def main() -> None:
    # Read when NumPy loads. The matrices are small, and on a busy machine its spinning threads slow them.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    configure_logging("WARNING")
    try:
        app()
    except OffscriptError as error:
        note(str(error), style="red")
        sys.exit(ERROR)
    except BrokenPipeError:
        # The reader has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception:
        # Python's own status for a crash is 1, which `check` uses for drift.
        traceback.print_exc()
        sys.exit(ERROR)
