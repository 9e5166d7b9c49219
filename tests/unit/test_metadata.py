"""Metadata: where each format keeps it, its bounds, its masking, and what it must leave alone."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offscript_consumers import limits
from offscript_consumers.conversation import Conversation
from offscript_consumers.events import Event
from offscript_consumers.formats.decoding import decode
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.masking import mask_metadata
from tests.support.samples import FOLDER, read, records_of
from tests.support.traffic import json_lines

TURN = {"conversation_id": "c", "role": "user", "text": "Hi", "timestamp": 1_770_000_000}
SAID = [{"role": "user", "content": "Hi"}]
# Its digits pass for a card number.
TRACE = "4111111111111111aa0f9d2c6b7e8a3d"
VOICE = {"channel": "voice"}
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("a@b.co " * 40),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=5),
)


def span(**attributes):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    return {"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": TRACE, "attributes": pairs}]}]}]}


def only_event(record):
    ((key, event),) = decode(next(records_of(json_lines([record]))), LogMapping()).keyed_events()
    return key, event


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"turns": SAID, "metadata": {"user": {"tier": 2}, "tags": [1]}}, {"user.tier": 2}),
        (TURN | {"metadata": json.dumps(VOICE), "model": "m"}, VOICE | {"model": "m"}),
        ({"model": "m", "messages": SAID, "metadata": VOICE | {"session_id": "c"}}, VOICE | {"model": "m"}),
        (
            {"call_type": "completion", "startTime": 1_770_000_000, "messages": SAID, "trace_id": "t"}
            | {"request_tags": ["channel:voice"], "metadata": {"user_api_key_hash": "x"}},
            VOICE | {"trace_id": "t"},
        ),
        (
            {"run_type": "llm", "inputs": {"messages": [{"type": "human", "content": "Hi"}]}}
            | {"extra": {"metadata": VOICE | {"ls_model_name": "m", "langgraph_step": 1}}},
            VOICE | {"model": "m"},
        ),
        ({"sender_id": "c", "event": "user", "text": "Hi", "input_channel": "voice"}, VOICE),
        ({"conversations": [{"from": "human", "value": "Hi"}], "metadata": VOICE}, VOICE),
        (
            span(**{"gen_ai.input.messages": "Hi", "offscript.metadata.channel": "voice"}),
            VOICE | {"trace_id": TRACE},
        ),
    ],
)
def test_each_format_gives_its_metadata_and_convert_keeps_it(record, expected):
    (conversation,), _ = read([record])
    assert conversation.metadata == expected
    assert read([conversation])[0][0].metadata == expected
    assert {conversation} == {Conversation.from_json(conversation.as_json())}


@pytest.mark.parametrize("sample", ["otel_genai_spans.jsonl", "litellm.jsonl", "sdialog.jsonl"])
def test_the_model_is_read_where_a_log_names_it(sample):
    conversations, _ = read((FOLDER / sample).read_bytes())
    assert {c.metadata["model"] for c in conversations} == {"example-model"}


def test_the_mapping_names_more_in_envelopes_records_and_attributes():
    paths = {"pod": "kubernetes.pod", "tenant": "app.tenant"}
    shipped = {"kubernetes": {"pod": "p"}, "log": json.dumps(TURN | {"app": {"tenant": "t"}})}
    assert read([shipped], metadata=paths)[0][0].metadata == {"pod": "p", "tenant": "t"}
    traced = span(**{"gen_ai.input.messages": "Hi", "app.tenant": "t"})
    assert read([traced], metadata=paths)[0][0].metadata["tenant"] == "t"


def test_later_events_win_but_for_the_trace_and_a_crowded_one_pushes_nothing_out():
    crowd = {f"key{n}": n for n in range(100)}
    events = [
        {"conversation_id": "c", "end": True, "timestamp": 1_770_000_009}
        | {"metadata": {"outcome": "resolved", "trace_id": "second", "rating": 5}},
        TURN | {"metadata": {"outcome": "open", "trace_id": "first", **crowd}},
    ]
    (conversation,), _ = read(events)
    assert {"outcome": "resolved", "trace_id": "first", "rating": 5}.items() < conversation.metadata.items()
    assert len(conversation.metadata) == limits.METADATA_KEYS


def test_masking_spares_ids():
    kept = {"trace_id": TRACE, "model": "gpt-4o-2024-08-06", "order_id": "123456789012", "tokens": 9}
    personal = {"user": "ann@example.com", "caller": 4155550123, "api_key": "hunter2", "note": TRACE[:16]}
    masked = {"user": "[email]", "caller": "[phone]", "api_key": "[secret]", "note": "[card]"}
    assert mask_metadata(kept | personal) == kept | masked


@settings(max_examples=100)
@given(ANY_JSON)
def test_any_metadata_is_bounded_changes_no_key_and_survives_storage(value):
    key, event = only_event(TURN | {"metadata": value})
    assert key == only_event(TURN)[0]
    event = event.masked(b"")
    assert all(len(name) <= limits.METADATA_KEY_CHARACTERS for name in event.metadata)
    assert all(len(str(own)) <= limits.METADATA_VALUE_CHARACTERS for own in event.metadata.values())
    stored = json.loads(json.dumps(event.as_json(), allow_nan=False, ensure_ascii=False).encode())
    assert Event.from_json(stored) == event
