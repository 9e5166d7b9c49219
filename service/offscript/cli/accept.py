"""`reference accept`."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Option, confirm

from offscript.cli import options
from offscript.cli.console import note, plural, progress_bar, say
from offscript.cli.reference_versions import Workflow, say_use
from offscript.cli.stored import reading, writing
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError

if TYPE_CHECKING:
    from offscript.operations.acceptance import Proposal

SMALL_DIALOGUES = 100


def accept(
    workflow: Workflow,
    agent_version: Annotated[
        str | None, Option(metavar="VERSION", help="The agent's version.", show_default="the one that drifts")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="When the change came.", show_default="the drift's start")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would become normal.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first at a terminal.")] = False,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """After an intended change, make one agent version's new behaviour the active reference."""
    from offscript.operations import acceptance, training_data

    settings = load_settings(config, database=database)
    wanted = training_data.selection(workflow, since, None, agent_version)
    with (reading if dry_run else writing)(settings) as parts:
        proposal = acceptance.propose(parts.database, parts.versions, parts.rules, settings, wanted)
        _say_proposal(proposal)
        if dry_run:
            say("This was a dry run, so nothing has changed.", style="dim")
            return
        if not yes and _is_interactive() and not confirm("Make this normal?", default=False):
            raise OffscriptError("Not accepted, so nothing has changed.")
        with progress_bar("Embedding turns") as progress:
            added = acceptance.accept(parts.versions, proposal, progress)
    say(f"Learned {plural(len(added['steps']), 'step')} from {plural(added['dialogues'], 'conversation')}.")
    say_use(added)
    say(f"To undo this: offscript reference rollback {shlex.quote(workflow)}", style="dim")
    if added["dialogues"] < SMALL_DIALOGUES:
        note(
            f"It will see more with {SMALL_DIALOGUES} conversations: accept again later, with --since.",
            style="yellow",
        )


def _is_interactive() -> bool:
    """A script that captures the output would never show the question, or what it is about."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout))


def _say_proposal(proposal: "Proposal") -> None:
    from offscript.operations.training_data import describe

    count = plural(len(proposal.data.conversations), "conversation")
    say(f"Accepting learns from {count} of {describe(proposal.wanted)}.", style="bold")
    for line in proposal.data.notes():
        say(line, style="yellow")
    if proposal.new_normal:
        say("This would become normal (share of conversations, before -> after):", style="bold")
    for change in proposal.new_normal:
        say(f"  {change.reference_share:4.0%} -> {change.live_share:4.0%}  {change.description}")
    if proposal.wording_changed:
        say("The agent's new wording would become normal.")
    elif not proposal.new_normal:
        say("No change of procedure stands out in these conversations.")
    for version in proposal.still_alerting:
        say(f"The alert of version {version} goes on until its own traffic ends it.", style="yellow")
