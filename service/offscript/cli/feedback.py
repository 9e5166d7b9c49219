"""The `feedback` commands. A running service follows them at once."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

from offscript.cli import options
from offscript.cli.console import say
from offscript.cli.stored import reading, writing
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.fields import storable

if TYPE_CHECKING:
    from offscript.operations.feedback import Feedback

feedback_commands = Typer(no_args_is_help=True, help="Say what is fine or wrong, and name steps.")

Mark = Annotated[Literal["fine", "wrong"], Argument(show_default=False)]
Note = Annotated[str, Option(metavar="TEXT", help="Why, for whoever reads it later.")]
Workflow = Annotated[str, Argument(help="The reference's name.", show_default=False)]
OnlyWorkflow = Annotated[str | None, Option(metavar="NAME", help="Only this workflow's.")]
LARGEST_ID = 2**63 - 1


@contextmanager
def _feedback(config: Path | None, database: str | None, encoder: str | None = None) -> Iterator["Feedback"]:
    from offscript.operations.feedback import Feedback

    with writing(load_settings(config, database=database, encoder=encoder)) as parts:
        yield Feedback(parts.database, parts.cache, parts.settings)


@feedback_commands.command("conversation")
def mark_conversation(
    conversation_id: Annotated[str, Argument(show_default=False)],
    mark: Mark,
    note: Note = "",
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Mark a conversation as fine or wrong."""
    with _feedback(config, database) as feedback:
        feedback.mark_conversation(storable(conversation_id), mark, note)
    say(f"{conversation_id} is marked {mark}.")


@feedback_commands.command("changes")
def show_changes(
    workflow: OnlyWorkflow = None, database: options.Database = None, config: options.Config = None
) -> None:
    """Show what has changed in each agent version, with the numbers that `change` takes."""
    from offscript.store import drift, reports

    with reading(load_settings(config, database=database)) as parts, parts.database.read() as connection:
        states = drift.segment_states(
            connection,
            alert_hold_seconds=parts.settings.alert_hold_seconds,
            retire_after_seconds=parts.settings.retire_after_seconds,
        )
        own = [s.explaining_window for s in states if not s.shadow and workflow in (None, s.workflow)]
        windows = [reports.window(connection, window.id) for window in own if window is not None]
    windows = [window for window in windows if window["changes"]]
    for window in windows:
        say("Window {id}: {workflow}, version {agent_version}".format_map(window), style="bold")
        for rank, change in enumerate(window["changes"], 1):
            marked = f" (marked {change['mark']['mark']})" if change["mark"] else ""
            say(f"  {rank}  {change['description']}{marked}")
    if not windows:
        say("The latest windows show no change.")


@feedback_commands.command("change")
def mark_change(
    window: Annotated[int, Argument(min=0, max=LARGEST_ID, help="The window's id.", show_default=False)],
    rank: Annotated[int, Argument(help="The change's place in its list, from 1.", show_default=False)],
    mark: Mark,
    note: Note = "",
    database: options.Database = None,
    encoder: options.EncoderName = None,
    config: options.Config = None,
) -> None:
    """Mark a change as fine, so that it stops paging, or as wrong."""
    with _feedback(config, database, encoder) as feedback:
        made = feedback.mark_change(window, rank, mark, note)
    say(f"Marked {mark}{', and no longer pages' * (mark == 'fine')}: {made['description']}")
    say(f"To take it back: offscript feedback undo --change {made['id']}")


@feedback_commands.command("steps")
def show_steps(workflow: Workflow, database: options.Database = None, config: options.Config = None) -> None:
    """Show the active reference's steps, with their numbers and names."""
    from offscript.operations.feedback_lists import steps_of

    with reading(load_settings(config, database=database)) as parts, parts.database.read() as connection:
        steps = steps_of(connection, storable(workflow))
    for step in steps:
        say(("{step:3}  {name}: {text}" if step["name"] else "{step:3}  {text}").format_map(step))


@feedback_commands.command("name")
def name_step(
    workflow: Workflow,
    step: Annotated[str, Argument(help="Its number from `steps`, its text or its name.", show_default=False)],
    name: Annotated[str, Argument(help="Such as 'Verify identity'.", show_default=False)],
    database: options.Database = None,
    encoder: options.EncoderName = None,
    config: options.Config = None,
) -> None:
    """Give a step a name, which alerts and the page then use."""
    with _feedback(config, database, encoder) as feedback:
        made = feedback.name_step(storable(workflow), int(step) if step.isdecimal() else step, name)
    say('"{text}" is now called "{name}".'.format_map(made))


@feedback_commands.command("undo")
def undo(
    conversation: Annotated[str | None, Option(metavar="ID", help="The mark on this conversation.")] = None,
    change: Annotated[
        int | None, Option(metavar="ID", min=0, max=LARGEST_ID, help="A mark on a change, from `list`.")
    ] = None,
    name: Annotated[
        int | None, Option(metavar="ID", min=0, max=LARGEST_ID, help="A step's name, from `list`.")
    ] = None,
    database: options.Database = None,
    encoder: options.EncoderName = None,
    config: options.Config = None,
) -> None:
    """Take back a mark or a name."""
    if [conversation, change, name].count(None) != 2:
        raise OffscriptError("Give one of --conversation, --change and --name.")
    with _feedback(config, database, encoder) as feedback:
        if conversation is not None:
            feedback.unmark_conversation(storable(conversation))
        elif change is not None:
            feedback.unmark_change(change)
        elif name is not None:
            feedback.unname_step(name)
    say("Taken back.")


@feedback_commands.command("list")
def list_feedback(
    workflow: OnlyWorkflow = None,
    database: options.Database = None,
    as_json: options.AsJson = False,
    config: options.Config = None,
) -> None:
    """Show every mark and name."""
    from offscript.operations.feedback_lists import listed

    with reading(load_settings(config, database=database)) as parts, parts.database.read() as connection:
        found = listed(connection, workflow and storable(workflow))
    if as_json:
        print(json.dumps(found))
        return
    lines = {
        "changes": "{id:4}  {mark:5}  {workflow}: {description}",
        "names": '{id:4}  {workflow}: "{name}" for "{text}"',
        "conversations": "  {mark:5}  {conversation_id}",
    }
    for kind, line in lines.items():
        if found[kind]:
            say(kind.title(), style="bold")
        for row in found[kind]:
            say(line.format_map(row) + _remarks(row))
    if not any(found.values()):
        say("Nothing is marked or named.")


def _remarks(row: dict[str, Any]) -> str:
    is_lost = row.get("step", 0) is None or (row.get("mark") == "fine" and row.get("silences") is False)
    remarks = [row.get("note"), "its step is not in the active reference" * is_lost]
    return "".join(f" ({remark})" for remark in remarks if remark)


@feedback_commands.command("export")
def export(
    form: Annotated[Literal["jsonl", "csv"], Option("--format", help="JSON Lines or CSV.")] = "jsonl",
    workflow: OnlyWorkflow = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Write every mark to standard output."""
    from offscript.operations.feedback_lists import exported

    with reading(load_settings(config, database=database)) as parts, parts.database.read() as connection:
        sys.stdout.write(exported(connection, workflow and storable(workflow), form))
