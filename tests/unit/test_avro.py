"""Avro behind a Schema Registry id. The registry is a mock of Confluent's routes, on loopback."""

import io
import json

import fastavro
import pytest

from offscript_consumers.errors import Unavailable
from offscript_consumers.formats.decoding import decode
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.records import Position, Record
from offscript_consumers.sources.avro import SchemaRegistry
from tests.support.processes import free_port
from tests.support.stubs import answering

ROLE = {"type": "enum", "name": "Role", "symbols": ["user", "agent"]}
TIME = {"type": "long", "logicalType": "timestamp-millis"}
FIELDS = {"conversation_id": "string", "role": "Role", "text": ["null", "string"], "timestamp": TIME}
TURN = {"type": "record", "name": "Turn", "fields": [{"name": n, "type": t} for n, t in FIELDS.items()]}
ROUTES = {
    "/schemas/ids/7": {
        "schema": json.dumps(TURN),
        "references": [{"name": "Role", "subject": "role", "version": 1}],
    },
    "/subjects/role/versions/1": {"schema": json.dumps(ROLE)},
    "/schemas/ids/8": {"schema": "{}", "schemaType": "JSON"},
}
SAID = {"conversation_id": "c", "role": "user", "text": "Dzień dobry", "timestamp": 1_770_000_000_000}


@pytest.fixture
def registry():
    with answering(
        lambda path, *_: (200, ROUTES[path]) if path in ROUTES else (404, {"error_code": 40403})
    ) as url:
        yield SchemaRegistry(url)


def framed(schema, payload=None):
    if payload is None:
        fastavro.parse_schema(ROLE, named := {})
        fastavro.schemaless_writer(out := io.BytesIO(), fastavro.parse_schema(TURN, named), SAID)
        payload = out.getvalue()
    return Record(b"\0" + schema.to_bytes(4) + payload, Position("logs", 0, 0), "origin")


@pytest.mark.parametrize("record", [framed(7), framed(8, json.dumps(SAID).encode())], ids=["Avro", "JSON"])
def test_a_framed_record_is_read(registry, record):
    (event,) = decode(registry.as_json(record), LogMapping()).events
    assert (event.conversation_id, event.turns[0].text, event.timestamp) == (
        "c",
        "Dzień dobry",
        1_770_000_000,
    )


@pytest.mark.parametrize(("record", "reason"), [(framed(7, b"\xff\xff"), "malformed"), (framed(9), "binary")])
def test_damage_and_an_unknown_schema_are_rejects(registry, record, reason):
    assert [reject.reason for reject in decode(registry.as_json(record), LogMapping()).rejects] == [reason]


def test_a_record_waits_while_the_registry_is_away():
    with pytest.raises(Unavailable, match=r"Registry at 127\.0\.0\.1:\d+\.$"):
        SchemaRegistry(f"http://user:secret@127.0.0.1:{free_port()}").as_json(framed(7))
