"""The servers and the traffic that the speed benchmarks share."""

import random
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, cycle
from pathlib import Path

import psycopg
import yaml
from kafka.errors import CoordinatorLoadInProgressError

from benchmarks.corpus import load_workflows, typed
from offscript import Conversation, Turn
from offscript.starters import starter_set
from tests.support.broker import Broker
from tests.support.offscript import COMMAND, Server, environment
from tests.support.postgres import Postgres
from tests.support.processes import ROOT, eventually
from tests.support.traffic import encoded, renamed, turn_events, write_lines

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
    # The `offscript` command of another installation, to compare with.
    other: Path | None = None
    command: tuple[str, ...] = tuple(COMMAND)

    def both(self) -> dict[str, "Workbench"]:
        (home := self.home / "other").mkdir(exist_ok=True)
        other = replace(self, home=home, command=(str(self.other),))
        return {"this": self} | ({"the other": other} if self.other else {})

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
            log = write_lines(path.with_suffix(".jsonl"), self.dialogues(corpus)[:100])
            build = ["reference", "build", log, "--name", corpus, "--out", path]
            build += ["--encoder", self.encoder] if self.encoder else []
            subprocess.run([*self.command, *build], env=environment(), check=True, capture_output=True)
        return path

    def rules(self) -> Path:
        """Twenty of the airline's, none of which needs the encoder."""
        rules = yaml.safe_load((ROOT / "examples/airline_rules.yml").read_text())["rules"]
        plain = [rule for rule in rules if "confirmed" not in rule and "'says'" not in str(rule)]
        (path := self.home / "rules.yml").write_text(yaml.safe_dump({"rules": plain[:20]}))
        return path

    def server(self, corpus: str, **settings: object) -> Server:
        settings |= {} if "rules" in settings else {"reference": self.reference(corpus)}
        server = Server(Path(tempfile.mkdtemp(dir=self.home)), **settings)
        server.command[: len(COMMAND)] = self.command
        return server

    def turns_per_second(
        self, corpus: str, conversations: list[Conversation], cores: list[int | None], **settings: object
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
        settings |= self.broker.flags(topic) | {"database": database, "grace_seconds": 0.5}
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
                table = "conversations WHERE status <> 'open'" if "rules" in settings else "scores"
                scored = partial(connection.execute, f"SELECT count(*) FROM {table}")
                eventually(lambda: scored().fetchone()[0] == len(conversations), "every score", 1_800)
            return turns_in(conversations) / (time.perf_counter() - started)

    def group_is_stable(self, topic: str) -> bool:
        group = self.broker.flags(topic)["kafka_group"]
        with self.broker.admin() as admin, suppress(CoordinatorLoadInProgressError):
            return any(g["group_id"] == group and g["group_state"] == "Stable" for g in admin.list_groups())
        return False
