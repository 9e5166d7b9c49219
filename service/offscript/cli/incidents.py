"""`incidents list`, `show` and `export`."""

import json
import sys
from typing import Annotated, Any

from typer import Argument, Option, Typer

from offscript.cli import options
from offscript.cli.console import plural, say
from offscript.cli.stored import reading
from offscript.exports import Format
from offscript.periods import written
from offscript.settings import load_settings
from offscript_consumers.formats.fields import storable

incident_commands = Typer(no_args_is_help=True, help="Alerts, and the conversations that each touched.")

Number = Annotated[
    int, Argument(metavar="INCIDENT", min=0, max=2**63 - 1, help="Its id.", show_default=False)
]
Fault = Annotated[int | None, Option(min=0, help="Only this fault, as `show` numbers them.")]
Where = Annotated[list[str] | None, Option(metavar="CONDITION", help="On metadata, as in channel=voice.")]
Limit = Annotated[int, Option(min=1, max=10_000)]
Before = Annotated[int | None, Option(min=0, max=2**63 - 1, help="Only ids below this one: the next page.")]


@incident_commands.command("list")
def list_incidents(
    workflow: options.Workflow = None,
    agent_version: options.AgentVersion = None,
    limit: Limit = 20,
    before: Before = None,
    as_json: options.AsJson = False,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Show the latest incidents."""
    labels = (label and storable(label) for label in (workflow, agent_version))
    with reading(load_settings(config, database=database)) as parts:
        found = parts.incidents.latest(limit, before, *labels)
    if as_json:
        print(json.dumps({"incidents": found}))
        return
    for incident in found:
        _tell(incident)
    if not found:
        say("There are no incidents.")


@incident_commands.command()
def show(
    number: Number,
    fault: Fault = None,
    where: Where = None,
    limit: Limit = 20,
    before: Before = None,
    as_json: options.AsJson = False,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Show what changed, since when, and for whom."""
    with reading(load_settings(config, database=database)) as parts:
        story = parts.incidents.story(number)
        page = parts.incidents.page(number, fault, where or (), limit, before)
    if as_json:
        print(json.dumps({"incident": story, **page}))
        return
    _tell(story)
    for concentration in story["concentrations"]:
        say(f"  {concentration['description']}")
    say()
    for row in page["conversations"]:
        say(
            f"{written(row['logged_at'])}  {row['conversation_id']}  turn {row['turn']}, fault {row['fault']}"
        )
    if page["next_before"] is not None:
        say(f"Go on with --before {page['next_before']}, or take all with `incidents export`.", style="dim")


@incident_commands.command()
def export(
    number: Number,
    form: Annotated[Format, Option("--format", help="JSON Lines or CSV.")] = "jsonl",
    fault: Fault = None,
    where: Where = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Write every affected conversation to standard output."""
    with reading(load_settings(config, database=database)) as parts:
        sys.stdout.buffer.writelines(
            map(str.encode, parts.incidents.exported(number, fault, where or (), form))
        )


def _tell(incident: dict[str, Any]) -> None:
    say(
        f"Incident {incident['id']}: {incident['workflow']}, version {incident['agent_version']}",
        style="bold",
    )
    ending = "still firing"
    if incident["ending"] is not None:
        ending = f"resolved {written(incident['resolved_at'])} ({incident['ending'].replace('_', ' ')})"
    say(f"  Began {written(incident['began_at'])} UTC, fired {written(incident['fired_at'])}, {ending}.")
    for change in incident["changes"]:
        count = plural(change["affected"], "conversation")
        say(f"  Fault {change['fault']}, in {count}: {change['description']}")
