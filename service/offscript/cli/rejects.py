"""`rejects list` and `rejects retry`."""

import json
from typing import Annotated

from typer import Option, Typer

from offscript.cli import options
from offscript.cli.console import plural, say
from offscript.cli.stored import reading, writing
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError

reject_commands = Typer(no_args_is_help=True, help="Records that the service could not read.")


@reject_commands.command("list")
def list_rejects(
    database: options.Database = None,
    limit: Annotated[int, Option(min=1)] = 50,
    as_json: options.AsJson = False,
    config: options.Config = None,
) -> None:
    """Show the latest rejects, with their reason and position."""
    from offscript.store import rejects

    with reading(load_settings(config, database=database)) as parts, parts.database.read() as connection:
        found = rejects.latest(connection, limit=limit)
    if as_json:
        print(json.dumps({"rejects": found}))
        return
    for reject in found:
        say(f"{reject['position']}: {reject['reason']}: {reject['detail']}")
        say(f"  {reject['excerpt'][:160]}", style="dim")
    if not found:
        say("There are no rejects.")


@reject_commands.command()
def retry(
    database: options.Database = None,
    kafka: options.Kafka = None,
    topic: options.Topic = None,
    config: options.Config = None,
) -> None:
    """Read rejected records from Kafka again, with the mapping as it is now."""
    from offscript.operations.retry import retry_rejects

    settings = load_settings(config, database=database, kafka=kafka, topic=topic)
    if not settings.kafka:
        raise OffscriptError("Say where the records are with --kafka HOST:PORT --topic NAME.")
    with writing(settings) as parts:
        result = retry_rejects(parts.database, parts.ingest, settings)
    say(f"{plural(result.mended, 'record')} could be read now, and {result.still_rejected:,} still cannot.")
    if result.late:
        say(f"{plural(result.late, 'event')} came too late for a conversation that is already judged.")
    if result.out_of_reach:
        say(f"{result.out_of_reach:,} are no longer on the topic, or came over HTTP: send those again.")
