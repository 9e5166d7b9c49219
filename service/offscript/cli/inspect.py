"""`inspect`."""

import json
import textwrap
from collections.abc import Iterable
from itertools import islice
from typing import Annotated, Any

import yaml
from typer import Exit, Option

from offscript.cli import options
from offscript.cli.console import ERROR, plural, say
from offscript.cli.inputs import describe_unknown_parts, records_in
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.proposal import proposed
from offscript_consumers.formats.split_lines import rejoined
from offscript_consumers.records import Record
from offscript_consumers.sources.kafka.reader import topic_reader
from offscript_consumers.sources.reading import Account, read_conversations
from offscript_consumers.whole_masking import masked

TURNS_SHOWN = 30


def inspect(
    files: options.OptionalFiles = None,
    kafka: options.Kafka = None,
    topic: options.Topic = None,
    limit: Annotated[int, Option(min=1, help="Records to sample: a file's first, a topic's last.")] = 1_000,
    show: Annotated[int, Option(min=0, help="Conversations to show.")] = 3,
    as_json: options.AsJson = False,
    config: options.Config = None,
    encoding: options.Encoding = None,
) -> None:
    """Show how a file or a topic would be read. Stores nothing and commits no offset."""
    settings = load_settings(config, encoding=encoding, kafka=kafka, topic=topic)
    if files:
        found = _sample(islice(records_in(files, settings.mapping), limit), settings.mapping, show)
    elif settings.kafka:
        with topic_reader(settings.cluster, settings.topic) as reader:
            found = _sample(rejoined(reader.latest(limit)), settings.mapping, show)
    else:
        raise OffscriptError("Say what to inspect: a file, or --kafka HOST:PORT --topic NAME.")
    if as_json:
        print(json.dumps(found))
    else:
        _say(found, is_partial=found["records"] >= limit)
    raise Exit(0 if found["conversations"] else ERROR)


def _sample(records: Iterable[Record], mapping: LogMapping, show: int) -> dict[str, Any]:
    account, records = Account(), list(records)
    conversations = list(read_conversations(records, mapping, account, holds_back=False))
    return {
        **vars(account),
        "conversations": len(conversations),
        "proposed_mapping": proposed(records, mapping) if account.rejected else {},
        "examples": [conversation.as_json() for conversation in masked(conversations[:show])],
    }


def _say(found: dict[str, Any], *, is_partial: bool) -> None:
    say(
        f"{plural(found['records'], 'record')} gave {plural(found['conversations'], 'conversation')}.",
        style="bold",
    )
    if is_partial:
        say("This is a sample, so conversations at its edge may be cut short.", style="dim")
    for title in ("formats", "skipped"):
        if found[title]:
            say(
                f"{title.title()}: "
                + ", ".join(f"{name} ({count:,})" for name, count in found[title].items())
            )
    if found["unknown_parts"]:
        say(describe_unknown_parts(found["unknown_parts"]), style="yellow")
    say(f"Duplicates: {found['duplicates']:,}. Rejected: {found['rejected']:,}.")
    for reject in found["first_rejects"]:
        say(f"  {reject}", style="yellow")
    if found["proposed_mapping"]:
        say()
        say(
            "This mapping reads more of them. It is a guess: check it, save it, and pass --config FILE.",
            style="bold",
        )
        print(yaml.safe_dump({"mapping": found["proposed_mapping"]}, sort_keys=False), end="")
    for example in found["examples"]:
        labels = (
            f"{name} {example[name]}" for name in ("workflow", "agent", "agent_version") if name in example
        )
        say()
        say(", ".join([example["conversation_id"], *labels]), style="bold")
        if metadata := example.get("metadata"):
            say("  " + ", ".join(f"{key}={value}" for key, value in metadata.items()), style="dim")
        for turn in example["turns"][:TURNS_SHOWN]:
            say(f"  {turn['role']:10}{textwrap.shorten(turn['text'], 200, placeholder='...')}")
        if (more := len(example["turns"]) - TURNS_SHOWN) > 0:
            say(f"  and {plural(more, 'more turn')}", style="dim")
