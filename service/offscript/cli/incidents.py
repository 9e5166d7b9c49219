"""`incidents list`, `show` and `export`."""

from typing import Annotated

from typer import Argument, Option

from offscript.bootstrap import Parts
from offscript.cli.console import offer_json, plural, say, table, write_export
from offscript.cli.options import LARGEST_ID, AgentVersion, ExportFormat, Workflow, on_database
from offscript.notation import written
from offscript.operations.incidents import IncidentView, Listing

Number = Annotated[int, Argument(metavar="INCIDENT", min=0, max=LARGEST_ID, help="Its id.")]
Fault = Annotated[int | None, Option(min=0, help="Only this fault, as `show` numbers them.")]
Where = Annotated[list[str] | None, Option(metavar="CONDITION", help="On metadata, as in channel=voice.")]
Limit = Annotated[int, Option(min=1, max=10_000)]
Before = Annotated[int | None, Option(min=0, max=LARGEST_ID, help="Only ids below this one: the next page.")]


@on_database("json")
def list_(
    parts: Parts,
    workflow: Workflow = None,
    agent_version: AgentVersion = None,
    limit: Limit = 20,
    before: Before = None,
) -> None:
    """Show the latest incidents."""
    found = parts.incidents.latest(limit, before, workflow=workflow, agent_version=agent_version)
    offer_json({"incidents": found})
    for incident in found:
        _tell(incident)
    if not found:
        say("There are no incidents.")


@on_database("json")
def show(
    parts: Parts,
    number: Number,
    fault: Fault = None,
    where: Where = None,
    limit: Limit = 20,
    before: Before = None,
) -> None:
    """Show what changed, since when, and for whom."""
    story = parts.incidents.story(number)
    page = parts.incidents.page(Listing(number, fault, where or ()), limit, before)
    offer_json({"incident": story, **vars(page)})
    _tell(story.incident)
    for concentration in story.concentrations:
        say(f"  {concentration.description}")
    if story.removed:
        say(f"  Deleted or past the time of retention, and so not listed: {story.removed:,}.")
    say()
    listed = page.conversations
    rows = ((written(r.logged_at), r.conversation_id, r.fault, r.turn, r.description) for r in listed)
    table(["logged (UTC)", "conversation", "fault", "turn", "what went wrong"], rows)
    if page.next_before is not None:
        say(f"Go on with --before {page.next_before}, or take all with `incidents export`.", style="dim")


@on_database()
def export(
    parts: Parts, number: Number, form: ExportFormat = "jsonl", fault: Fault = None, where: Where = None
) -> None:
    """Write every affected conversation to standard output."""
    write_export(parts.incidents.exported(Listing(number, fault, where or ()), form), form)


def _tell(incident: IncidentView) -> None:
    rule, ending = f", rule {incident.rule}" if incident.rule else "", "still firing"
    say(f"Incident {incident.id}: {incident.workflow}, version {incident.agent_version}{rule}", style="bold")
    if incident.ending and incident.resolved_at:
        ending = f"resolved {written(incident.resolved_at)} ({incident.ending.replace('_', ' ')})"
    say(f"  Began {written(incident.began_at)} UTC, fired {written(incident.fired_at)}, {ending}.")
    for own in incident.changes:
        usual = f" (about {own.background:,} of them are the usual background)" if own.background else ""
        count = plural(own.affected, "conversation")
        say(f"  Fault {own.fault}, in {count}{usual}: {own.shown.change.description}")
