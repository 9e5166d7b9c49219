"""The `reference` commands that work on the service's database. A running service follows them at once."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, confirm

from offscript.cli import options
from offscript.cli.console import note, plural, progress_bar, say, say_json, table
from offscript.cli.stored import on_database
from offscript.periods import written
from offscript.references.files import read_bytes, write_bytes
from offscript_consumers.errors import OffscriptError

if TYPE_CHECKING:
    from offscript.bootstrap import Parts
    from offscript.store.versions import ReferenceVersion

SMALL_DIALOGUES = 100
_USES = {"active": "active", "shadow": "running in shadow", "stored": "stored and not in use"}
Workflow = Annotated[str, Argument(help="The reference's name.", show_default=False)]


@on_database("encoder", may_create=True)
def add(
    parts: "Parts",
    file: Annotated[Path, Argument(help="A file from `reference build`.", show_default=False)],
    activate: Annotated[bool, Option("--activate", help="Make it the version that alerts.")] = False,
    shadow: Annotated[bool, Option("--shadow", help="Run it beside the active one, without alerts.")] = False,
) -> None:
    """Store a new version. A workflow's first becomes active."""
    if activate and shadow:
        raise OffscriptError("Choose either --activate or --shadow.")
    data, origin = read_bytes(file), f"the file {file.name}"
    _say_use(
        parts.versions.add(data, str(file), "active" if activate else "shadow" if shadow else None, origin)
    )


@on_database()
def list_versions(parts: "Parts", as_json: options.AsJson = False) -> None:
    """Show every version of every reference."""
    found = parts.versions.listed()
    if as_json:
        say_json({"references": found})
    elif found:
        rows = ((v.workflow, v.version, v.use, v.dialogues, written(v.added_at), v.origin) for v in found)
        table(["name", "version", "use", "dialogues", "added (UTC)", "from"], rows)
    else:
        say("There is no reference.")


@on_database()
def show(
    parts: "Parts",
    workflow: Workflow,
    version: Annotated[int | None, Argument(show_default="the active one")] = None,
    out: Annotated[Path | None, Option(help="Also save its file here.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a version's steps."""
    shown = parts.versions.show(workflow, version)
    if out is not None:
        write_bytes(out, parts.versions.file(workflow, version))
    if as_json:
        say_json(shown)
        return
    _say_use(own := shown.version)
    say(f"{plural(own.dialogues, 'dialogue')} from {own.origin}, read by {own.encoder}.")
    table(["dialogues", "step"], zip(map("{:.0%}".format, shown.step_shares), own.steps, strict=True))


@on_database()
def activate(parts: "Parts", workflow: Workflow, version: int) -> None:
    """Make a version the one that alerts."""
    _say_use(parts.versions.activate(workflow, version))


@on_database()
def rollback(parts: "Parts", workflow: Workflow) -> None:
    """Return to the version that was active before. Each call goes further back."""
    _say_use(parts.versions.roll_back(workflow))


@on_database()
def rebuild(parts: "Parts", workflow: Workflow) -> None:
    """Learn the active version again, without the conversations that were deleted."""
    _say_use(parts.versions.rebuild(workflow))


@on_database()
def shadow(
    parts: "Parts",
    workflow: Workflow,
    version: Annotated[int | None, Argument(show_default=False)] = None,
    off: Annotated[bool, Option("--off", help="Stop running the candidate.")] = False,
) -> None:
    """Run a version beside the active one, without alerts."""
    if off == (version is not None):
        raise OffscriptError("Give either a version or --off.")
    _say_use(
        parts.versions.end_shadow(workflow) if version is None else parts.versions.shadow(workflow, version)
    )


@on_database()
def accept(
    parts: "Parts",
    workflow: Workflow,
    agent_version: Annotated[
        str | None, Option(metavar="VERSION", help="The agent's version.", show_default="the one that drifts")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="When the change came.", show_default="the drift's start")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would become normal.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first at a terminal.")] = False,
) -> None:
    """After an intended change, make one agent version's new behaviour the active reference."""
    from offscript.operations.training_data import describe, selection

    proposal = parts.acceptance.propose(selection(workflow, since, None, agent_version))
    count = plural(len(proposal.data.conversations), "conversation")
    say(f"Accepting learns from {count} of {describe(proposal.wanted)}.", style="bold")
    for line in proposal.data.notes():
        say(line, style="yellow")
    if proposal.new_normal:
        say("This would become normal (conversations that show it, before -> after):", style="bold")
    for change in proposal.new_normal:
        say(f"  {change.expected:4.0%} -> {change.observed:4.0%}  {change.description}")
    if proposal.wording_changed:
        say("The agent's new wording would become normal.")
    elif not proposal.new_normal:
        say("No change of procedure stands out in these conversations.")
    for version in proposal.still_alerting:
        say(f"The alert of version {version} goes on until its own traffic ends it.", style="yellow")
    if dry_run:
        say("This was a dry run, so nothing has changed.", style="dim")
        return
    if not yes and _is_interactive() and not confirm("Make this normal?", default=False):
        raise OffscriptError("Not accepted, so nothing has changed.")
    with progress_bar("Embedding turns") as progress:
        added = parts.acceptance.accept(proposal, progress)
    say(f"Learned {plural(len(added.steps), 'step')} from {plural(added.dialogues, 'conversation')}.")
    _say_use(added)
    say(f"To undo this: offscript reference rollback {shlex.quote(workflow)}", style="dim")
    if added.dialogues < SMALL_DIALOGUES:
        note(
            f"It will see more with {SMALL_DIALOGUES} conversations: accept again later, with --since.",
            style="yellow",
        )


def _is_interactive() -> bool:
    """A script that captures the output would never show the question, or what it is about."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout))


def _say_use(version: "ReferenceVersion") -> None:
    say(f"Version {version.version} of {version.workflow} is {_USES[version.use]}.", style="bold")
