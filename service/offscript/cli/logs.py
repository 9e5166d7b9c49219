"""`convert` and `send`."""

import json
import sys
from collections.abc import Iterator

from offscript.cli import options
from offscript.cli.console import note, plural
from offscript.cli.inputs import conversations_from, describe_paths, records_in, report
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.decoding import decode
from offscript_consumers.sources.kafka.sink import publish
from offscript_consumers.sources.reading import Account


def convert(
    files: options.Files,
    config: options.Config = None,
    encoding: options.Encoding = None,
) -> None:
    """Write the conversations in any log as JSON Lines."""
    mapping = load_settings(config, encoding=encoding).mapping
    found = conversations_from(records_in(files, mapping), mapping, describe_paths(files), holds_back=False)
    for conversation in found:
        sys.stdout.buffer.write(json.dumps(conversation.as_json(), ensure_ascii=False).encode() + b"\n")
    sys.stdout.buffer.flush()


def send(
    files: options.Files,
    kafka: options.Kafka = None,
    topic: options.Topic = None,
    config: options.Config = None,
    encoding: options.Encoding = None,
) -> None:
    """Publish the records in files to a Kafka topic."""
    settings = load_settings(config, encoding=encoding, kafka=kafka, topic=topic)
    if len(settings.topic) != 1:
        raise OffscriptError("Say where to send with --kafka HOST:PORT and one --topic NAME.")
    account = Account()

    def messages() -> Iterator[tuple[bytes | None, bytes]]:
        for record in records_in(files, settings.mapping):
            account.count(decoded := decode(record, settings.mapping))
            # Without its rejected turns, the service would take a conversation for whole.
            names = [e.names[0] for e in decoded.events] + [
                r.subject.conversation_id for r in decoded.rejects
            ]
            if name := next(filter(None, names), None):
                # One partition for each conversation keeps the order of turns that carry no time.
                yield name.encode(), decoded.record.value

    sent = publish(settings.cluster, settings.topic[0], messages())
    report(account, describe_paths(files), anything_read=sent > 0)
    note(f"Sent {plural(sent, 'record')} to {settings.topic[0]}.")
