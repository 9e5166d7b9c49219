"""The `feedback` commands. A running service follows them at once."""

from typing import Annotated

from typer import Argument, Option

from offscript.bootstrap import Parts
from offscript.cli.console import offer_json, say, table, write_export
from offscript.cli.options import LARGEST_ID, ExportFormat, ReferenceName, on_database
from offscript.store.feedback import Mark
from offscript_consumers.errors import OffscriptError

Note = Annotated[str, Option(metavar="TEXT", help="Why, for whoever reads it later.")]
OnlyWorkflow = Annotated[str | None, Option(metavar="NAME", help="Only this workflow's.")]
Id = Annotated[int | None, Option(metavar="ID", min=0, max=LARGEST_ID, help="Its id, from `list`.")]
Visit = Annotated[int | None, Option(min=0, max=LARGEST_ID, help="Which visit, if not the id's latest.")]
Window = Annotated[int, Argument(min=0, max=LARGEST_ID, help="The window's id.")]
Rank = Annotated[int, Argument(help="The change's place in its list, from 1.")]
Step = Annotated[str, Argument(help="Its number from `steps`, its text or its name.")]
StepName = Annotated[str, Argument(help="Such as 'Verify identity'.")]


@on_database()
def conversation(
    parts: Parts, conversation_id: str, mark: Mark, note: Note = "", visit: Visit = None
) -> None:
    """Mark a conversation as fine or wrong."""
    parts.feedback.mark_conversation(conversation_id, mark, note, visit=visit)
    say(f"{conversation_id} is marked {mark}.")


@on_database()
def changes(parts: Parts, workflow: OnlyWorkflow = None) -> None:
    """Show what has changed in each agent version, with the numbers that `change` takes."""
    states = [s for s in parts.monitoring.segments() if not s.shadow and workflow in (None, s.workflow)]
    windows = [window for state in states if (window := state.explaining_window) and window.changes]
    for window in windows:
        say(f"Window {window.id}: {window.workflow}, version {window.agent_version}", style="bold")
        for rank, one in enumerate(window.changes, 1):
            say(f"  {rank}  {one.change.description}" + (f" (marked {one.mark.mark})" if one.mark else ""))
    if not windows:
        say("The latest windows show no change.")


@on_database("encoder")
def change(parts: Parts, window: Window, rank: Rank, mark: Mark, note: Note = "") -> None:
    """Mark a change as fine, so that it stops paging, or as wrong."""
    made = parts.feedback.mark_change(window, rank, mark, note)
    say(f"Marked {mark}{', and no longer pages' * (mark == 'fine')}: {made.description}")
    say(f"To take it back: offscript feedback undo --change {made.id}")


@on_database()
def steps(parts: Parts, workflow: ReferenceName) -> None:
    """Show the active reference's steps, with their numbers and names."""
    steps = enumerate(parts.feedback.steps(workflow))
    table(["step", "name", "text"], ((n, named.name if named else "", text) for n, (text, named) in steps))


@on_database("encoder")
def name(parts: Parts, workflow: ReferenceName, step: Step, name: StepName) -> None:
    """Give a step a name, which alerts and the page then use."""
    made = parts.feedback.name_step(workflow, int(step) if step.isdecimal() else step, name)
    say(f'"{made.text}" is now called "{made.name}".')


@on_database("encoder")
def undo(
    parts: Parts,
    conversation: Annotated[str | None, Option(metavar="ID", help="The mark on this conversation.")] = None,
    change: Id = None,
    name: Id = None,
) -> None:
    """Take back a mark or a name."""
    if [conversation, change, name].count(None) != 2:
        raise OffscriptError("Give one of --conversation, --change and --name.")
    if conversation is not None:
        parts.feedback.unmark_conversation(conversation)
    elif change is not None:
        parts.feedback.unmark_change(change)
    elif name is not None:
        parts.feedback.unname_step(name)
    say("Taken back.")


@on_database("json")
def list_(parts: Parts, workflow: OnlyWorkflow = None) -> None:
    """Show every mark and name."""
    found, lost = parts.feedback.listed(workflow), " (its step is not in the active reference)"
    offer_json(found)
    rows: list[tuple[object, ...]] = []
    for change in found.changes:
        what = change.description + lost * (change.mark == "fine" and not change.silences)
        rows.append(("change", change.id, change.workflow, change.mark, what, change.note))
    for step in found.names:
        what = step.text + lost * (step.step is None)
        rows.append(("name", step.id, step.workflow, step.name, what, ""))
    for one in found.conversations:
        rows.append(("conversation", "", one.workflow or "", one.mark, one.conversation_id, one.note))
    table(["kind", "id", "workflow", "is", "what", "note"], rows, if_empty="Nothing is marked or named.")


@on_database()
def export(parts: Parts, form: ExportFormat = "jsonl", workflow: OnlyWorkflow = None) -> None:
    """Write every mark to standard output."""
    write_export(parts.feedback.exported(workflow, form), form)
