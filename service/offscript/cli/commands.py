"""Every command. Its module is imported when it is run, so that `offscript --help` needs no NumPy."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from typer import Typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command

# Each with where it is, and the first line of its help.
COMMANDS = {
    "demo": ("demo:demo", "Watch an alert fire and resolve, with no broker and no data of your own."),
    "inspect": (
        "inspect:inspect",
        "Show how a file or a topic would be read. Stores nothing and commits no offset.",
    ),
    "serve": ("serve:serve", "Score conversations from Kafka and HTTP, and serve drift metrics."),
    "check": (
        "check:check",
        "Test conversations as one window. Exits 0, 1 for drift or a broken rule, 2 error, 3 too few.",
    ),
    "backtest": (
        "backtest:backtest",
        "Run past logs through the alert rule, and show when it would have fired.",
    ),
    "compare": (
        "compare:compare",
        "Compare two versions. Exits 0 for the same procedure, 1 different, 2 error, 3 too little data.",
    ),
    "similar": (
        "similar:similar",
        "Find the stored conversations, and the reference dialogue, that unfolded like a given one.",
    ),
    "fork": ("fork:fork", "Make labelled forks of correct dialogues, in four types and at four positions."),
    "evaluate": (
        "evaluate:evaluate",
        "Measure what Offscript would catch on a workflow, and how often it would be wrong.",
    ),
    "convert": ("logs:convert", "Write the conversations in any log as JSON Lines."),
    "send": ("logs:send", "Publish the records in files to a Kafka topic."),
    "delete": (
        "delete:delete",
        "Delete conversations, and drop whatever is sent under their ids from now on.",
    ),
    "demo-traffic": (
        "demo_traffic:demo_traffic",
        "Publish two versions of the demo's agent to a service, of which one drifts.",
    ),
    "incidents": ("incidents:incident_commands", "Alerts, and the conversations that each touched."),
    "reference": ("reference:reference_commands", "Make and manage references."),
    "rules": ("rules:rule_commands", "Draft and manage declared rules."),
    "feedback": ("feedback:feedback_commands", "Say what is fine or wrong, and name steps."),
    "rejects": ("rejects:reject_commands", "Records that the service could not read."),
}


class _Imported(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        module, _, attribute = COMMANDS[name][0].partition(":")
        found, parent = (
            getattr(import_module(f"offscript.cli.{module}"), attribute),
            Typer(add_completion=False),
        )
        if isinstance(found, Typer):
            parent.add_typer(found, name=name)
            return get_command(parent).commands[name]  # type: ignore[attr-defined]
        parent.command(name)(found)
        return get_command(parent)

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


class Commands(TyperGroup):
    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self.commands = _Imported()  # type: ignore[assignment]

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        whole, self.commands = (
            self.commands,
            {n: TyperCommand(n, help=own) for n, (_, own) in COMMANDS.items()},
        )
        super().format_help(ctx, formatter)
        self.commands = whole
