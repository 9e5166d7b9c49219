"""The command line. Each command translates its arguments and calls the library."""

import os
import sys
import traceback
from importlib.metadata import version as installed_version
from typing import Annotated

import typer
from threadpoolctl import threadpool_limits

from offscript.cli.backtest import backtest
from offscript.cli.check import check
from offscript.cli.compare import compare
from offscript.cli.console import ERROR, note
from offscript.cli.delete import delete
from offscript.cli.demo import demo
from offscript.cli.demo_traffic import demo_traffic
from offscript.cli.evaluate import evaluate
from offscript.cli.feedback import feedback_commands
from offscript.cli.fork import fork
from offscript.cli.incidents import incident_commands
from offscript.cli.inspect import inspect
from offscript.cli.logs import convert, send
from offscript.cli.reference import reference_commands
from offscript.cli.rejects import reject_commands
from offscript.cli.rules import rule_commands
from offscript.cli.serve import serve
from offscript.cli.similar import similar
from offscript.logs import configure_logging
from offscript_consumers.errors import OffscriptError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    demo,
    inspect,
    serve,
    check,
    backtest,
    compare,
    similar,
    fork,
    evaluate,
    convert,
    send,
    delete,
    demo_traffic,
):
    app.command()(command)
app.add_typer(incident_commands, name="incidents")
app.add_typer(reference_commands, name="reference")
app.add_typer(rule_commands, name="rules")
app.add_typer(feedback_commands, name="feedback")
app.add_typer(reject_commands, name="rejects")


def _show_version(asked: bool) -> None:
    if asked:
        print(installed_version("offscript"))
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Notice when a conversational agent stops following its procedure."""


def main() -> None:
    configure_logging("WARNING")
    # The matrices are small, and on a busy machine NumPy's spinning threads slow them several times over.
    threadpool_limits(1, "blas")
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
