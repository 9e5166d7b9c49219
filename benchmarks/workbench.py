"""The servers and the traffic that the speed benchmarks share."""

import random
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, cycle
from pathlib import Path

import psycopg
from kafka.errors import CoordinatorLoadInProgressError

import offscript
from benchmarks.corpus import load_workflows, typed
from offscript import Conversation, Turn
from offscript.starters import starter_set
from tests.support.broker import Broker
from tests.support.offscript import Server
from tests.support.postgres import Postgres
from tests.support.processes import eventually
from tests.support.traffic import encoded, renamed, turn_events

_numbers = count()


def distinct(conversations: list[Conversation]) -> list[Conversation]:
    """No text twice, in this run or any other, so that no cache helps."""
    return [
        replace(c, turns=tuple(Turn(t.role, f"{t.text} {next(_numbers)}") for t in c.turns))
        for c in conversations
    ]


def turns_in(conversations: list[Conversation]) -> int:
    return sum(len(conversation.turns) for conversation in conversations)


@dataclass
class Workbench:
    home: Path
    broker: Broker
    postgres: Postgres
    data: Path | None
    encoder: str | None

    def dialogues(self, corpus: str) -> list[Conversation]:
        if self.data is None:
            clinic = starter_set("clinic_appointment")
            return clinic.reference + clinic.healthy
        return typed(
            [dialogue for workflow in load_workflows(self.data / corpus) for dialogue in workflow.correct]
        )

    def traffic(self, corpus: str, turns: int) -> list[Conversation]:
        dialogues, chosen, total = self.dialogues(corpus), [], 0
        for dialogue in cycle(random.Random(0).sample(dialogues, len(dialogues))):
            chosen.append(dialogue)
            if (total := total + len(dialogue.turns)) >= turns:
                break
        return renamed(chosen, "c", workflow=None)

    def reference(self, corpus: str) -> Path:
        if not (path := self.home / f"{corpus}.reference").exists():
            encoder = offscript.load_encoder(self.encoder)
            offscript.save_reference(
                offscript.build_reference(self.dialogues(corpus)[:100], encoder=encoder), path
            )
        return path

    def server(self, corpus: str, **settings: object) -> Server:
        return Server(Path(tempfile.mkdtemp(dir=self.home)), reference=self.reference(corpus), **settings)

    def turns_per_second(
        self, corpus: str, conversations: list[Conversation], cores: list[int | None]
    ) -> float:
        """From turn events on Kafka to scores in PostgreSQL, with one copy for each entry of `cores`."""
        topic = self.broker.new_topic(6)
        # A backlog, as it builds up from a hundred turns a second.
        events = turn_events(conversations, start=time.time() - turns_in(conversations) / 100 - 60)
        with self.broker.producer() as producer:
            for number, (event, value) in enumerate(zip(events, encoded(events), strict=True)):
                producer.send(topic, value, partition=number % 6, timestamp_ms=int(1000 * event["timestamp"]))
            producer.flush()
        database = self.postgres.new_database()
        settings = self.broker.flags(topic) | {"database": database, "grace_seconds": 0.5}
        servers = [self.server(corpus, **settings) for _ in cores]

        with ExitStack() as running:
            for server, core in zip(servers, cores, strict=True):
                server.command = (
                    server.command if core is None else ["taskset", "-c", str(core), *server.command]
                )
                running.callback(server.launch().stop)
            # The clock starts when a copy is given its partitions, before it has read anything.
            eventually(lambda: self.group_is_stable(topic), "the group")
            started = time.perf_counter()
            # Asking /metrics this often would itself take a tenth of the processor.
            with psycopg.connect(database, autocommit=True) as connection:
                scored = partial(connection.execute, "SELECT count(*) FROM scores")
                eventually(lambda: scored().fetchone()[0] == len(conversations), "every score", 1_800)
            return turns_in(conversations) / (time.perf_counter() - started)

    def group_is_stable(self, topic: str) -> bool:
        group = self.broker.flags(topic)["kafka_group"]
        with self.broker.admin() as admin, suppress(CoordinatorLoadInProgressError):
            return any(g["group_id"] == group and g["group_state"] == "Stable" for g in admin.list_groups())
        return False
