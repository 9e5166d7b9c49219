"""The `rejects` commands."""

from typing import Annotated

from typer import Argument, Option

from offscript.bootstrap import Parts
from offscript.cli.console import offer_json, plural, say
from offscript.cli.options import LARGEST_ID, on_database
from offscript_consumers.errors import OffscriptError

Group = Annotated[str | None, Option(help="The name in a group's brackets.")]
Ids = Annotated[list[int] | None, Argument(metavar="[ID]...", min=0, max=LARGEST_ID)]
Limit = Annotated[int, Option(min=1, max=LARGEST_ID, help="The most records of a group, or in JSON.")]


@on_database("json")
def list_(parts: Parts, group: Group = None, limit: Limit = 50) -> None:
    """Show the rejects by cause, each cause with its count and its fix."""
    view = parts.rejects.listed(limit, group=group)
    offer_json(view)
    for one in view.groups:
        rest = ", of several rarer causes" if one.is_mixed else ""
        say(f"{plural(one.count, 'record')}: {one.reason}{rest} [{one.group}]", style="bold")
        say(f"  Fix: {one.fix}")
        for reject in [one.latest] if group is None else view.rejects:
            say(f"  #{reject.id} {reject.position}: {reject.detail}")
            say(f"    {reject.excerpt[:160]}", style="dim")
        say()
    if not view.groups:
        say("There are no rejects.")
    elif group is None:
        say("To see a group's records, add --group and the name in its brackets.")


@on_database("kafka topic")
def retry(parts: Parts) -> None:
    """Read rejected records from Kafka again, with the mapping as it is now."""
    result = parts.rejects.retry()
    say(f"{plural(result.read, 'record')} could be read now, and {result.still_rejected:,} still cannot.")
    if result.late:
        say(f"{plural(result.late, 'event')} came too late for a conversation that is already judged.")
    if result.out_of_reach:
        say(f"{result.out_of_reach:,} are no longer on the topic, or came over HTTP: send those again.")


@on_database()
def dismiss(parts: Parts, ids: Ids = None, group: Group = None) -> None:
    """Remove rejects that will not be fixed. Conversations that they held back are then judged."""
    if not (ids or group):
        raise OffscriptError("Give the rejects' ids, or --group NAME: `offscript rejects list` shows both.")
    say(f"Dismissed {plural(parts.rejects.dismiss(ids or (), group), 'reject')}.")
