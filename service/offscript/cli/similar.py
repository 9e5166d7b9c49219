"""`similar`."""

import json
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from rich.cells import set_cell_size
from typer import Argument, Option

from offscript.cli import options
from offscript.cli.console import plural, say
from offscript.cli.inputs import conversations_in
from offscript.cli.stored import reading
from offscript.references.distances import Method
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.fields import storable

COLUMN_CELLS = 56
_ROLES = {"user": "user", "agent": "agent", "tool_call": "tool"}


def similar(
    conversation_id: Annotated[
        str | None, Argument(help="A stored conversation.", show_default=False)
    ] = None,
    file: Annotated[Path | None, Option(help="Or a log that holds one conversation.")] = None,
    limit: Annotated[int, Option(min=1, max=1_000)] = 10,
    method: Annotated[Method, Option(help="`published` is DialFork's FlowScore.")] = "procedural",
    database: options.Database = None,
    as_json: options.AsJson = False,
    config: options.Config = None,
    encoding: options.Encoding = None,
) -> None:
    """Find the stored conversations, and the reference dialogue, that unfolded like a given one."""
    if (conversation_id is None) == (file is None):
        raise OffscriptError("Give either a stored conversation's id or --file FILE.")
    settings = load_settings(config, encoding=encoding, database=database)
    with reading(settings) as parts:
        if file is None:
            found = parts.search.like_stored(storable(conversation_id or ""), limit, method)
        else:
            given, *more = islice(conversations_in([file], settings.mapping), 2)
            if more:
                raise OffscriptError(f"{file} holds more than one conversation.")
            found = parts.search.like(given, limit, method)
    if as_json:
        print(json.dumps(found))
    else:
        _say(found)


def _say(found: Mapping[str, Any]) -> None:
    say(
        f"The nearest of {plural(found['searched'], 'stored conversation')} in {found['workflow']}:",
        style="bold",
    )
    say("  distance  surprise  conversation")
    for other in found["similar"]:
        say("  {distance:8.3f}  {surprise:8.1f}  {conversation_id}".format_map(other))
    nearest = found["nearest_reference"]
    say()
    say(
        "Beside the nearest reference dialogue, {conversation_id} (distance {distance:.3f}):".format_map(
            nearest
        ),
        style="bold",
    )
    if nearest["alignment"] is None:
        say("  Aligning the two needs text, and this conversation's was not kept.")
    for pair in nearest["alignment"] or ():
        sign = "|" if pair["similarity"] is not None else "<" if pair["own"] else ">"
        is_gap = sign != "|" and (pair["own"] or pair["reference"])["role"] != "user"
        say(
            f"  {_cell(pair['own'])} {sign} {_cell(pair['reference'])}".rstrip(),
            style="yellow" if is_gap else None,
        )


def _cell(turn: Mapping[str, Any] | None) -> str:
    words = "" if turn is None else f"{_ROLES[turn['role']]:6}{' '.join(turn['text'].split())}"
    return set_cell_size(words, COLUMN_CELLS)
