"""`demo-traffic`: something for a new installation's dashboards to show."""

import json
import random
import time
import uuid
from collections.abc import Iterator
from itertools import count
from typing import Annotated

from typer import Option

from offscript.cli import options
from offscript.cli.console import say
from offscript.cli.demo import WORKFLOW, turn_events
from offscript.cli.stored import writing
from offscript.references.building import build_reference
from offscript.references.files import to_bytes
from offscript.settings import load_settings
from offscript.starters import StarterSet, starter_set
from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.kafka.sink import publish

# Whether version 1.1 is off script in each window of one round.
ROUND = (False, False, True, True, True, True, False, False, False)


def demo_traffic(
    kafka: options.Kafka = None,
    topic: options.Topic = None,
    database: options.Database = None,
    rate: Annotated[float, Option(min=0.01, help="Conversations a second, for each version.")] = 2,
    windows: Annotated[int | None, Option(min=1, help="Stop after this many.", show_default="never")] = None,
    config: options.Config = None,
) -> None:
    """Publish two versions of the demo's agent to a service, of which one drifts.

    It first adds the reference.
    """
    settings = load_settings(config, kafka=kafka, topic=topic, database=database)
    if len(settings.topic) != 1:
        raise OffscriptError("Say where to send with --kafka HOST:PORT and one --topic NAME.")
    dialogues = starter_set(WORKFLOW)
    with writing(settings) as parts:
        parts.versions.offer(to_bytes(build_reference(dialogues.reference, name=WORKFLOW)), "demo.reference")
    publish(settings.cluster, settings.topic[0], _messages(dialogues, settings.window, rate, windows))


def _messages(
    dialogues: StarterSet, size: int, rate: float, windows: int | None
) -> Iterator[tuple[bytes, bytes]]:
    rng, run = random.Random(0), uuid.uuid4().hex[:6]
    for window in count() if windows is None else range(windows):
        is_forked = ROUND[window % len(ROUND)]
        say(f"Window {window + 1}: version 1.1 {'is off script' if is_forked else 'follows its procedure'}.")
        for number in range(size):
            for version, pool in (
                ("1.0", dialogues.healthy),
                ("1.1", dialogues.forked if is_forked else dialogues.healthy),
            ):
                name = f"demo-{run}-{version}-{window + 1}-{number + 1}"
                for event in turn_events(rng.choice(pool), name, version):
                    yield name.encode(), json.dumps(event).encode()
            time.sleep(1 / rate)
