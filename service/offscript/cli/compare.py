"""`compare`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from offscript.cli import console
from offscript.cli.console import note, offer_json, plural, say
from offscript.cli.explanation import STYLES, quote
from offscript.cli.inputs import check_output, examples_in, of_one_workflow
from offscript.cli.options import Database, Html, Workflow, with_settings
from offscript.display.rendering import render
from offscript.encoding.loading import load_encoder
from offscript.operations.comparison import Comparison, Difference, Version, compare_versions
from offscript.references.building import write_bytes
from offscript.references.conditions import OutcomeField
from offscript.rules.declared import Rules
from offscript.rules.parsing import read_text, rules_in
from offscript.settings import Settings
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.values import storable


@with_settings("database encoder encoding json")
def compare(
    settings: Settings,
    old: Annotated[str, Argument(help="A log (a file, a folder or -), or an agent version in the database.")],
    new: Annotated[str, Argument(help="The same for the other version.")],
    outcome: Annotated[str | None, Option(metavar="FIELD", help="Such as resolved, or 'rating>=4'.")] = None,
    rules: Annotated[Path | None, Option(help="A rules file, to compare how often each is broken.")] = None,
    html: Html = None,
    workflow: Workflow = None,
    database: Database = None,
) -> None:
    # A folder may have a version's name, so --database decides. `Path.exists` would take an empty name.
    logs = [] if database else [n for n in (old, new) if n == "-" or os.path.exists(n)]  # noqa: PTH110
    check_output(html, [Path(name) for name in (*logs, rules) if name])
    given = rules_in(read_text(rules), str(rules), partial(load_encoder, settings.encoder)) if rules else None
    if not logs:
        result = _of_stored(old, new, workflow, outcome, given, settings)
    elif old == new == "-":
        raise OffscriptError("Only one of the two logs can come from standard input.")
    elif missing := {old, new}.difference(logs):
        raise OffscriptError(
            f"There is no file {min(missing)}. Give two logs, or two versions and --database."
        )
    else:
        field = OutcomeField(outcome) if outcome else None
        first, second = (_logged(name, settings, field, workflow) for name in logs)
        result = compare_versions(first, second, load_encoder(settings.encoder), workflow, field, given)
    for side in (result.old, result.new):
        if side.left_out:
            note(f"Left out {plural(side.left_out, 'unfinished conversation')} of {side.name}.")
    if html is not None:
        write_bytes(html, render("compare_report.html", result=result).encode())
    offer_json(result)
    _say(result)
    raise Exit(console.EXIT_STATUS.get(result.status, console.NO_DRIFT))


def _logged(name: str, settings: Settings, field: OutcomeField | None, workflow: str | None) -> Version:
    log = (example.conversation for example in examples_in([Path(name)], settings, field))
    return Version(storable(name), of_one_workflow(log, workflow))


def _of_stored(
    old: str, new: str, workflow: str | None, outcome: str | None, rules: Rules | None, settings: Settings
) -> Comparison:
    # The store is slow to import, and two logs do without it.
    from offscript.bootstrap import open_for_command

    try:
        with open_for_command(settings) as parts:
            names = workflow and storable(workflow), storable(old), storable(new)
            return parts.comparisons.compare(*names, outcome, rules or False)
    except OffscriptError as error:
        if "database" in settings.model_fields_set:
            raise
        guess = f"Neither {old} nor {new} is a file, so they were taken for versions."
        raise OffscriptError(f"{guess} {error}") from None


def _say(result: Comparison) -> None:
    say(result.summary, style=f"bold {STYLES[result.status]}")
    for label, side in (("old", result.old), ("new", result.new)):
        say(f"  {label}: {side.name}, {plural(side.conversations, 'conversation')}")
    _say_table("Outcomes and rules", result.measures)
    _say_table("What moved", result.steps)


def _say_table(title: str, changes: list[Difference]) -> None:
    if changes:
        say(f"{title} (share of conversations, old -> new, with a 95% interval in points):", style="bold")
    for change in changes:
        shares = f"{change.showing.old_share:4.0%} -> {change.showing.new_share:4.0%}"
        (low, high), chance = change.showing.interval, ": within chance" * (change.beyond_chance is False)
        say(f"  {shares}  ({100 * low:+.0f} to {100 * high:+.0f})  {change.description}{chance}")
        for one in change.examples if change.beyond_chance else ():
            say(f"      {one.version} {one.conversation_id}, turn {one.turn}: {quote(one.said)}", style="dim")
