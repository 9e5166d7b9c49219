"""The `rules` commands."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from offscript.cli import options
from offscript.cli.console import note, progress_bar, say
from offscript.cli.inputs import conversations_in, of_one_workflow
from offscript.cli.stored import reading, writing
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
def add(
    file: Annotated[Path, Argument(help="A rules file.", show_default=False)],
    database: options.Database = None,
    encoder: options.EncoderName = None,
    config: options.Config = None,
) -> None:
    """Store a new version of the rules, and put it in force."""
    text = read_text(file)
    with writing(load_settings(config, database=database, encoder=encoder), may_create=True) as parts:
        added = parts.rule_versions.add(text, str(file), f"the file {file.name}")
    say(f"Version {added['version']} of the rules for {added['workflow'] or 'every workflow'} is active.")


@rule_commands.command()
def activate(
    version: int, workflow: Scope = None, database: options.Database = None, config: options.Config = None
) -> None:
    """Put a stored version in force."""
    with writing(load_settings(config, database=database)) as parts:
        parts.rule_versions.activate(workflow, version)
    say(f"Version {version} of the rules for {workflow or 'every workflow'} is active.")


@rule_commands.command()
def show(
    version: Annotated[int | None, Argument(show_default="the active one")] = None,
    workflow: Scope = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Print a version's file."""
    with reading(load_settings(config, database=database)) as parts:
        sys.stdout.buffer.write(parts.rule_versions.file(workflow, version).encode())


@rule_commands.command("list")
def list_rules(
    database: options.Database = None, as_json: options.AsJson = False, config: options.Config = None
) -> None:
    """Show every version, and how each rule in force fares."""
    with reading(load_settings(config, database=database)) as parts:
        versions, states = parts.rule_versions.listed(), parts.rule_versions.states()
    if as_json:
        print(json.dumps({"rules": [asdict(state) for state in states], "versions": versions}))
        return
    say("version  use     added (UTC)       for" if versions else "There are no rules.", style="bold")
    for v in versions:
        use, whose = "active" if v["active"] else "stored", v["workflow"] or "every workflow"
        say(f"{v['version']:7}  {use:8}{written(v['added_at'])}  {whose}, from {v['origin']}")
    for state in states:
        lately = f"broken in {state.broken:,} of the last {state.conversations:,}"
        say(
            f"{state.workflow} {state.agent_version}  {state.rule}: {lately}",
            style="red" if state.alerting else None,
        )
        for step in state.never_occurs:
            say(f"  No conversation has had {step}. Is it a typo?", style="yellow")
