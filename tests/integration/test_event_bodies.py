"""Stored events: their JSON, and the migration of what earlier releases wrote."""

from contextlib import closing

import pytest
from alembic import command
from sqlalchemy import insert, select

from offscript.store import schema
from offscript.store.database import Database, alembic_config
from offscript_consumers.conversation import Turn
from offscript_consumers.events import Event
from offscript_consumers.formats.decoding import decode
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.pairing import Call, Result
from tests.support.samples import FOLDER, SAMPLES, records_of

HI = Turn("user", "Hi")
STORED = [
    (None, None),
    (
        {"conversation_id": "c", "turns": [["user", "Hi"]], "coarse_time": True},
        Event("c", (HI,), coarse_time=True),
    ),
    (
        {
            "conversation_id": None,
            "aliases": ["trace"],
            "extent": "call",
            "history": [["user", "Hi"]],
            "turns": [["tool_call", "bare"], ["tool_call", "find"]],
            "coarse_time": {
                "coarse_time": False,
                "turns": {"1": {"arguments": {"id": 7}, "call_id": "a"}},
                "results": [{"text": "found", "kind": "trace"}],
                "handed_to": ["billing"],
                "rank": 3,
                "history_mark": "ab",
                "metadata": {"stars": 5},
            },
        },
        Event(
            None,
            (Turn("tool_call", "bare"), Call("tool_call", "find", {"id": 7}, call_id="a")),
            "call",
            (HI,),
            aliases=("trace",),
            results=(Result("found", kind="trace"),),
            handed_to=("billing",),
            rank=3,
            history_mark="ab",
            metadata={"stars": 5},
        ),
    ),
] * 80


def test_the_migration_rewrites_every_body_and_no_key(empty_database_url):
    with closing(Database(empty_database_url)) as database:
        with database.write() as connection:
            command.upgrade(alembic_config(connection), "0007")
            connection.exec_driver_sql(
                "INSERT INTO conversations (id, status, revision, clock, last_event_at, ended, named, "
                "due_at, created_at, has_text) VALUES (1, 'open', 1, 'none', 0, false, true, 0, 0, true)"
            )
            rows = [
                {"key": str(n), "conversation": 1, "late": False, "body": body}
                for n, (body, _) in enumerate(STORED)
            ]
            connection.execute(insert(schema.events), rows)
        database.migrate()
        with database.read() as connection:
            now = connection.execute(select(schema.events).order_by(schema.events.c.id)).all()
    assert [(row.key, row.body and Event.from_json(row.body)) for row in now] == [
        (str(n), event) for n, (_, event) in enumerate(STORED)
    ]


def test_a_body_has_each_field_under_its_own_name_and_no_default():
    body = Event("c", (HI,), rank=3, metadata={"stars": 5}).as_json()
    assert body == {"conversation_id": "c", "turns": [HI.as_json()], "rank": 3, "metadata": {"stars": 5}}


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_format_s_events_survive_storage(sample):
    records = records_of((FOLDER / sample).read_bytes(), sample)
    bodies = [event.as_json() for record in records for event in decode(record, LogMapping()).events]
    assert bodies
    assert [Event.from_json(body).as_json() for body in bodies] == bodies
