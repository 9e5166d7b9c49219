"""Every command. Its module is imported when it is run, so that `offscript --help` needs no NumPy."""

from collections import UserDict
from importlib import import_module
from typing import Any

from typer import Typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command, get_group

# The first line of each command's help.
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
# Every other command has a module of its name.
_MODULES = {"inspect": "logs", "convert": "logs", "send": "logs", "demo-traffic": "demo"}


class _Imported(UserDict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        """A group such as `rules` is its module's `rule_commands`. Any other command is a function."""
        if name not in self:
            raise KeyError(name)
        module = import_module(f"offscript.cli.{_MODULES.get(name, name)}")
        parent = Typer(add_completion=False)
        if group := getattr(module, f"{name.removesuffix('s')}_commands", None):
            parent.add_typer(group, name=name)
            return get_group(parent).commands[name]
        parent.command(name)(getattr(module, name.replace("-", "_")))
        return get_command(parent)


class Commands(TyperGroup):
    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self.commands = _Imported(COMMANDS)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.commands = {name: TyperCommand(name, help=summary) for name, summary in COMMANDS.items()}
        super().format_help(ctx, formatter)
        self.commands = _Imported(COMMANDS)
