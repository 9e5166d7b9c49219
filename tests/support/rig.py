"""The real pipeline and API in this process, stepped by hand so that tests decide the order of things."""

from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select

from offscript.bootstrap import open_pipeline
from offscript.references.archive import unpack
from offscript.settings import Settings
from offscript.store.schema import metadata
from offscript.web.app import create_app
from offscript_consumers.events import Position, Record
from offscript_consumers.sources.kafka.progress import Partition, Progress
from offscript_consumers.sources.kafka.source import Batch
from tests.support.offscript import metric
from tests.support.traffic import encoded, json_lines

# For a test whose subject does not depend on the kind of database.
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
PARTITIONS = [Partition("logs", "topic-id", number) for number in range(2)]


class Rig(ExitStack):
    def __init__(self, **settings):
        super().__init__()
        self.parts = self.enter_context(
            open_pipeline(Settings(**{"grace_seconds": 0, "window": 20, **settings}))
        )
        self.http = TestClient(create_app(self.parts))

    def post(self, records, **headers):
        return self.http.post("/v1/events", content=json_lines(records), headers=headers)

    def deliver(self, number, records, *, first_offset=0, at=0.0, read_until=None):
        """What the Kafka source would hand over from one of two partitions."""
        partition = PARTITIONS[number]
        batch = [
            Record(value, Position("logs", offset, number), f"topic-id/{number}/{offset}", at)
            for offset, value in enumerate(encoded(records), first_offset)
        ]
        end = first_offset + len(batch)
        progress = [Progress(partition, end, end, read_until)]
        return self.parts.ingest.take_batch(Batch(PARTITIONS, {partition: batch}, progress))

    def step(self, *stages):
        for name in stages:
            while self.parts.stages[name].step():
                pass

    def settle(self):
        while self.parts.score():
            pass
        while self.parts.judge.step():
            pass
        self.parts.judge.settle()

    def run(self, records):
        assert self.post(records).status_code == 202
        self.settle()

    def metric(self, name, **labels):
        return metric(self.http.get("/metrics").text, name, **labels)

    def windows(self):
        return self.http.get("/v1/windows").json()["windows"][::-1]

    def conversation(self, name):
        return self.http.get(f"/v1/conversations/{name}").json()

    def texts(self, name):
        return [turn["text"] for turn in self.conversation(name)["turns"]]

    def sweep(self):
        while self.parts.sweeper.sweep():
            pass

    def dump(self):
        """Everything in the database as text, with the reference files unpacked."""
        rows = [row for table in metadata.sorted_tables for row in self.rows(table)]
        files = [
            unpack(row.file, "")[0].dialogues for row in rows if isinstance(getattr(row, "file", None), bytes)
        ]
        return "".join(str(value) for row in [*rows, files] for value in row if not isinstance(value, bytes))

    def versions(self):
        return {version.version: version.use for version in self.parts.versions.listed()}

    def rows(self, table):
        with self.parts.database.read() as connection:
            return connection.execute(select(table)).all()
