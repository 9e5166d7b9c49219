"""The traps of each format, beyond what the samples show."""

import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from offscript import OffscriptError
from offscript_consumers import limits
from offscript_consumers.events import Position, Record
from offscript_consumers.formats.decoding import decode
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.values import read_time
from tests.support.samples import SAMPLES, read, script, values_of

HI = [{"role": "user", "content": "Hi"}]
TURN = {"conversation_id": "c", "role": "user", "text": "Hi"}


def decoded(value, mapping=None, **fields):
    value = value if isinstance(value, bytes) else json.dumps(value).encode()
    return decode(Record(value, Position("hotel", 0, 0), "origin", **fields), mapping or LogMapping())


def chat(response, messages=HI, **wrapper):
    return {
        "conversation_id": "c",
        "request": {"model": "m", "messages": messages},
        "response": response,
        **wrapper,
    }


def completion(*messages):
    return {
        "object": "chat.completion",
        "choices": [{"index": n, "message": m} for n, m in enumerate(messages)],
    }


def span(attributes, trace="aa", time=1, **fields):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    item = {
        "traceId": trace,
        "endTimeUnixNano": str(1_770_000_000 + time) + "0" * 9,
        "attributes": pairs,
        **fields,
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [item]}]}]}


def genai(asked, answer):
    return {"gen_ai.input.messages": asked, "gen_ai.output.messages": answer}


def rasa(time, event, **fields):
    return {"sender_id": "s", "event": event, "timestamp": time, **fields}


def litellm(time, messages, answer, **fields):
    reply = answer and completion({"content": answer})
    return {"call_type": "acompletion", "startTime": time, "messages": messages, "response": reply, **fields}


CALLS = [{"function": {"name": "a", "arguments": "{not json"}}, {"custom": {"name": "b"}}]
CHUNKS = [
    {"id": "r", "object": "chat.completion.chunk", "choices": [{"delta": {"content": text}}]}
    for text in ("very", " ", "very", " well")
]
SECOND_CALL = [*HI, {"role": "assistant", "content": "Hello"}, {"role": "user", "content": "Bye"}]
CASES = {
    "text with several calls": (
        [chat(completion({"content": "Wait", "tool_calls": CALLS}))],
        "u:Hi | a:Wait | t:a | t:b",
    ),
    "legacy function call": (
        [chat(completion({"content": None, "function_call": {"name": "f"}}))],
        "u:Hi | t:f",
    ),
    "refusal, and alternatives": ([chat(completion({"refusal": "No"}, {"content": "Yes"}))], "u:Hi | a:No"),
    "chunks in one record": ([chat(CHUNKS)], "u:Hi | a:very very well"),
    "chunks in a record each": ([chat(chunk, timestamp=1) for chunk in CHUNKS], "u:Hi | a:very very well"),
    "a fine-tuning transcript": ([{"messages": SECOND_CALL}], "u:Hi | a:Hello | u:Bye"),
    "a bare list of messages": (json.dumps(SECOND_CALL).encode(), "u:Hi | a:Hello | u:Bye"),
    "a chain of responses, backwards and within one second": (
        [
            {
                "request": {"model": "m", "input": text, "previous_response_id": (n and f"r{n - 1}") or None},
                "response": {"id": f"r{n}", "object": "response", "created_at": 5, "output": output},
            }
            for n, text, output in [
                (2, "Yes", [{"type": "message", "role": "assistant", "content": "Done"}]),
                (
                    1,
                    "Yes",
                    [
                        {"type": "reasoning"},
                        {"type": "web_search_call"},
                        {"role": "assistant", "content": "Sure?"},
                    ],
                ),
                (0, "Hi", [{"type": "mcp_call", "name": "m"}, {"role": "assistant", "content": "Book?"}]),
            ]
        ],
        "u:Hi | t:m | a:Book? | u:Yes | t:web_search | a:Sure? | u:Yes | a:Done",
    ),
    "a tool result beside real user text": (
        [
            chat(
                {
                    "type": "message",
                    "content": [{"type": "thinking"}, {"type": "server_tool_use", "name": "s"}],
                },
                [
                    {
                        "role": "user",
                        "content": [
                            {"type": "tool_result", "content": [{"type": "text", "text": "42"}]},
                            "Go",
                        ],
                    }
                ],
            )
        ],
        "u:Go | t:s",
    ),
    "the id only on the root span": (
        [
            span(genai("Hi", "Hello"), "aa"),
            span(genai("Bye", "Goodbye"), "bb", 5),
            span(
                {"gen_ai.operation.name": "invoke_agent", "session.id": "c", **genai("Hi", "Hello")}, "aa", 2
            ),
            span({"session.id": "c"}, "bb", 6),
        ],
        "u:Hi | a:Hello | u:Bye | a:Goodbye",
    ),
    "numbered attributes past nine": (
        [
            span(
                {
                    f"gen_ai.prompt.{n}.{k}": v
                    for n in (10, 2, 9)
                    for k, v in (("role", "user"), ("content", str(n)))
                }
            )
        ],
        "u:2 | u:9 | u:10",
    ),
    "parts as a JSON string": (
        [
            span(
                {
                    "gen_ai.prompt.0.role": "user",
                    "gen_ai.prompt.0.content": '[{"type": "text", "text": "Hi"}]',
                }
            )
        ],
        "u:Hi",
    ),
    "OpenInference contents and legacy call": (
        [
            span(
                {
                    "openinference.span.kind": "LLM",
                    "llm.input_messages.0.message.role": "user",
                    "llm.input_messages.0.message.contents.0.message_content.text": "Hi",
                    "llm.output_messages.0.message.function_call_name": "f",
                }
            )
        ],
        "u:Hi | t:f",
    ),
    "Rasa's non-turns": (
        [
            rasa(1, "user", text="/affirm"),
            rasa(2, "user", text="EXTERNAL: remind", metadata={"is_external": True}),
            rasa(3, "bot", text=None),
            rasa(4, "rewind"),
            rasa(5, "agent", text="A person here"),
            rasa(6, "action", name="action_check_stock"),
            rasa(7, "action", name="action_default_fallback"),
        ],
        "u:/affirm | t:action_check_stock",
    ),
    "Rasa Mantle": (
        [
            {"conversation_id": "c", "sequence": 3, "bot": {"text": "Hello"}},
            {"conversation_id": "c", "sequence": 1, "user": {"text": "Hi"}},
            {"conversation_id": "c", "sequence": 2, "tool_executed": {"name": "f"}},
        ],
        "u:Hi | t:f | a:Hello",
    ),
    "LiteLLM with a failure, an embedding and generated trace ids": (
        [
            litellm(1, HI, None, status="failure", trace_id="00000000-0000-4000-8000-000000000001"),
            litellm(2, HI, "Hello", trace_id="00000000-0000-4000-8000-000000000002"),
            litellm(3, "a text", None, call_type="aembedding"),
            litellm(4, SECOND_CALL, "Goodbye", trace_id="00000000-0000-4000-8000-000000000003"),
        ],
        "u:Hi | a:Hello | u:Bye | a:Goodbye",
    ),
    "LangChain's stored spelling, with one call in three places": (
        [
            {
                "session_id": "c",
                "messages": [
                    {"type": "human", "data": {"content": "Hi"}},
                    {"type": "remove", "id": "x"},
                    {
                        "type": "AIMessageChunk",
                        "content": [{"type": "tool_use", "name": "f"}],
                        "tool_calls": [{"name": "f"}],
                        "additional_kwargs": {"tool_calls": [{"function": {"name": "f"}}]},
                    },
                    {"type": "chat", "role": "assistant", "content": "Hello"},
                ],
            }
        ],
        "u:Hi | t:f | a:Hello",
    ),
    "a logger's prefix, among ordinary lines": (
        [
            {"log": "starting up\n", "stream": "stdout"},
            {"level": "info", "msg": "ok"},
            {"log": f"INFO {json.dumps(TURN)}"},
        ],
        "u:Hi",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_trap(case):
    records, right = CASES[case]
    assert script(records) == [right]


def test_two_conversations_in_one_trace_stay_apart():
    assert script([span({"session.id": name, **genai(name, "Hello")}) for name in "ab"]) == [
        "u:a | a:Hello",
        "u:b | a:Hello",
    ]


def test_a_rasa_restart_begins_another_conversation():
    events = [rasa(4, "user", text="Again"), rasa(3, "restart"), rasa(2, "user", text="Hi")]
    assert sorted(script(events)) == ["u:Again", "u:Hi"]
    assert [c.conversation_id for c in read(events)[0]] == ["s", "s#2"]


def test_docker_s_pieces_are_joined_and_a_lone_one_is_rejected():
    line = json.dumps({**TURN, "text": "x" * 40_000}) + "\n"
    pieces = [
        {"log": line[start : start + 16_384], "stream": "stdout"} for start in range(0, len(line), 16_384)
    ]
    assert script([pieces[0], {"log": "noise\n", "stream": "stderr"}, *pieces[1:]]) == ["u:" + "x" * 40_000]
    assert "multiline parser" in read(pieces[:1])[1].first_rejects[0]


def test_shippers_and_libraries_do_not_lend_their_versions():
    filebeat = {**TURN, "@timestamp": 9, "timestamp": 5, "agent": {"name": "node", "version": "8.15"}}
    sdialog = {"version": "0.5.3", "complete": True, "id": 7, "turns": [{"speaker": "System", "text": "Hi"}]}
    events = decoded(filebeat).events + decoded(sdialog).events
    assert [(e.agent, e.agent_version, e.timestamp) for e in events] == [(None, None, 5), (None, None, None)]
    assert (events[1].conversation_id, events[1].turns[0].role) == ("7", "agent")


def test_protobuf_logs_and_metrics_are_told_from_spans():
    logs, metrics = LogsData(), MetricsData()
    logs.resource_logs.add().scope_logs.add().log_records.add(
        time_unix_nano=1
    ).body.string_value = json.dumps(TURN)
    metrics.resource_metrics.add().scope_metrics.add().metrics.add(name="cpu").gauge.data_points.add(as_int=1)
    assert decoded(logs.SerializeToString()).events[0].turns[0].text == "Hi"
    assert decoded(metrics.SerializeToString()).skipped == {"metrics": 1}


def test_a_mapping_reads_an_in_house_shape_with_labels_from_kafka():
    mapping = LogMapping(
        conversation_id="$key",
        workflow="$topic",
        agent_version="$header.X-Build",
        role="who.kind",
        text="body.parts[0]",
        timestamp="event.time",
        roles={"Kunde": "user", "note": "skip"},
    )
    record = {"who": {"kind": "KUNDE"}, "body": {"parts": ["Hi"]}, "event.time": 1_770_000_000_000}
    (event,) = decoded(record, mapping, key=b"k", headers=(("x-build", b"7"),)).events
    assert (event.conversation_id, event.workflow, event.agent_version) == ("k", "hotel", "7")
    assert (event.turns[0].role, event.turns[0].text, event.timestamp) == ("user", "Hi", 1_770_000_000)
    assert decoded({**record, "who": {"kind": "note"}}, mapping, key=b"k").skipped.total() == 1


REJECTS = {
    "not JSON": (b"not json", "malformed"),
    "unknown role": ({**TURN, "role": "wizard"}, "unknown_role"),
    "unknown shape": ({"a": 1}, "unknown_format"),
    "an in-house turn in an envelope": ({"log": '{"session_id": 1, "said": "Hi"}'}, "unknown_format"),
    "no id": ({"role": "user", "text": "Hi"}, "missing_field"),
    "Avro": (b"\x00\x00\x00\x00\x07\x06c-1\x08user", "binary"),
    "redacted": (litellm(1, [{"role": "user", "content": "redacted-by-litellm"}], None), "no_content"),
    "cut off": (litellm(1, '[{"role": "user", "con', None), "no_content"),
    "dropped attributes": (span({"gen_ai.input.messages": "Hi"}, droppedAttributesCount=3), "no_content"),
    "gzip bomb": (gzip.compress(b" " * (limits.RECORD_BYTES + 1)), "too_large"),
    "gzip cut off": (gzip.compress(b"{}")[:-4], "malformed"),
    "long turn": ({**TURN, "text": "x" * (limits.TURN_CHARACTERS + 1)}, "too_large"),
    "many turns": ({"turns": [TURN] * (limits.CONVERSATION_TURNS + 1)}, "too_large"),
    "nesting": (b'{"a":' * 201 + b"1" + b"}" * 201, "too_large"),
}


@pytest.mark.parametrize("case", REJECTS)
def test_reject(case):
    value, reason = REJECTS[case]
    result = decoded(value)
    assert ([reject.reason for reject in result.rejects], result.events) == ([reason], [])


def test_framing_is_cut_by_length():
    for frame in (b"\x00\x00\x00{{", b"\x01" + b"{" * 16):
        assert decoded(frame + json.dumps(TURN).encode()).events[0].conversation_id == "c"


@pytest.mark.parametrize(
    "spelling",
    [
        1772442000,
        "1772442000000",
        "1772442000000000000",
        "1772442000,0",
        "2026-03-02 09:00:00 UTC",
        "2026/03/02 10:00:00 +0100",
        "Mon, 02 Mar 2026 09:00:00 GMT",
        "2.3.2026 9:00",
    ],
)
def test_spellings_of_one_time(spelling):
    assert read_time(spelling) == 1772442000


VALUES = [value for sample in SAMPLES for value in values_of(sample)[:5]]
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "role", "id"]), inner)
    ),
    max_leaves=4,
)


def accounted_for(value):
    result = decoded(value)
    json.dumps(
        [event.masked(b"").as_json() for event in result.events], allow_nan=False, ensure_ascii=False
    ).encode()
    # As a file it may be refused whole, but only with our own error.
    with suppress(OffscriptError):
        read(value)
    return bool(result.events or result.rejects or result.skipped)


@given(st.sampled_from(VALUES), st.integers(0, 3_000), st.integers(0, 20), st.binary(max_size=6))
def test_no_damage_to_the_bytes_crashes_a_decoder(value, at, lost, added):
    assert accounted_for(value[: at % len(value)] + added + value[at % len(value) + lost :])


@given(st.sampled_from([value for value in VALUES if value[:1] == b"{"]), st.randoms(), ANY_JSON)
def test_no_field_of_the_wrong_type_crashes_a_decoder(value, rng, replacement):
    node = record = json.loads(value)
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not isinstance(node[key], dict | list) or not node[key] or rng.random() < 0.2:
            break
        node = node[key]
    node[key] = replacement
    assert accounted_for(json.dumps(record).encode())


def test_a_rejected_span_leaves_a_gap_in_its_conversation():
    def call(said, time):
        prompt = {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": said}
        return span({"openinference.span.kind": "LLM", "session.id": "c", **prompt}, time=time)

    (conversation,), account = read([call("Hi", 1), call("__REDACTED__", 2), call("Yes", 3)])
    assert (account.rejected, len(conversation.turns), conversation.gap) == (1, 2, 1)
