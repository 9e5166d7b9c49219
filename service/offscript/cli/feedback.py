"""The `feedback` commands. A running service follows them at once."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from offscript.cli import options
from offscript.cli.console import say, say_json, table
from offscript.cli.reference_versions import Workflow
from offscript.cli.stored import on_database
from offscript.exports import Format
from offscript_consumers.errors import OffscriptError

if TYPE_CHECKING:
    from offscript.bootstrap import Parts

feedback_commands = Typer(no_args_is_help=True, help="Say what is fine or wrong, and name steps.")

LARGEST_ID = 2**63 - 1
Mark = Annotated[Literal["fine", "wrong"], Argument(show_default=False)]
Note = Annotated[str, Option(metavar="TEXT", help="Why, for whoever reads it later.")]
OnlyWorkflow = Annotated[str | None, Option(metavar="NAME", help="Only this workflow's.")]
Id = Annotated[int | None, Option(metavar="ID", min=0, max=LARGEST_ID, help="Its id, from `list`.")]


@feedback_commands.command("conversation")
@on_database()
def mark_conversation(
    parts: "Parts", conversation_id: Annotated[str, Argument(show_default=False)], mark: Mark, note: Note = ""
) -> None:
    """Mark a conversation as fine or wrong."""
    parts.feedback.mark_conversation(conversation_id, mark, note)
    say(f"{conversation_id} is marked {mark}.")


@feedback_commands.command("changes")
@on_database()
def show_changes(parts: "Parts", workflow: OnlyWorkflow = None) -> None:
    """Show what has changed in each agent version, with the numbers that `change` takes."""
    own = [
        s.explaining_window
        for s in parts.monitoring.segments()
        if not s.shadow and workflow in (None, s.workflow)
    ]
    for window in (windows := [window for window in own if window is not None and window.changes]):
        say(f"Window {window.id}: {window.workflow}, version {window.agent_version}", style="bold")
        for rank, one in enumerate(window.changes, 1):
            say(f"  {rank}  {one.change.description}" + (f" (marked {one.mark.mark})" if one.mark else ""))
    if not windows:
        say("The latest windows show no change.")


@feedback_commands.command("change")
@on_database("encoder")
def mark_change(
    parts: "Parts",
    window: Annotated[int, Argument(min=0, max=LARGEST_ID, help="The window's id.", show_default=False)],
    rank: Annotated[int, Argument(help="The change's place in its list, from 1.", show_default=False)],
    mark: Mark,
    note: Note = "",
) -> None:
    """Mark a change as fine, so that it stops paging, or as wrong."""
    made = parts.feedback.mark_change(window, rank, mark, note)
    say(f"Marked {mark}{', and no longer pages' * (mark == 'fine')}: {made.description}")
    say(f"To take it back: offscript feedback undo --change {made.id}")


@feedback_commands.command("steps")
@on_database()
def show_steps(parts: "Parts", workflow: Workflow) -> None:
    """Show the active reference's steps, with their numbers and names."""
    steps = enumerate(parts.feedback.steps(workflow))
    table(
        ["step", "name", "text"],
        ((number, named.name if named else "", text) for number, (text, named) in steps),
    )


@feedback_commands.command("name")
@on_database("encoder")
def name_step(
    parts: "Parts",
    workflow: Workflow,
    step: Annotated[str, Argument(help="Its number from `steps`, its text or its name.", show_default=False)],
    name: Annotated[str, Argument(help="Such as 'Verify identity'.", show_default=False)],
) -> None:
    """Give a step a name, which alerts and the page then use."""
    made = parts.feedback.name_step(workflow, int(step) if step.isdecimal() else step, name)
    say(f'"{made.text}" is now called "{made.name}".')


@feedback_commands.command()
@on_database("encoder")
def undo(
    parts: "Parts",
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


@feedback_commands.command("list")
@on_database()
def list_feedback(parts: "Parts", workflow: OnlyWorkflow = None, as_json: options.AsJson = False) -> None:
    """Show every mark and name."""
    found, lost = parts.feedback.listed(workflow), " (its step is not in the active reference)"
    if as_json:
        say_json(found)
    elif not any(vars(found).values()):
        say("Nothing is marked or named.")
    else:
        rows: list[tuple[object, ...]] = [
            (
                "change",
                c.id,
                c.workflow,
                c.mark,
                c.description + lost * (c.mark == "fine" and not c.silences),
                c.note,
            )
            for c in found.changes
        ]
        rows += [
            ("name", n.id, n.workflow, n.name, n.text + lost * (n.step is None), "") for n in found.names
        ]
        marked = [
            ("conversation", "", c.workflow or "", c.mark, c.conversation_id, c.note)
            for c in found.conversations
        ]
        table(["kind", "id", "workflow", "is", "what", "note"], [*rows, *marked])


@feedback_commands.command()
@on_database()
def export(
    parts: "Parts",
    form: Annotated[Format, Option("--format", help="JSON Lines or CSV.")] = "jsonl",
    workflow: OnlyWorkflow = None,
) -> None:
    """Write every mark to standard output."""
    sys.stdout.write(parts.feedback.exported(workflow, form))
