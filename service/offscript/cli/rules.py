"""The `rules` commands."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from offscript.cli import options
from offscript.cli.console import note, progress_bar, say, say_json, table
from offscript.cli.inputs import conversations_in, of_one_workflow
from offscript.cli.stored import on_database
from offscript.encoding.encoder import Encoder
from offscript.encoding.loading import load_encoder
from offscript.periods import written
from offscript.references.archive import is_archive
from offscript.references.building import FEWEST_DIALOGUES, build_reference
from offscript.references.files import load_reference
from offscript.rules import suggesting
from offscript.rules.files import read_text
from offscript.settings import load_settings
from offscript_consumers.whole_masking import masked

if TYPE_CHECKING:
    from offscript.bootstrap import Parts

rule_commands = Typer(no_args_is_help=True, help="Draft and manage declared rules.")
Scope = Annotated[str | None, Option("--workflow", metavar="NAME", help="The workflow that the file names.")]


@rule_commands.command()
def suggest(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Logs, or one reference.", show_default=False)
    ],
    workflow: options.Workflow = None,
    encoder: options.EncoderName = None,
    config: options.Config = None,
    encoding: options.Encoding = None,
) -> None:
    """Print the rules that a log or a reference obeys, as a rules file."""
    settings, reference = load_settings(config, encoding=encoding, encoder=encoder), None
    model: Encoder | None = None if settings.encoder is None else load_encoder(settings.encoder)
    if len(files) == 1 and is_archive(files[0]):
        reference = load_reference(files[0], encoder=model)
        log = list(reference.conversations)
    else:
        log = of_one_workflow(conversations_in(files, settings.mapping), workflow)
        if sum(c.finished and any(turn.role != "user" for turn in c.turns) for c in log) >= FEWEST_DIALOGUES:
            with progress_bar("Embedding turns") as progress:
                reference = build_reference(masked(log), encoder=model, progress=progress)
        else:
            note(f"Spoken steps are found only in {FEWEST_DIALOGUES} or more finished conversations.")
    utterances = [] if reference is None else reference.detector.typical_utterances
    sys.stdout.buffer.write(suggesting.suggest(log, utterances, model or load_encoder()).encode())


@rule_commands.command()
@on_database("encoder", may_create=True)
def add(parts: "Parts", file: Annotated[Path, Argument(help="A rules file.", show_default=False)]) -> None:
    """Store a new version of the rules, and put it in force."""
    added = parts.rules.add(read_text(file), str(file), f"the file {file.name}")
    say(f"Version {added.version} of the rules for {added.workflow or 'every workflow'} is active.")


@rule_commands.command()
@on_database()
def activate(parts: "Parts", version: int, workflow: Scope = None) -> None:
    """Put a stored version in force."""
    parts.rules.activate(workflow, version)
    say(f"Version {version} of the rules for {workflow or 'every workflow'} is active.")


@rule_commands.command()
@on_database()
def show(
    parts: "Parts",
    version: Annotated[int | None, Argument(show_default="the active one")] = None,
    workflow: Scope = None,
) -> None:
    """Print a version's file."""
    sys.stdout.buffer.write(parts.rules.file(workflow, version).encode())


@rule_commands.command("list")
@on_database()
def list_rules(parts: "Parts", as_json: options.AsJson = False) -> None:
    """Show every version, and how each rule in force fares."""
    view = parts.rules.listed()
    if as_json:
        say_json(view)
        return
    if not view.versions:
        say("There are no rules.")
        return
    rows = (
        (
            v.version,
            "active" if v.active else "stored",
            written(v.added_at),
            v.workflow or "every workflow",
            v.origin,
        )
        for v in view.versions
    )
    table(["version", "use", "added (UTC)", "for", "from"], rows)
    for state in view.rules:
        lately = f"broken in {state.broken:,} of the last {state.conversations:,}"
        say(
            f"{state.workflow} {state.agent_version}  {state.rule}: {lately}",
            style="red" if state.alerting else None,
        )
        for step in state.never_occurs:
            say(f"  No conversation has had {step}. Is it a typo?", style="yellow")
