"""Commands that only read logs: `inspect`, `convert` and `send`."""

import json
import sys
import textwrap
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

import yaml
from typer import Exit, Option

from offscript.cli.console import ERROR, heading, note, offer_json, plural, say
from offscript.cli.inputs import conversations_in, describe_unknown_parts, read_log, records_in, report
from offscript.cli.options import Files, OptionalFiles, with_settings
from offscript.settings import Settings
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.decoding import decode
from offscript_consumers.formats.envelopes import rejoined
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.proposal import proposed
from offscript_consumers.formats.values import quoted
from offscript_consumers.masking import masked
from offscript_consumers.sources.kafka.connection import publish
from offscript_consumers.sources.kafka.source import topic_reader
from offscript_consumers.sources.reading import Account, read_conversations

TURNS_SHOWN, PATHS_SHOWN = 30, 20


@with_settings("kafka topic encoding json")
def inspect(
    settings: Settings,
    files: OptionalFiles = None,
    limit: Annotated[int, Option(min=1, help="Records to sample: a file's first, a topic's last.")] = 1_000,
    show: Annotated[int, Option(min=0, help="Conversations to show.")] = 3,
) -> None:
    if files:
        records = list(islice(records_in(files, settings.mapping), limit))
    elif settings.topic:
        with topic_reader(settings.cluster, settings.topic) as reader:
            records = list(rejoined(reader.latest(limit)))
    else:
        raise OffscriptError("Say what to inspect: a file, or --kafka HOST:PORT --topic NAME.")
    account = Account()
    conversations = [one.conversation for one in read_log(records, settings, account, holds_back=False)]

    def read_with(guess: LogMapping) -> list[Conversation]:
        return list(read_conversations(records, guess, Account(), holds_back=False))

    mapping, left_over = proposed(records, settings.mapping, read_with) if account.rejected else ({}, [])
    found = {
        **vars(account),
        "conversations": len(conversations),
        "proposed_mapping": mapping,
        "left_over": left_over,
        "examples": [conversation.as_json() for conversation in masked(conversations[:show])],
    }
    offer_json(found)
    _say_sample(found, is_partial=account.records >= limit)
    raise Exit(0 if conversations else ERROR)


def _say_sample(found: dict[str, Any], *, is_partial: bool) -> None:
    records, conversations = (plural(found[f"{noun}s"], noun) for noun in ("record", "conversation"))
    say(f"{records} gave {conversations}.", style="bold")
    if is_partial:
        say("This is a sample, so conversations at its edge may be cut short.", style="dim")
    for title in ("formats", "skipped"):
        if counts := ", ".join(f"{name} ({count:,})" for name, count in found[title].items()):
            say(f"{title.title()}: {counts}")
    if found["unknown_parts"]:
        say(describe_unknown_parts(found["unknown_parts"]), style="yellow")
    say(f"Duplicates: {found['duplicates']:,}. Rejected: {found['rejected']:,}.")
    for reject in found["first_rejects"]:
        say(f"  {reject}", style="yellow")
    if found["proposed_mapping"]:
        heading("This mapping reads more of them. It is a guess: check it, save it, and pass --config FILE.")
        for line in yaml.safe_dump({"mapping": found["proposed_mapping"]}, sort_keys=False).splitlines():
            say(line)
    if found["left_over"]:
        heading("No mapping is proposed, because the best guess would lose these. See docs/logs.md#mappings.")
        say("  " + ", ".join(map(quoted, found["left_over"][:PATHS_SHOWN])), style="yellow")
    for example in found["examples"]:
        labels = (f"{key} {example[key]}" for key in ("workflow", "agent", "agent_version") if key in example)
        heading(", ".join([example["conversation_id"], *labels]))
        if metadata := example.get("metadata"):
            say("  " + ", ".join(f"{key}={value}" for key, value in metadata.items()), style="dim")
        for turn in example["turns"][:TURNS_SHOWN]:
            say(f"  {turn['role']:10}{textwrap.shorten(turn['text'], 200, placeholder='...')}")
        if (more := len(example["turns"]) - TURNS_SHOWN) > 0:
            say(f"  and {plural(more, 'more turn')}", style="dim")


@with_settings("encoding")
def convert(settings: Settings, files: Files) -> None:
    for conversation in conversations_in(files, settings, holds_back=False):
        sys.stdout.buffer.write(json.dumps(conversation.as_json(), ensure_ascii=False).encode() + b"\n")
    sys.stdout.buffer.flush()


@with_settings("kafka topic encoding")
def send(settings: Settings, files: Files) -> None:
    target, account = topic_to_write(settings), Account()

    def messages() -> Iterator[tuple[bytes | None, bytes]]:
        for record in records_in(files, settings.mapping):
            account.count(decoded := decode(record, settings.mapping))
            # Without its rejected turns, the service would take a conversation for whole.
            names: list[str | None] = [event.names[0] for event in decoded.events]
            names += [reject.subject.conversation_id for reject in decoded.rejects]
            if name := next(filter(None, names), None):
                # One partition for each conversation keeps the order of turns that carry no time.
                yield name.encode(), decoded.record.value

    sent = publish(settings.cluster, target, messages())
    report(account, files, anything_read=sent > 0)
    note(f"Sent {plural(sent, 'record')} to {target}.")


def topic_to_write(settings: Settings) -> str:
    if len(settings.topic) != 1:
        raise OffscriptError("Say where to send with --kafka HOST:PORT and one --topic NAME.")
    return settings.topic[0]
