"""`delete`."""

from typing import Annotated

from typer import Argument

from offscript.cli import options
from offscript.cli.console import note, plural, say
from offscript.cli.stored import writing
from offscript.settings import load_settings
from offscript_consumers.formats.fields import storable


def delete(
    ids: Annotated[list[str], Argument(metavar="CONVERSATION_ID...", show_default=False)],
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Delete conversations, and drop whatever is sent under their ids from now on."""
    from offscript.operations.deletion import delete_conversation

    with writing(load_settings(config, database=database)) as parts:
        for name in ids:
            result = delete_conversation(parts.database, parts.cache, storable(name))
            say(f"{name}: deleted {plural(result['deleted'], 'stored conversation')}; the id is now refused.")
            for holder in result["in_references"]:
                note(
                    "Version {version} of the reference {workflow} learned from it. "
                    "Its text is gone from there too, but not its vectors.".format_map(holder),
                    style="yellow",
                )
            for command in result.get("rebuild", ()):
                say(f"To learn the active version again without it, run: {command}")
