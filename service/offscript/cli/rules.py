"""The `rules` commands."""

import sys
from functools import cache
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from offscript.bootstrap import Parts
from offscript.cli import options
from offscript.cli.console import note, offer_json, progress_bar, say, table
from offscript.cli.explanation import typo_hint
from offscript.cli.inputs import conversations_in, of_one_workflow, offered_encoder, text_in
from offscript.cli.options import Files, Version, Workflow, on_database, with_settings
from offscript.encoding.loading import load_encoder
from offscript.evaluation.endpoint import model_at
from offscript.notation import written
from offscript.references.archive import is_archive
from offscript.references.building import FEWEST_DIALOGUES, build_reference, load_reference
from offscript.rules import suggesting
from offscript.rules.drafting import Drafter
from offscript.rules.parsing import read_text
from offscript.settings import Settings
from offscript_consumers.errors import OffscriptError
from offscript_consumers.masking import masked

Sources = Annotated[list[Path], Argument(metavar="FILE...", help="Logs, or one reference.")]
Scope = Annotated[str | None, Option("--workflow", metavar="NAME", help="The workflow that the file names.")]


@with_settings("encoder encoding")
def suggest(settings: Settings, files: Sources, workflow: Workflow = None) -> None:
    """Print the rules that a log or a reference obeys, as a rules file."""
    model, reference = offered_encoder(settings), None
    if len(files) == 1 and is_archive(files[0]):
        reference = load_reference(files[0], encoder=model)
        log = list(reference.conversations)
    else:
        log = of_one_workflow(conversations_in(files, settings), workflow)
        if sum(c.finished and any(turn.role != "user" for turn in c.turns) for c in log) >= FEWEST_DIALOGUES:
            with progress_bar("Embedding turns") as progress:
                reference = build_reference(masked(log), encoder=model, progress=progress)
        else:
            note(f"Spoken steps are found only in {FEWEST_DIALOGUES} or more finished conversations.")
    utterances = [] if reference is None else reference.detector.typical_utterances
    sys.stdout.buffer.write(suggesting.suggest(log, utterances, model or load_encoder()).encode())


@with_settings("encoder encoding")
def draft(
    settings: Settings,
    policy: Annotated[Path, Argument(help="The agent's policy or system prompt, as text.")],
    files: Files,
    workflow: Workflow = None,
    answer: Annotated[Path | None, Option(metavar="FILE", help="An answer to the brief, to try out.")] = None,
    endpoint: options.EndpointUrl = None,
    model: options.Model = None,
    rounds: Annotated[int, Option(min=1, help="The most answers to ask for.")] = 4,
    timeout: options.Timeout = 600,
    max_tokens: options.MaxTokens = 8000,
) -> None:
    """Print a brief that a model answers with rules for a policy, or with an answer, the draft."""
    if (chat := model_at(endpoint, model, timeout, 2, max_tokens)) and answer:
        raise OffscriptError("--answer takes the place of --endpoint and --model: give one or the other.")
    text, log = text_in(policy), of_one_workflow(conversations_in(files, settings), workflow)
    drafter = Drafter(text, log, workflow, cache(lambda: offered_encoder(settings) or load_encoder()))
    if chat:
        drafted = drafter.ask(chat, rounds, note)
    elif answer:
        drafted = drafter.tried(text_in(answer))
    else:
        sys.stdout.buffer.write(drafter.brief.encode())
        note("Give this brief to a model, save its answer, and run the command again with --answer FILE.")
        return
    for line in drafted.feedback:
        note(line)
    if not drafted.file:
        raise OffscriptError("No rule compiles, so there is no draft.")
    sys.stdout.buffer.write(drafted.file.encode())


@on_database("encoder", may_create=True)
def add(parts: Parts, file: Annotated[Path, Argument(help="A rules file.")]) -> None:
    """Store a new version of the rules, and put it in force."""
    added = parts.rules.add(read_text(file), str(file), f"the file {file.name}")
    say(f"Version {added.version} of the rules for {added.workflow or 'every workflow'} is active.")


@on_database()
def activate(parts: Parts, version: int, workflow: Scope = None) -> None:
    """Put a stored version in force."""
    parts.rules.activate(workflow, version)
    say(f"Version {version} of the rules for {workflow or 'every workflow'} is active.")


@on_database()
def show(parts: Parts, version: Version = None, workflow: Scope = None) -> None:
    """Print a version's file."""
    sys.stdout.buffer.write(parts.rules.file(workflow, version).encode())


@on_database("json")
def list_(parts: Parts) -> None:
    """Show every version, and how each rule in force fares."""
    view = parts.rules.listed()
    offer_json(view)
    rows = []
    for one in view.versions:
        use, scope = "active" if one.active else "stored", one.workflow or "every workflow"
        rows.append((one.version, use, written(one.added_at), scope, one.origin))
    table(["version", "use", "added (UTC)", "for", "from"], rows, if_empty="There are no rules.")
    for rule in view.rules:
        lately = f"broken in {rule.broken:,} of the last {rule.conversations:,}"
        style = "red" if rule.alerting else None
        lately = lately if rule.last_checked_at else "waiting for traffic"
        say(f"{rule.workflow} {rule.agent_version}  {rule.rule}: {lately}", style=style)
        if last := rule.last_not_judged_at:
            say(f"  Not judged in {rule.not_judged:,}, last at {written(last)} UTC.", style="yellow")
        for step in rule.never_occurs:
            say(f"  No conversation has had {step}. {typo_hint(rule.did_you_mean.get(step))}", style="yellow")
