"""One script of traffic, and the result that it gives when nothing goes wrong."""

import os
import random
from dataclasses import dataclass

import pytest

from offscript_consumers.masking import masked
from tests.support.ledger import settled
from tests.support.offscript import Server
from tests.support.traffic import encoded, renamed, turn_events

IS_LONG = os.environ.get("OFFSCRIPT_TEST_CHAOS") == "long"
CONVERSATIONS = 600 if IS_LONG else 100


@dataclass
class Script:
    records: list
    settings: dict
    count: int = CONVERSATIONS
    is_long: bool = IS_LONG
    undisturbed: tuple | None = None

    def parts(self, count):
        """Cut anywhere, so that conversations are open across every fault."""
        size = -(-len(self.records) // count)
        return [self.records[start : start + size] for start in range(0, len(self.records), size)]

    def server(self, folder, broker, topic, database, **changes):
        return Server(folder, **self.settings | broker.flags(topic) | {"database": database} | changes)

    def check(self, database):
        assert settled(database, self.count) == self.undisturbed


@pytest.fixture(scope="session")
def script(broker, clinic, reference_file, tmp_path_factory):
    rng = random.Random(0)
    conversations = renamed(rng.choices(clinic.healthy + clinic.forked, k=CONVERSATIONS), "c")
    records = encoded(turn_events(conversations[10:]))
    # Whole conversations and bad records have no time, so only their position keeps them from counting twice.
    for record in [*encoded(conversations[:10]), b"not json", b"not json", b"{}"]:
        records.insert(rng.randrange(len(records)), record)
    settings = {
        "reference": reference_file,
        "window": 20,
        "lease_seconds": 4,
        "kafka_session_timeout_seconds": 3,
    }
    script = Script(records, settings)

    folder, topic = tmp_path_factory.mktemp("undisturbed"), broker.new_topic(6)
    broker.produce(topic, records)
    with script.server(folder, broker, topic, database := f"sqlite:///{folder}/offscript.db"):
        script.undisturbed = scores, rejects = settled(database, CONVERSATIONS)
    assert {name: turns for name, (turns, _) in scores.items()} == {
        c.conversation_id: c.as_json()["turns"] for c in masked(conversations)
    }
    assert rejects == {"malformed": 2, "unknown_format": 1}
    return script
