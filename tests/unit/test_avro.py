"""Avro behind a Schema Registry id. The registry is a mock of Confluent's routes, on loopback."""

import io
import json
from dataclasses import replace

import fastavro
import pytest

from offscript.settings import Settings
from offscript_consumers.errors import Unavailable
from offscript_consumers.events import Position, Record
from offscript_consumers.formats.decoding import decode
from offscript_consumers.formats.mapping import LogMapping
from tests.support.processes import free_port
from tests.support.stubs import answering, self_signed, server_tls

ROLE = {"type": "enum", "name": "Role", "symbols": ["user", "agent"]}
TIME = {"type": "long", "logicalType": "timestamp-millis"}
FIELDS = {"conversation_id": "string", "role": "Role", "text": ["null", "string"], "timestamp": TIME}
TURN = {"type": "record", "name": "Turn", "fields": [{"name": n, "type": t} for n, t in FIELDS.items()]}
ROUTES = {
    "/schemas/ids/7": {
        "schema": json.dumps(TURN),
        "references": [{"name": "Role", "subject": "role", "version": 1}],
    },
    # It is soft-deleted, so the registry gives it only on request.
    "/subjects/role/versions/1?deleted=true": {"schema": json.dumps(ROLE)},
    "/schemas/ids/8": {"schema": "{}", "schemaType": "JSON"},
    "/schemas/ids/1": {"schema": '"string"'},
    "/schemas/ids/2": {"schema": '"long"'},
    "/schemas/ids/3": {"schema": '"bytes"'},
}
SAID = {"conversation_id": "c", "role": "user", "text": "Dzień dobry", "timestamp": 1_770_000_000_000}


def answer(path, *_):
    # Confluent's registry gives this code for an id that it cannot parse, and 40403 for one that it lacks.
    return (200, ROUTES[path]) if path in ROUTES else (404, {"error_code": 404})


def unframing(url, **settings):
    return Settings(schema_registry=url, **settings).cluster.unframing()


@pytest.fixture
def url():
    with answering(answer) as url:
        yield url


@pytest.fixture
def registry(url):
    return unframing(url)


def framed(schema, payload=None):
    if payload is None:
        fastavro.parse_schema(ROLE, named := {})
        fastavro.schemaless_writer(out := io.BytesIO(), fastavro.parse_schema(TURN, named), SAID)
        payload = out.getvalue()
    return Record(b"\0" + schema.to_bytes(4) + payload, Position("logs", 0, 0), "origin")


@pytest.mark.parametrize("record", [framed(7), framed(8, json.dumps(SAID).encode())], ids=["Avro", "JSON"])
def test_a_framed_record_is_read(registry, record):
    (event,) = decode(registry(record), LogMapping()).events
    assert (event.conversation_id, event.turns[0].text, event.timestamp) == (
        "c",
        "Dzień dobry",
        1_770_000_000,
    )


@pytest.mark.parametrize(("record", "reason"), [(framed(7, b"\xff\xff"), "malformed"), (framed(9), "binary")])
def test_damage_and_an_unknown_schema_are_rejects(registry, record, reason):
    assert [reject.reason for reject in decode(registry(record), LogMapping()).rejects] == [reason]


def test_a_record_waits_while_the_registry_is_away():
    with pytest.raises(Unavailable, match=r"Registry at 127\.0\.0\.1:\d+ \(ConnectionError\)\.$"):
        unframing(f"http://user:secret@127.0.0.1:{free_port()}")(framed(7))


def ids_of(labels, path, **settings):
    """The conversation id that each gives as a valid record's key and header."""
    settings = Settings(mapping=LogMapping(conversation_id=path), **settings)
    unframed, turn = settings.cluster.unframing(), replace(framed(7), value=json.dumps(SAID).encode())
    records = (unframed(replace(turn, key=label, headers=(("id", label),))) for label in labels)
    return [event.conversation_id for record in records for event in decode(record, settings.mapping).events]


@pytest.mark.parametrize("path", ["$key", "$header.id"])
@pytest.mark.parametrize("has_registry", [True, False])
def test_binary_keys_and_headers_are_read_and_stay_distinct(url, path, has_registry):
    # As Avro, these longs name no schema, each of ours, an unknown one, and a negative one.
    starts = [number << 24 for number in (0, 1, 2, 3, 7, 9, 2**31)] + [0x01046100, 0x03040000]
    labels = [(start + number).to_bytes(8) for start in starts for number in range(256)]
    labels += [b"\0\xff", b"\0\\xff", b"\xff\0", b"\xff" + "\ufffd".encode()]
    ids = ids_of(labels, path, schema_registry=url if has_registry else None)
    assert len(set(ids)) == len(labels)


def test_an_avro_key_is_still_read(url):
    assert ids_of([b"\0\0\0\0\1\6c-1", b"\0\0\0\0\2\x54"], "$key", schema_registry=url) == ["c-1", "42"]


def test_an_empty_avro_key_is_empty(url):
    unframed = unframing(url, mapping=LogMapping(conversation_id="$key"))
    assert unframed(replace(framed(7), key=b"\0\0\0\0\1\0")).key == b""


def test_a_key_that_no_mapping_uses_needs_no_registry():
    away = f"http://127.0.0.1:{free_port()}"
    assert ids_of([(7 << 24).to_bytes(8)], None, schema_registry=away) == ["c"]


def test_a_schema_that_is_registered_late_is_found(registry, monkeypatch):
    monkeypatch.setattr("offscript_consumers.sources.schema_registry.ASK_AGAIN_SECONDS", 0)
    assert registry(framed(9)) == framed(9)
    monkeypatch.setitem(ROUTES, "/schemas/ids/9", ROUTES["/schemas/ids/7"])
    assert decode(registry(framed(9)), LogMapping()).events


def test_a_proxy_s_404_is_an_outage():
    with answering(lambda *_: (404, "default backend")) as url, pytest.raises(Unavailable, match="404"):
        unframing(url)(framed(7))


def test_a_bearer_token_is_sent_and_kept_out_of_the_log():
    def guarded(path, headers, _):
        return answer(path) if headers["authorization"] == "Bearer t0ken" else (401, {})

    with answering(guarded) as url:
        assert decode(unframing(url, schema_registry_token="t0ken")(framed(7)), LogMapping()).events
        with pytest.raises(Unavailable, match="401"):
            unframing(url)(framed(7))
    assert "t0ken" in Settings(schema_registry_token="t0ken").secrets


def test_the_registry_gets_kafka_s_client_certificate_and_trusts_its_ca(tmp_path):
    server, (certificate, key) = self_signed(tmp_path / "server"), self_signed(tmp_path / "us", password="pw")
    trust = {"kafka_ca_file": server[0]}
    ours = {"kafka_cert_file": certificate, "kafka_key_file": key, "kafka_key_password": "pw"}
    with answering(answer, server_tls(*server, client=certificate)) as url:
        assert decode(unframing(url, **trust, **ours)(framed(7)), LogMapping()).events
        for half in (trust, ours):
            with pytest.raises(Unavailable, match=r"SSLError|ConnectionError"):
                unframing(url, **half)(framed(7))


def test_kafka_s_tls_settings_neither_displace_public_cas_nor_waive_the_name(tmp_path, monkeypatch):
    public, other = self_signed(tmp_path / "public"), self_signed(tmp_path / "other", "DNS:other.example")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(public[0]))
    kafka = {"kafka_ca_file": other[0], "kafka_check_hostname": False}
    with answering(answer, server_tls(*public)) as url:
        assert decode(unframing(url, **kafka)(framed(7)), LogMapping()).events
    with answering(answer, server_tls(*other)) as url, pytest.raises(Unavailable, match="SSLError"):
        unframing(url, **kafka)(framed(7))
