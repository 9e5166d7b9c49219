"""`incidents list`, `show` and `export`."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from offscript.cli import options
from offscript.cli.console import plural, say, say_json, table
from offscript.cli.stored import on_database
from offscript.exports import Format
from offscript.periods import written

if TYPE_CHECKING:
    from offscript.bootstrap import Parts
    from offscript.operations.incidents import IncidentView

incident_commands = Typer(no_args_is_help=True, help="Alerts, and the conversations that each touched.")

Number = Annotated[
    int, Argument(metavar="INCIDENT", min=0, max=2**63 - 1, help="Its id.", show_default=False)
]
Fault = Annotated[int | None, Option(min=0, help="Only this fault, as `show` numbers them.")]
Where = Annotated[list[str] | None, Option(metavar="CONDITION", help="On metadata, as in channel=voice.")]
Limit = Annotated[int, Option(min=1, max=10_000)]
Before = Annotated[int | None, Option(min=0, max=2**63 - 1, help="Only ids below this one: the next page.")]


@incident_commands.command("list")
@on_database()
def list_incidents(
    parts: "Parts",
    workflow: options.Workflow = None,
    agent_version: options.AgentVersion = None,
    limit: Limit = 20,
    before: Before = None,
    as_json: options.AsJson = False,
) -> None:
    """Show the latest incidents."""
    found = parts.incidents.latest(limit, before, workflow=workflow, agent_version=agent_version)
    if as_json:
        say_json({"incidents": found})
        return
    for incident in found:
        _tell(incident)
    if not found:
        say("There are no incidents.")


@incident_commands.command()
@on_database()
def show(
    parts: "Parts",
    number: Number,
    fault: Fault = None,
    where: Where = None,
    limit: Limit = 20,
    before: Before = None,
    as_json: options.AsJson = False,
) -> None:
    """Show what changed, since when, and for whom."""
    story, page = (
        parts.incidents.story(number),
        parts.incidents.page(number, fault, where or (), limit, before),
    )
    if as_json:
        say_json({"incident": story, **vars(page)})
        return
    _tell(story.incident)
    for concentration in story.concentrations:
        say(f"  {concentration.description}")
    say()
    rows = (
        (written(r.logged_at), r.conversation_id, r.fault, r.turn, r.description) for r in page.conversations
    )
    table(["logged (UTC)", "conversation", "fault", "turn", "what went wrong"], rows)
    if page.next_before is not None:
        say(f"Go on with --before {page.next_before}, or take all with `incidents export`.", style="dim")


@incident_commands.command()
@on_database()
def export(
    parts: "Parts",
    number: Number,
    form: Annotated[Format, Option("--format", help="JSON Lines or CSV.")] = "jsonl",
    fault: Fault = None,
    where: Where = None,
) -> None:
    """Write every affected conversation to standard output."""
    sys.stdout.buffer.writelines(map(str.encode, parts.incidents.exported(number, fault, where or (), form)))


def _tell(incident: "IncidentView") -> None:
    rule, ending = f", rule {incident.rule}" if incident.rule else "", "still firing"
    say(f"Incident {incident.id}: {incident.workflow}, version {incident.agent_version}{rule}", style="bold")
    if incident.ending and incident.resolved_at:
        ending = f"resolved {written(incident.resolved_at)} ({incident.ending.replace('_', ' ')})"
    say(f"  Began {written(incident.began_at)} UTC, fired {written(incident.fired_at)}, {ending}.")
    for own in incident.changes:
        usual = f" (about {own.background:,} of them are the usual background)" if own.background else ""
        count = plural(own.affected, "conversation")
        say(f"  Fault {own.fault}, in {count}{usual}: {own.shown.change.description}")
