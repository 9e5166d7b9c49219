import json
import random

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.support.offscript import Server, invoke
from tests.support.processes import eventually
from tests.support.samples import FOLDER, SAMPLES, expected, values_of
from tests.support.traffic import encoded


def test_every_sample_survives_shuffling_over_partitions_and_redelivery(broker, reference_file, tmp_path):
    topic, rng, values = broker.new_topic(), random.Random(0), []
    # Each sample gets its own ids and traces. Equal lengths keep the protobuf valid.
    names = {sample: {"c-1": f"x{n:02}", "c-2": f"y{n:02}"} for n, sample in enumerate(SAMPLES)}
    for sample, own in names.items():
        renamed = [
            v.replace(b"c-1", own["c-1"].encode()).replace(b"c-2", own["c-2"].encode())
            for v in values_of(sample)
        ]
        values += renamed + rng.choices(renamed, k=3)
    rng.shuffle(values)
    broker.produce(topic, values)
    with Server(tmp_path, reference=reference_file, idle_seconds=3, **broker.flags(topic)) as server:
        server.wait_for_scores(2 * len(SAMPLES))
        for sample, own in names.items():
            assert {old: server.conversation(new)["turns"] for old, new in own.items()} == expected(sample), (
                sample
            )
        assert server.metric("conversations_scored_total") == 2 * len(SAMPLES)
        assert server.metric("records_rejected_total") == 0


def test_the_opentelemetry_sdk_exports_a_conversation(reference_file, tmp_path):
    turns = expected()["c-2"]
    messages = [
        {
            "role": turn["role"].replace("agent", "assistant"),
            "parts": [{"type": "text", "content": turn["text"]}],
        }
        for turn in turns
    ]
    with Server(tmp_path, reference=reference_file, idle_seconds=3) as server:
        provider = TracerProvider(resource=Resource({"service.name": "hotel", "service.version": "3"}))
        exporter = OTLPSpanExporter(f"{server.url}/v1/traces", compression=Compression.Gzip)
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        tracer = provider.get_tracer("agent")
        for reply in range(1, len(messages), 2):
            with tracer.start_as_current_span("POST /chat", attributes={"gen_ai.conversation.id": "sdk"}):
                tracer.start_span("SELECT rooms").end()
                with tracer.start_as_current_span("chat") as call:
                    call.set_attribute("gen_ai.input.messages", json.dumps(messages[:reply]))
                    call.set_attribute("gen_ai.output.messages", json.dumps([messages[reply]]))
        provider.shutdown()
        server.wait_for_scores(1)
        found = server.conversation("sdk")
        assert (found["turns"], found["agent_version"]) == (turns, "3")
        assert server.metric("conversations_scored_total") == 1


def test_inspect_then_fix_the_mapping_and_read_the_rejects_again(broker, reference_file, tmp_path):
    topic = broker.new_topic()
    broker.produce(
        topic,
        [*encoded({"chat": "k", "by": "Kunde", "said": text, "ts": n} for n, text in enumerate("AB")), b"?"],
    )
    (tmp_path / "c.yaml").write_text(
        "mapping: {conversation_id: chat, role: by, text: said, roles: {Kunde: user}}"
    )
    settings = broker.flags(topic) | {"database": f"sqlite:///{tmp_path}/offscript.db"}

    seen = invoke("inspect", "--config", tmp_path / "c.yaml", **settings)
    assert "3 records gave 1 conversation" in seen.stdout
    assert f"topic {topic}, partition 2, offset 0: the record is not JSON" in seen.stdout
    with broker.admin() as admin:
        assert not any(topic in group["group_id"] for group in admin.list_groups())

    with Server(tmp_path, reference=reference_file, **settings) as server:
        eventually(lambda: server.metric("records_rejected_total") == 3, "the rejects")
        assert "2 records: unknown_format" in invoke("rejects", "list", **settings).stdout
        retried = invoke("rejects", "retry", "--config", tmp_path / "c.yaml", **settings)
        assert "2 records could be read now, and 1 still cannot" in retried.stdout
        assert [turn["text"] for turn in server.conversation("k")["turns"]] == ["A", "B"]
        assert [r["reason"] for r in server.http.get("/v1/rejects").json()["rejects"]] == ["malformed"]


def test_convert_reads_a_folder_and_standard_input(tmp_path):
    (tmp_path / "logs/day").mkdir(parents=True)
    lines = (FOLDER / "rasa.jsonl").read_text(encoding="utf-8").splitlines(keepends=True)
    (tmp_path / "logs/day/first.jsonl").write_text("".join(lines[:20]), encoding="utf-8")
    (tmp_path / "logs/notes.md").write_text("Not a log")
    result = invoke("convert", tmp_path / "logs", "-", stdin="".join(lines[20:]))
    assert {
        c["conversation_id"]: c["turns"] for c in map(json.loads, result.stdout.splitlines())
    } == expected()
    assert "Passed over 1 file" in result.stderr
    assert "28 skipped" in result.stderr
