"""The command line. Each command translates its arguments and calls the library."""

import os
import sys
import traceback
from typing import Annotated

import typer

from offscript.cli.commands import Commands
from offscript.cli.console import ERROR, note
from offscript.logs import configure_logging
from offscript_consumers.errors import OffscriptError

app = typer.Typer(cls=Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version as installed_version

        print(installed_version("offscript"))
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Notice when a conversational agent stops following its procedure."""
    from threadpoolctl import threadpool_limits

    # The matrices are small, and on a busy machine NumPy's spinning threads slow them several times over.
    threadpool_limits(1, "blas")


def main() -> None:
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
