import base64
import json
import time
import uuid
from urllib.parse import parse_qs

import pytest
from kafka import TopicPartition

from offscript import OffscriptError
from offscript.settings import Settings
from offscript_consumers.formats.decoding import decode
from offscript_consumers.sources.kafka.source import topic_reader
from tests.support.broker import PASSWORD, USER
from tests.support.offscript import Server, invoke
from tests.support.processes import eventually, free_port
from tests.support.rig import Rig
from tests.support.stubs import answering, server_tls
from tests.support.traffic import encoded, renamed, turn_events, write_lines


def secure(broker, **changes):
    return {
        "kafka": broker.secure_address,
        "kafka_security_protocol": "sasl_ssl",
        "kafka_sasl_mechanism": "SCRAM-SHA-512",
        "kafka_username": USER,
        "kafka_password": PASSWORD,
        "kafka_ca_file": broker.certificate,
        **changes,
    }


def test_every_codec_is_read_and_bad_records_do_not_stop_the_stream(broker, reference_file, clinic, tmp_path):
    topic, codecs = broker.new_topic(), [None, "gzip", "snappy", "lz4", "zstd"]
    bad = broker.produce(
        topic, [b"\xff{ not json", b'{"conversation_id": "x", "role": "wizard", "text": "Hi"}']
    )
    for codec in codecs:
        broker.produce(topic, encoded(renamed(clinic.healthy[:3], codec)), compression_type=codec)

    with Server(tmp_path, reference=reference_file, **broker.flags(topic)) as server:
        server.wait_for_scores(15)
        assert all(server.conversation(f"{codec}-2")["surprise"] > 0 for codec in codecs)
        kept = server.http.get("/v1/rejects").json()["rejects"]
        assert {(r["reason"], r["source"], r["partition"], r["offset"]) for r in kept} == {
            ("malformed", topic, bad[0].partition, bad[0].offset),
            ("unknown_role", topic, bad[1].partition, bad[1].offset),
        }
        assert server.metric("records_rejected_total", reason="malformed") == 1
    with broker.admin() as admin:
        committed = admin.list_group_offsets(f"group-{topic}")[f"group-{topic}"]
    assert sum(committed[TopicPartition(topic, n)].offset for n in range(3)) == 17


def test_sasl_over_tls_from_send_to_serve_on_a_topic_made_later(broker, reference_file, clinic, tmp_path):
    settings = broker.flags("made-later") | secure(broker)
    log = write_lines(tmp_path / "log.jsonl", turn_events(renamed(clinic.healthy[:5], "c"), end=False))
    with Server(tmp_path, reference=reference_file, idle_seconds=3, **settings) as server:
        eventually(lambda: "no topic named made-later" in server.output(), "the warning")
        sent = invoke("send", log, **settings)
        assert sent.returncode == 0, sent.stderr
        server.wait_for_scores(5)
        assert server.conversation("c-4")["turns"] == [turn.as_json() for turn in clinic.healthy[4].turns]
    assert PASSWORD not in server.output()


@pytest.mark.parametrize("fault", ["unreachable", "password"])
def test_a_first_start_waits_for_a_broker_that_cannot_be_used_and_says_why(fault, broker, tmp_path):
    settings, expected = {
        "unreachable": ({"kafka": f"127.0.0.1:{free_port()}"}, "Cannot reach Kafka at 127.0.0.1"),
        "password": (secure(broker, kafka_password="not-the-password"), "SASL"),
    }[fault]
    with Server(tmp_path, topic="logs", **settings) as server:
        eventually(lambda: "The ingest stage is waiting" in server.output(), "the warning")
        assert expected in server.http.get("/readyz").raise_for_status().json()["problems"]["ingest"]
        assert server.metric("stage_up", stage="ingest") == 0
        server.kill()
    assert expected in server.output()
    assert "not-the-password" not in server.output()


def read(broker, topic, **settings):
    """What each record of the topic decodes to."""
    settings = Settings(**broker.flags(topic), **settings)
    with topic_reader(settings.cluster, [topic]) as reader:
        return [decode(record, settings.mapping) for record in reader.between(None, None)]


def test_schema_ids_in_headers_are_followed(broker):
    topic, guid, strings = broker.new_topic(1), uuid.uuid4(), ("role", "text")
    turn = {"type": "record", "name": "Turn", "fields": [{"name": n, "type": "string"} for n in strings]}
    schemas = {
        f"/schemas/guids/{guid}": {"schema": json.dumps(turn)},
        "/schemas/ids/1": {"schema": '"string"'},
        "/schemas/ids/2": {"schema": "{}", "schemaType": "JSON"},
    }
    with broker.producer() as producer:
        for value, schema in [
            (b"\x08user\x04Hi", b"\1" + guid.bytes),
            (b'{"role": "user", "text": "Hi"}', b"\0\0\0\0\2"),
        ]:
            headers = [("__key_schema_id", b"\0\0\0\0\1"), ("__value_schema_id", schema)]
            producer.send(topic, value, key=b"\x06c-1", headers=headers).get()
    mapping = {"conversation_id": "$key"}
    with answering(lambda path, *_: (200, schemas[path])) as url:
        events = [one.events[0] for one in read(broker, topic, schema_registry=url, mapping=mapping)]
    assert [(event.conversation_id, event.turns[0].text) for event in events] == [("c-1", "Hi")] * 2
    avro, plain = read(broker, topic, mapping=mapping)
    assert "set schema_registry" in avro.rejects[0].detail
    assert plain.events[0].turns[0].text == "Hi"


class Latin1(str):
    """The producer writes a header's name with `encode`."""

    def encode(self, *_):
        return super().encode("latin-1")


def test_a_record_whose_header_name_is_not_utf8_is_read(broker):
    topic, turn = broker.new_topic(1), b'{"role": "user", "text": "Hi"}'
    with broker.producer() as producer:
        for name, header in (b"a", "size"), (b"b", Latin1("größe")), (b"c", "size"):
            producer.send(topic, turn, headers=[(header, b"\xff"), ("id", name)])
    decoded = read(broker, topic, mapping={"conversation_id": "$header.id"})
    assert [event.conversation_id for one in decoded for event in one.events] == ["a", "b", "c"]


def test_a_registry_that_refuses_us_holds_ingest_and_says_why(broker, tmp_path):
    topic, statuses = broker.new_topic(1), [403]
    turn = {
        "type": "record",
        "name": "Turn",
        "fields": [{"name": n, "type": "string"} for n in ("role", "text")],
    }
    with broker.producer() as producer:
        producer.send(topic, b"\0\0\0\0\1\x08user\x04Hi").get()
    with (
        answering(lambda *_: (statuses[-1], {"schema": json.dumps(turn)})) as url,
        Server(tmp_path, schema_registry=url, **broker.flags(topic)) as server,
    ):
        cause = "(it answered 403): check schema_registry_token, or the user and password in schema_registry"
        eventually(lambda: "Schema Registry" in server.output(), "the warning")
        assert cause in server.output()
        assert cause in server.http.get("/readyz").json()["problems"]["ingest"]
        assert server.metric("stage_up", stage="ingest") == 0
        statuses.append(200)
        eventually(lambda: server.metric("records_read_total") == 1, "the record")


def test_a_missing_certificate_stops_the_start(broker, tmp_path):
    with pytest.raises(OffscriptError, match="TLS files"):
        Rig(
            database=f"sqlite:///{tmp_path}/db", **secure(broker, topic="logs", kafka_ca_file=tmp_path / "no")
        )


def test_oauthbearer_with_a_token_from_an_identity_provider(broker, clinic, tmp_path):
    def grant(path, headers, body):
        if headers["authorization"] != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode():
            return 401, {"error": "invalid_client"}
        claims = {
            "sub": USER,
            "iat": time.time(),
            "exp": time.time() + 600,
            "scope": parse_qs(body.decode())["scope"],
        }
        parts = (
            base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=")
            for part in ({"alg": "none"}, claims)
        )
        return 200, {"access_token": b".".join(parts).decode() + ".", "expires_in": 600}

    log = write_lines(tmp_path / "log.jsonl", clinic.healthy[:3])
    with answering(grant, server_tls(broker.certificate, broker.key)) as url:
        oauth = {"kafka_sasl_mechanism": "oauthbearer", "kafka_token_url": url, "kafka_token_scope": "kafka"}
        settings = secure(
            broker, topic=broker.new_topic(), kafka_sasl_extensions={"logicalCluster": "lkc"}, **oauth
        )
        assert invoke("send", log, **settings).returncode == 0
        assert json.loads(invoke("inspect", "--json", **settings).stdout)["conversations"] == 3
        assert "it answered 401" in invoke("inspect", **settings | {"kafka_password": "wrong"}).stderr
        assert "SASL" in invoke("inspect", **settings | {"kafka_token_scope": "other"}).stderr
