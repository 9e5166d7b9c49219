"""The command line. A command's module is imported when it is run, so that `--help` needs no NumPy."""

import gc
import os
import sys
import traceback
from importlib import import_module, metadata
from inspect import isfunction
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command

from offscript.cli.console import ERROR, READER_GONE, note
from offscript.logs import configure_logging
from offscript_consumers.errors import OffscriptError

# The help of each command, which is `module.function`, and of each group, which is a module.
COMMANDS = {
    "serve.demo": "Watch an alert fire and resolve, with no broker and no data of your own.",
    "logs.inspect": "Show how a file or a topic would be read. Stores nothing and commits no offset.",
    "serve.serve": "Score conversations from Kafka and HTTP, and serve drift metrics.",
    "backtest.check": "Test a log as one window. Exits 0, 1 for drift or a broken rule, 2 error, 3 too few.",
    "backtest.backtest": "Run past logs through the alert rule, and show when it would have fired.",
    "compare.compare": "Compare two versions of an agent. Exits 0 same, 1 different, 2 error, 3 too few.",
    "conversations.similar": "Find the stored and reference conversations that unfolded like a given one.",
    "evaluation.fork": "Make labelled forks of correct dialogues, in four types and at four positions.",
    "evaluation.evaluate": "Measure what Offscript would catch on a workflow, and how often it would err.",
    "logs.convert": "Write the conversations in any log as JSON Lines.",
    "logs.send": "Publish the records in files to a Kafka topic.",
    "conversations.delete": "Delete conversations, and drop whatever is sent under their ids from now on.",
    "serve.demo_traffic": "Publish two versions of the demo's agent to a service, of which one drifts.",
    "incidents": "Alerts, and the conversations that each touched.",
    "reference": "Make and manage references.",
    "rules": "Draft and manage declared rules.",
    "feedback": "Say what is fine or wrong, and name steps.",
    "rejects": "Records that the service could not read.",
}
PATHS = {path.rpartition(".")[2].replace("_", "-"): path for path in COMMANDS}


def load_command(name: str) -> Any:
    """A group's commands are the public functions of its module."""
    home, _, function = PATHS[name].partition(".")
    module, summary = import_module(f"offscript.cli.{home}"), COMMANDS[PATHS[name]]
    loaded = Typer(name=name, help=summary, no_args_is_help=True, add_completion=False)
    if function:
        loaded.command(name, help=summary)(getattr(module, function))
    else:
        for own, value in vars(module).items():
            if isfunction(value) and value.__module__ == module.__name__ and not own.startswith("_"):
                loaded.command(own.removesuffix("_"))(value)
    return get_command(loaded)


class Commands(TyperGroup):
    """Holds only each command's name and help, until a command is chosen."""

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self.commands = {name: TyperCommand(name, help=COMMANDS[path]) for name, path in PATHS.items()}

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, name and load_command(name), rest

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Typer would exit with 1, which means drift, and Python would complain when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise Exit(READER_GONE) from None


app = Typer(cls=Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def root(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    """Notice when a conversational agent stops following its procedure."""
    if version:
        print(metadata.version("offscript"))
        raise Exit


def main() -> None:
    # Read when NumPy loads. The matrices are small, and on a busy machine its spinning threads slow them.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # At Python's default of 700 objects, collections take a quarter of the time that the imports do.
    gc.set_threshold(50_000)
    configure_logging("WARNING")
    try:
        app()
    except OffscriptError as error:
        note(str(error), style="red")
        sys.exit(ERROR)
    except OSError as error:
        note(f"Cannot use {error.filename}: {error.strerror}." if error.filename else str(error), style="red")
        sys.exit(ERROR)
    except Exception:
        # Python's own status for a crash is 1, which `check` uses for drift.
        traceback.print_exc()
        sys.exit(ERROR)
