"""`compare`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from offscript.cli import console
from offscript.cli.console import note, offer_json, plural, say
from offscript.cli.explanation import STYLES, quote
from offscript.cli.inputs import check_output, conversations_in, of_one_workflow
from offscript.cli.options import Database, Html, Workflow, with_settings
from offscript.display.rendering import render
from offscript.encoding.loading import load_encoder
from offscript.operations.comparison import Comparison, Version, compare_versions
from offscript.references.building import write_bytes
from offscript.settings import Settings
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.values import storable


@with_settings("database encoder encoding json")
def compare(
    settings: Settings,
    old: Annotated[str, Argument(help="A log (a file, a folder or -), or an agent version in the database.")],
    new: Annotated[str, Argument(help="The same for the other version.")],
    html: Html = None,
    workflow: Workflow = None,
    database: Database = None,
) -> None:
    # A folder may well have a version's name, so the option settles it.
    logs = [name for name in (old, new) if database is None and _is_log(name)]
    check_output(html, [Path(name) for name in logs])
    result = _of_logs(old, new, workflow, settings) if logs else _of_stored(old, new, workflow, settings)
    for side in (result.old, result.new):
        if side.left_out:
            count = plural(side.left_out, "conversation")
            note(f"Left out {count} of {side.name}: unfinished, or without a turn of the agent.")
    if html is not None:
        write_bytes(html, render("compare_report.html", result=result).encode())
    offer_json(result)
    _say(result)
    raise Exit(console.EXIT_STATUS.get(result.status, console.NO_DRIFT))


def _is_log(name: str) -> bool:
    # Unlike `Path.exists`, this is false for an empty or overlong name.
    return name == "-" or os.path.exists(name)  # noqa: PTH110


def _of_logs(old: str, new: str, workflow: str | None, settings: Settings) -> Comparison:
    if old == new == "-":
        raise OffscriptError("Only one of the two logs can come from standard input.")
    for name in (old, new):
        if not _is_log(name):
            raise OffscriptError(f"There is no file {name}. Give two logs, or two versions and --database.")
    first, second = (
        Version(storable(name), of_one_workflow(conversations_in([Path(name)], settings), workflow))
        for name in (old, new)
    )
    return compare_versions(first, second, load_encoder(settings.encoder), workflow)


def _of_stored(old: str, new: str, workflow: str | None, settings: Settings) -> Comparison:
    # The store is slow to import, and two logs do without it.
    from offscript.bootstrap import open_for_command

    try:
        with open_for_command(settings) as parts:
            return parts.comparisons.compare(workflow and storable(workflow), storable(old), storable(new))
    except OffscriptError as error:
        if "database" in settings.model_fields_set:
            raise
        guess = f"Neither {old} nor {new} is a file, so they were taken for versions."
        raise OffscriptError(f"{guess} {error}") from None


def _say(result: Comparison) -> None:
    say(result.summary, style=f"bold {STYLES[result.status]}")
    for label, side in (("old", result.old), ("new", result.new)):
        say(f"  {label}: {side.name}, {plural(side.conversations, 'conversation')}")
    if result.changes:
        say("What moved (share of conversations, old -> new, with a 95% interval in points):", style="bold")
    for change in result.changes:
        shares = f"{change.showing.old_share:4.0%} -> {change.showing.new_share:4.0%}"
        low, high = change.showing.interval
        say(f"  {shares}  ({100 * low:+.0f} to {100 * high:+.0f})  {change.description}")
        for one in change.examples:
            say(f"      {one.version} {one.conversation_id}, turn {one.turn}: {quote(one.said)}", style="dim")
