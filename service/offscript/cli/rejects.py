"""The `rejects` commands."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from typer import Argument, Option, Typer

from offscript.cli import options
from offscript.cli.console import plural, say
from offscript.cli.stored import opened
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError

reject_commands = Typer(no_args_is_help=True, help="Records that the service could not read.")


@reject_commands.command("list")
def list_rejects(
    database: options.Database = None,
    group: Annotated[str | None, Option(help="Show this group's records.")] = None,
    limit: Annotated[int, Option(min=1, help="The most records in a group's list, or in the JSON.")] = 50,
    as_json: options.AsJson = False,
    config: options.Config = None,
) -> None:
    """Show the rejects by cause, each cause with its count and its fix."""
    from offscript.operations import reject_groups
    from offscript.store import rejects

    with opened(load_settings(config, database=database)) as parts, parts.database.read() as connection:
        if group is None:
            groups, rows = reject_groups.groups(connection), rejects.latest(connection, limit=limit)
        else:
            chosen, rows = reject_groups.group_with_rows(connection, group, limit=limit)
            groups = [chosen]
    if as_json:
        print(json.dumps({"groups": groups, "rejects": rows}))
        return
    for one in groups:
        _say_group(one, [one["latest"]] if group is None else rows)
    if not groups:
        say("There are no rejects.")
    elif group is None:
        say("To see a group's records, add --group and the name in its brackets.")


def _say_group(group: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> None:
    rest = ", of several rarer causes" if group["is_mixed"] else ""
    say(f"{plural(group['count'], 'record')}: {group['reason']}{rest} [{group['group']}]", style="bold")
    say(f"  Fix: {group['fix']}")
    for reject in rows:
        say(f"  #{reject['id']} {reject['position']}: {reject['detail']}")
        say(f"    {reject['excerpt'][:160]}", style="dim")
    say()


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
    with opened(settings) as parts:
        result = retry_rejects(parts.database, parts.ingest, settings)
    say(f"{plural(result.mended, 'record')} could be read now, and {result.still_rejected:,} still cannot.")
    if result.late:
        say(f"{plural(result.late, 'event')} came too late for a conversation that is already judged.")
    if result.out_of_reach:
        say(f"{result.out_of_reach:,} are no longer on the topic, or came over HTTP: send those again.")


@reject_commands.command()
def dismiss(
    ids: Annotated[list[int] | None, Argument(metavar="[ID]...", show_default=False)] = None,
    group: Annotated[str | None, Option(help="Every record of this group.")] = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Remove rejects that will not be mended. Conversations that they held back are then judged."""
    from offscript.operations import reject_groups

    if not (ids or group):
        raise OffscriptError("Give the rejects' ids, or --group NAME: `offscript rejects list` shows both.")
    with opened(load_settings(config, database=database)) as parts:
        say(f"Dismissed {plural(reject_groups.dismiss(parts.database, ids or (), group), 'reject')}.")
