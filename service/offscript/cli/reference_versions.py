"""The `reference` commands that work on the service's database. A running service follows them at once."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from offscript.cli import options
from offscript.cli.console import plural, say
from offscript.cli.stored import reading, writing
from offscript.periods import written
from offscript.references.files import read_bytes, write_bytes
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError

Workflow = Annotated[str, Argument(help="The reference's name.", show_default=False)]


def add(
    file: Annotated[Path, Argument(help="A file from `reference build`.", show_default=False)],
    activate: Annotated[bool, Option("--activate", help="Make it the version that alerts.")] = False,
    shadow: Annotated[bool, Option("--shadow", help="Run it beside the active one, without alerts.")] = False,
    database: options.Database = None,
    encoder: options.EncoderName = None,
    config: options.Config = None,
) -> None:
    """Store a new version. A workflow's first becomes active."""
    if activate and shadow:
        raise OffscriptError("Choose either --activate or --shadow.")
    data = read_bytes(file)
    with writing(load_settings(config, database=database, encoder=encoder), may_create=True) as parts:
        added = parts.versions.add(
            data,
            str(file),
            "active" if activate else "shadow" if shadow else None,
            origin=f"the file {file.name}",
        )
    say_use(added)


def list_versions(
    database: options.Database = None, as_json: options.AsJson = False, config: options.Config = None
) -> None:
    """Show every version of every reference."""
    from offscript.operations.versions import use_of

    with reading(load_settings(config, database=database)) as parts:
        found = parts.versions.listed()
    if as_json:
        print(json.dumps({"references": found}))
        return
    width = max((len(version["workflow"]) for version in found), default=0) + 2
    say(
        f"{'name':{width}}version  use     dialogues  added (UTC)       from"
        if found
        else "There is no reference.",
        style="bold",
    )
    for v in found:
        columns = f"{v['version']:7}  {use_of(v):8}{v['dialogues']:9,}  {written(v['added_at'])}"
        say(f"{v['workflow']:{width}}{columns}  {v['origin']}")


def show(
    workflow: Workflow,
    version: Annotated[int | None, Argument(show_default="the active one")] = None,
    out: Annotated[Path | None, Option(help="Also save its file here.")] = None,
    database: options.Database = None,
    as_json: options.AsJson = False,
    config: options.Config = None,
) -> None:
    """Show a version's steps."""
    with reading(load_settings(config, database=database)) as parts:
        shown = parts.versions.show(workflow, version)
        if out is not None:
            write_bytes(out, parts.versions.file(workflow, version))
    if as_json:
        print(json.dumps(shown))
        return
    say_use(shown)
    say(f"{plural(shown['dialogues'], 'dialogue')} from {shown['origin']}, read by {shown['encoder']}.")
    say("  dialogues  step", style="bold")
    for name, share in zip(shown["steps"], shown["step_shares"], strict=True):
        say(f"  {share:9.0%}  {name}")


def activate(
    workflow: Workflow, version: int, database: options.Database = None, config: options.Config = None
) -> None:
    """Make a version the one that alerts."""
    with writing(load_settings(config, database=database)) as parts:
        say_use(parts.versions.use(workflow, version, "active"))


def rollback(workflow: Workflow, database: options.Database = None, config: options.Config = None) -> None:
    """Return to the version that was active before. Each call goes further back."""
    with writing(load_settings(config, database=database)) as parts:
        say_use(parts.versions.roll_back(workflow))


def rebuild(workflow: Workflow, database: options.Database = None, config: options.Config = None) -> None:
    """Learn the active version again, without the conversations that were deleted."""
    with writing(load_settings(config, database=database)) as parts:
        say_use(parts.versions.rebuild(workflow))


def shadow(
    workflow: Workflow,
    version: Annotated[int | None, Argument(show_default=False)] = None,
    off: Annotated[bool, Option("--off", help="Stop running the candidate.")] = False,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Run a version beside the active one, without alerts."""
    if off == (version is not None):
        raise OffscriptError("Give either a version or --off.")
    with writing(load_settings(config, database=database)) as parts:
        say_use(
            parts.versions.end_shadow(workflow)
            if version is None
            else parts.versions.use(workflow, version, "shadow")
        )


def say_use(described: Mapping[str, Any]) -> None:
    use = (
        "active"
        if described["active"]
        else "running in shadow"
        if described["shadow"]
        else "stored and not in use"
    )
    say(f"Version {described['version']} of {described['workflow']} is {use}.", style="bold")
