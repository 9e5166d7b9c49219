"""`similar` and `delete`, which work on stored conversations."""

from itertools import islice
from pathlib import Path
from typing import Annotated

from rich.cells import set_cell_size
from typer import Argument, Option

from offscript.bootstrap import Parts
from offscript.cli.console import heading, offer_json, plural, say, table, warn
from offscript.cli.inputs import conversations_in
from offscript.cli.options import on_database
from offscript.operations.search import NumberedTurn
from offscript.references.distances import Method
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.values import storable

COLUMN_CELLS = 56
_ROLES = {"user": "user", "agent": "agent", "tool_call": "tool"}


@on_database("encoding json")
def similar(
    parts: Parts,
    conversation_id: Annotated[str | None, Argument(help="A stored conversation.")] = None,
    file: Annotated[Path | None, Option(help="Or a log that holds one conversation.")] = None,
    limit: Annotated[int, Option(min=1, max=1_000)] = 10,
    method: Annotated[Method, Option(help="`published` is DialFork's FlowScore.")] = "procedural",
) -> None:
    if (conversation_id is None) == (file is None):
        raise OffscriptError("Give either a stored conversation's id or --file FILE.")
    if file is None:
        found = parts.search.like_stored(conversation_id or "", limit, method)
    else:
        given, *more = islice(conversations_in([file], parts.settings), 2)
        if more:
            raise OffscriptError(f"{file} holds more than one conversation.")
        found = parts.search.like(given, limit, method)
    offer_json(found)
    say(f"The nearest of {plural(found.searched, 'stored conversation')} in {found.workflow}:", style="bold")
    rows = ((f"{own.distance:.3f}", f"{own.surprise:.1f}", own.conversation_id) for own in found.similar)
    table(["distance", "surprise", "conversation"], rows)
    nearest = found.nearest_reference
    heading(f"Beside the reference's nearest, {nearest.conversation_id} (distance {nearest.distance:.3f}):")
    if nearest.alignment is None:
        say("  Aligning the two needs text, and this conversation's was not kept.")
    for pair in nearest.alignment or ():
        sign = "|" if pair.similarity is not None else "<" if pair.own else ">"
        is_gap = sign != "|" and any(own and own.said.role != "user" for own in (pair.own, pair.reference))
        line = f"  {_cell(pair.own)} {sign} {_cell(pair.reference)}"
        say(line.rstrip(), style="yellow" if is_gap else None)


def _cell(turn: NumberedTurn | None) -> str:
    words = "" if turn is None else f"{_ROLES[turn.said.role]:6}{' '.join(turn.said.text.split())}"
    return set_cell_size(words, COLUMN_CELLS)


@on_database()
def delete(parts: Parts, ids: Annotated[list[str], Argument(metavar="CONVERSATION_ID...")]) -> None:
    for name in ids:
        result = parts.conversations.delete(storable(name))
        counts = {"stored conversation": result.deleted, "reject": result.rejects}
        removed = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
        say(f"{name}: deleted {removed or '0 stored conversations'}; the id is now refused.")
        for own in result.in_references:
            holder = f"Version {own.version} of the reference {own.workflow} learned from it."
            warn(f"{holder} Its text is gone from there too, but not its vectors.")
        for command in result.rebuild:
            say(f"To learn the active version again without it, run: {command}")
