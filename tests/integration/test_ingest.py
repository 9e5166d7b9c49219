"""Ingest and the store's rules for it, on both databases."""

import gzip
import json
import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from offscript.store import conversations, positions, schema
from offscript.store.conversations import Arrival
from offscript.store.database import CONVERSATIONS
from offscript_consumers import limits
from offscript_consumers.assembly.visits import Patience
from offscript_consumers.conversation import Turn
from offscript_consumers.events import Event
from offscript_consumers.sources.kafka.progress import Partition, Progress
from offscript_consumers.sources.kafka.source import Batch
from tests.support.rig import on_sqlite
from tests.support.samples import FOLDER, expected, values_of
from tests.support.traffic import renamed


def turn(text, name="c", role="agent", **fields):
    return {"conversation_id": name, "role": role, "text": text, **fields}


def file(rig, *events):
    with rig.parts.database.write(CONVERSATIONS) as connection:
        arrivals = [Arrival(event.key(""), event, "database", 0) for event in events]
        return conversations.file_events(connection, arrivals, Patience(0, 0), keep_text=True)


def said(text, timestamp, name="c", **fields):
    return Event(name, (Turn("agent", text),), timestamp=timestamp, **fields)


def test_the_migrations_give_the_schema(rig):
    with rig.parts.database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "offscript_schema_version"})
        assert compare_metadata(context, schema.metadata) == []


def test_redelivery_adds_nothing_but_saying_yes_twice_does(rig):
    events = [turn("Yes", timestamp=1), turn("Yes", timestamp=2), turn("Yes", event_id="e3", timestamp=3)]
    assert rig.post(events).json()["accepted"] == 3
    assert rig.post([*events, turn("Yes", event_id="e3", timestamp=4)]).json()["duplicates"] == 4
    rig.post([turn("Yes", "untimed"), turn("Yes", "untimed")])
    assert (rig.texts("c"), rig.texts("untimed")) == (["Yes"] * 3, ["Yes"] * 2)


def test_turns_that_differ_only_in_what_is_masked_stay_distinct(rig):
    rig.post([turn("ann@example.com", timestamp=1), turn("bob@example.com", timestamp=1)])
    assert rig.texts("c") == ["[email]", "[email]"]


def test_a_request_is_safe_to_retry_with_an_idempotency_key(rig):
    for _ in range(2):
        rig.post([turn("Hello"), turn("?", role="wizard")], **{"Idempotency-Key": "k"})
    rig.post([turn("Other")], **{"Idempotency-Key": "k"})
    assert rig.texts("c") == ["Hello", "Other"]
    assert len(rig.rows(schema.rejects)) == rig.metric("records_rejected_total") == 1


def test_reading_a_partition_again_adds_nothing_and_positions_only_advance(rig):
    rig.deliver(0, [turn("one"), turn("two")], read_until=50)
    assert rig.deliver(0, [turn("one")], read_until=10).records == 0
    rig.deliver(0, [turn("two"), turn("three")], first_offset=1)
    assert rig.texts("c") == ["one", "two", "three"]
    assert {(row.next_offset, row.read_until) for row in rig.rows(schema.positions)} == {(3, 50), (0, 0)}


def test_records_that_went_unread_with_a_deleted_topic_count_as_lost(rig):
    old, new = (Partition("logs", topic_id, 0) for topic_id in ("old", "new"))
    rig.parts.ingest.take_batch(Batch([old], {}, [Progress(old, 3, 10, None)]))
    for partitions in ([], [new], [new, new._replace(number=1)]):
        rig.parts.ingest.take_batch(Batch(partitions))
    assert rig.metric("records_lost_total") == 7


def test_a_failed_batch_leaves_neither_events_nor_positions(rig, monkeypatch):
    monkeypatch.setattr(positions, "advance", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rig.deliver(0, [turn("one"), turn("?", role="wizard")])
    assert rig.rows(schema.events) == rig.rows(schema.rejects) == rig.rows(schema.positions) == []


def test_a_slow_partition_holds_the_watermark(new_rig):
    rig = new_rig(idle_seconds=100)
    rig.deliver(0, [turn("second", timestamp=2)], at=1_002, read_until=time.time())
    rig.settle()
    rig.deliver(1, [turn("first", timestamp=1)], at=1_001, read_until=1_101)
    rig.settle()
    assert rig.conversation("c")["status"] == "open"
    rig.deliver(1, [], first_offset=1, read_until=1_102)
    rig.settle()
    assert (rig.conversation("c")["status"], rig.texts("c")) == ("scored", ["first", "second"])


def test_an_end_waits_out_the_grace_period_and_later_turns_are_late(new_rig):
    rig = new_rig(grace_seconds=5)
    rig.deliver(0, [turn("Goodbye", timestamp=2, end=True)], at=1_000, read_until=1_010)
    rig.deliver(1, [], read_until=1_004)
    rig.settle()
    rig.deliver(1, [turn("Hello", timestamp=1)], at=1_004, read_until=1_010)
    rig.settle()
    rig.deliver(1, [turn("Wait", timestamp=3)], first_offset=1, at=1_011, read_until=time.time())
    rig.settle()
    assert rig.texts("c") == ["Hello", "Goodbye"]
    assert rig.conversation("c")["late_events"] == rig.metric("events_late_total") == 1
    assert len(rig.rows(schema.scores)) == 1


def test_names_that_turn_out_to_be_one_conversation_are_joined(rig):
    file(rig, said("one", 1, None, aliases=("trace a",)), said("three", 3, None, aliases=("trace b",)))
    file(rig, said("two", 2, aliases=("trace a",)))
    file(rig, Event("c", aliases=("trace b",), timestamp=4))
    rig.settle()
    assert rig.texts("c") == ["one", "two", "three"]
    assert len(rig.rows(schema.conversations)) == 1


@pytest.mark.parametrize("judged_first", [False, True])
def test_an_id_used_again_starts_a_new_conversation(rig, judged_first):
    file(rig, said("old", 1))
    if judged_first:
        rig.settle()
    file(rig, said("new", 11))
    file(rig, Event("c", timestamp=10, begins=True))
    rig.settle()
    stored = sorted(rig.rows(schema.conversations))
    assert [[t["text"] for t in row.assembled["turns"]] for row in stored] == [["old"], ["new"]]
    assert rig.texts("c") == ["new"]


def test_no_table_holds_personal_data(rig):
    rig.run(
        [turn("Mail ann@example.com", end=True), turn("Card 4111 1111 1111 1111", role="bob@example.com")]
    )
    stored = repr(
        [rig.rows(table) for table in schema.metadata.sorted_tables if table.name != "reference_versions"]
    )
    assert "[card]" in stored
    assert "example.com" not in stored
    assert "4111 1111" not in stored


def test_characters_that_databases_refuse_do_not_stop_anything(rig):
    rig.run(
        [turn("a\x00b\ud800", "id\x00", agent_version='v"\n\x00', end=True), turn("\x00", role="\x00\ud800")]
    )
    assert rig.texts("id%00") == ["a\ufffdb\ufffd"]
    assert rig.metric("drift_alerting", agent_version='v"\n\ufffd') == 0


def test_a_request_with_nothing_readable_is_refused_and_kept(rig):
    answer = rig.http.post("/v1/events", content=b"{ not json")
    assert (answer.status_code, answer.json()["rejected"]) == (400, 1)
    (kept,) = rig.http.get("/v1/rejects").json()["rejects"]
    assert (kept["reason"], kept["offset"], kept["excerpt"]) == ("malformed", 1, "{ not json")


def test_only_finished_conversations_push_back(new_rig, clinic):
    rig = new_rig(max_backlog_conversations=3)
    rig.post([turn("Hello", f"open-{n}") for n in range(5)])
    assert rig.post(renamed(clinic.healthy[:3], "whole")).status_code == 202
    refused = rig.post([turn("Hello", "refused")])
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
    assert rig.http.get("/v1/conversations/refused").status_code == 404
    assert (rig.metric("scoring_backlog_conversations"), rig.metric("open_conversations")) == (3, 5)
    rig.settle()
    assert rig.post([turn("Hello", "refused")]).status_code == 202


@pytest.mark.parametrize("sample", ["plain_turns.csv", "otel_genai_spans.jsonl", "rasa.jsonl"])
def test_a_request_is_read_like_a_file(rig, sample):
    body = gzip.compress((FOLDER / sample).read_bytes())
    assert rig.http.post("/v1/events", content=body, headers={"Content-Encoding": "gzip"}).status_code == 202
    assert {name: rig.conversation(name)["turns"] for name in ("c-1", "c-2")} == expected(sample)


@on_sqlite
def test_every_refusal_is_counted_and_the_size_limit_also_holds_after_decompression(new_rig, clinic):
    rig = new_rig(max_request_mib=1, max_backlog_conversations=1, ingest_token="in", read_token="out")
    rig.http.headers["Authorization"], large = "Bearer in", b" " * (2**20 + 1)
    for path in ("/v1/events", "/v1/traces", "/v1/logs"):
        for body, headers in [
            (large, {}),
            (gzip.compress(large), {}),
            (b"{ not json", {}),
            (b"{}", {"Content-Encoding": "br"}),
            (b"{}", {"Authorization": "Bearer wrong"}),
        ]:
            rig.http.post(path, content=body, headers=headers)
    assert [rig.post(clinic.healthy[:1]).status_code for _ in range(2)] == [202, 429]
    rig.http.headers["Authorization"] = "Bearer out"
    counts = {
        status: rig.metric("requests_refused_total", status=status)
        for status in ("413", "400", "415", "401", "429")
    }
    assert (counts, rig.metric("requests_refused_total")) == (
        {"413": 6, "400": 3, "415": 3, "401": 3, "429": 1},
        16,
    )


@on_sqlite
@pytest.mark.parametrize(
    ("sample", "form"),
    [
        ("otel_genai_spans.jsonl", "JSON"),
        ("otel_genai_spans.jsonl", "protobuf"),
        ("otel_genai_logs.jsonl", "protobuf"),
    ],
)
def test_an_otlp_batch_beyond_the_limits_of_a_record_is_read(rig, sample, form, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_EVENTS", 4)
    path, message, resources, scopes, items = (
        ("/v1/logs", LogsData, "resourceLogs", "scopeLogs", "logRecords")
        if "logs" in sample
        else ("/v1/traces", TracesData, "resourceSpans", "scopeSpans", "spans")
    )
    batch = {resources: [source for value in values_of(sample) for source in json.loads(value)[resources]]}
    # One item that is larger than a record, and in JSON more objects than a record may have.
    attributes = [{"key": "image", "value": {"stringValue": "x" * limits.RECORD_BYTES}}]
    attributes += [{"key": "n", "value": {}}] * (limits.RECORD_CONTAINERS // 2 if form == "JSON" else 0)
    times = {"timeUnixNano": "1"} if "logs" in sample else {"startTimeUnixNano": "1"}
    batch[resources].append({scopes: [{items: [times | {"attributes": attributes}]}]})
    body = json.dumps(batch).encode() if form == "JSON" else ParseDict(batch, message()).SerializeToString()
    answer = rig.http.post(path, content=gzip.compress(body, 1), headers={"Content-Encoding": "gzip"})
    assert (answer.status_code, answer.content) == (200, b"")
    assert {name: rig.conversation(name)["turns"] for name in ("c-1", "c-2")} == expected(sample)


def test_of_calls_without_an_id_only_the_longest_is_scored(new_rig):
    rig = new_rig(idle_seconds=0)
    calls = [json.loads(value) for value in values_of("anthropic_messages.jsonl")]
    rig.run([call | {"session_id": None} for call in calls])
    scored = [row.assembled["turns"] for row in rig.rows(schema.conversations) if row.status == "scored"]
    assert sorted(scored, key=len) == sorted(expected("anthropic_messages.jsonl").values(), key=len)
