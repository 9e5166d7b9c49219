"""`delete`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from offscript.cli.console import note, plural, say
from offscript.cli.stored import on_database
from offscript_consumers.formats.fields import storable

if TYPE_CHECKING:
    from offscript.bootstrap import Parts


@on_database()
def delete(
    parts: "Parts", ids: Annotated[list[str], Argument(metavar="CONVERSATION_ID...", show_default=False)]
) -> None:
    """Delete conversations, and drop whatever is sent under their ids from now on."""
    for name in ids:
        result = parts.conversations.delete(storable(name))
        say(f"{name}: deleted {plural(result.deleted, 'stored conversation')}; the id is now refused.")
        for own in result.in_references:
            holder = f"Version {own.version} of the reference {own.workflow} learned from it."
            note(f"{holder} Its text is gone from there too, but not its vectors.", style="yellow")
        for command in result.rebuild:
            say(f"To learn the active version again without it, run: {command}")
