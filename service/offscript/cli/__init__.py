"""The command line. A command's module is imported when it is run, so that `--help` needs no NumPy."""

import os
import sys
import traceback
from collections import UserDict
from importlib import import_module, metadata
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command

from offscript.cli.console import ERROR, note
from offscript.logs import configure_logging
from offscript_consumers.errors import OffscriptError

# Each command's help.
COMMANDS = {
    "demo": "Watch an alert fire and resolve, with no broker and no data of your own.",
    "inspect": "Show how a file or a topic would be read. Stores nothing and commits no offset.",
    "serve": "Score conversations from Kafka and HTTP, and serve drift metrics.",
    "check": "Test conversations as one window. Exits 0, 1 for drift or a broken rule, 2 error, 3 too few.",
    "backtest": "Run past logs through the alert rule, and show when it would have fired.",
    "compare": (
        "Compare two versions. Exits 0 for the same procedure, 1 different, 2 error, 3 too little data."
    ),
    "similar": "Find the stored conversations, and the reference dialogue, that unfolded like a given one.",
    "fork": "Make labelled forks of correct dialogues, in four types and at four positions.",
    "evaluate": "Measure what Offscript would catch on a workflow, and how often it would be wrong.",
    "convert": "Write the conversations in any log as JSON Lines.",
    "send": "Publish the records in files to a Kafka topic.",
    "delete": "Delete conversations, and drop whatever is sent under their ids from now on.",
    "demo-traffic": "Publish two versions of the demo's agent to a service, of which one drifts.",
    "incidents": "Alerts, and the conversations that each touched.",
    "reference": "Make and manage references.",
    "rules": "Draft and manage declared rules.",
    "feedback": "Say what is fine or wrong, and name steps.",
    "rejects": "Records that the service could not read.",
}
# The commands in each module. Every other command has a module of its name.
_MODULES = {
    "logs": ("inspect", "convert", "send"),
    "serve": ("demo", "demo-traffic"),
    "backtest": ("check",),
    "evaluation": ("fork", "evaluate"),
    "conversations": ("similar", "delete"),
}


class _Imported(UserDict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        """A command is the function of its name, and a group is its module's `SUBCOMMANDS`."""
        if name not in self:
            raise KeyError(name)
        home = next((module for module, names in _MODULES.items() if name in names), name)
        module = import_module(f"offscript.cli.{home}")
        loaded = Typer(name=name, help=COMMANDS[name], no_args_is_help=True, add_completion=False)
        for function in getattr(module, "SUBCOMMANDS", ()):
            loaded.command(function.__name__.removesuffix("_"))(function)
        if not loaded.registered_commands:
            loaded.command(name, help=COMMANDS[name])(getattr(module, name.replace("-", "_")))
        return get_command(loaded)


class Commands(TyperGroup):
    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self.commands = _Imported(COMMANDS)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.commands = {name: TyperCommand(name, help=summary) for name, summary in COMMANDS.items()}
        super().format_help(ctx, formatter)
        self.commands = _Imported(COMMANDS)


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
