"""Results find their calls, in every format and across records."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offscript import Turn
from offscript.references.embedding import checked
from offscript_consumers.events import Event, digest
from offscript_consumers.formats.mapping import LogMapping
from tests.support.samples import read
from tests.unit.test_formats import HI, chat, completion, decoded, rasa, span

BYE = {"role": "assistant", "content": "Bye"}


def calls(records, name="log", **mapping):
    """Each call as (name, arguments, result, error)."""
    (conversation,), account = read(records, name, **mapping)
    assert account.first_rejects == []
    assert {type(turn) for turn in conversation.turns} == {Turn}
    return [(t.text, t.arguments, t.result, t.error) for t in conversation.turns if t.role == "tool_call"]


def asks(*made, role="assistant"):
    listed = [{"id": i, "function": {"name": name, "arguments": json.dumps(a)}} for i, name, a in made]
    return {"role": role, "content": None, "tool_calls": listed}


def answers(call_id, text, **fields):
    return {"role": "tool", "tool_call_id": call_id, "content": text, **fields}


def row(role, text, **fields):
    return {"conversation_id": "c", "role": role, "text": text, **fields}


def model_span(time, *parts):
    output = json.dumps([{"role": "assistant", "parts": [{"type": "tool_call", **part} for part in parts]}])
    return span(
        {"session.id": "c", "gen_ai.input.messages": "Hi", "gen_ai.output.messages": output}, time=time
    )


def blocks(role, *content):
    return {"role": role, "content": list(content)}


ONE, TWO = {"n": 1}, {"n": 2}
BOTH = asks(("a", "find", ONE), ("b", "find", TWO))
PARTS = [{"id": "a", "name": "find", "arguments": ONE}, {"id": "b", "name": "find", "arguments": TWO}]
ANSWERED = [*HI, BOTH, answers("b", "gone", status="error"), answers("a", "yes")]
CHAIN = [
    {"type": "human", "content": "Hi"},
    {"type": "ai", "tool_calls": [{"id": p["id"], "name": "find", "args": p["arguments"]} for p in PARTS]},
]
TOOL_MESSAGES = [
    {"type": "tool", "tool_call_id": "b", "content": "gone", "status": "error"},
    {"type": "tool", "tool_call_id": "a", "content": "yes", "status": "success"},
]
THREAD = {"extra": {"metadata": {"thread_id": "c"}}}
FAILED = {"code": 2, "message": "gone"}
RAISED = [{"attributes": [{"key": "exception.message", "value": {"stringValue": "gone"}}]}]
GENAI = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find"}
INFERENCE = {"openinference.span.kind": "TOOL", "tool.name": "find"}
TRACELOOP = {"traceloop.span.kind": "tool", "traceloop.entity.name": "find"}


def chunk(index, **fields):
    delta = {"tool_calls": [{"index": index, "id": fields.pop("id", None), "function": fields}]}
    return {"object": "chat.completion.chunk", "id": "r", "choices": [{"delta": delta}]}


# Two parallel calls of one tool. The second fails, and ends first wherever the format can tell.
PARALLEL = {
    "chat": [chat(completion(BOTH), timestamp=1), chat(completion(BYE), ANSWERED, timestamp=5)],
    "a request that failed": [chat(completion(BOTH), timestamp=1), chat(None, ANSWERED, timestamp=5)],
    "only the latest messages": [
        chat(completion(BOTH), timestamp=1),
        chat(completion(BYE), ANSWERED[2:], timestamp=5),
    ],
    "streamed": [
        chat(
            [
                chunk(0, id="a", name="find", arguments='{"n'),
                chunk(1, id="b", name="find", arguments=""),
                chunk(0, arguments='": 1}'),
                chunk(1, arguments='{"n": 2}'),
            ],
            timestamp=1,
        ),
        chat(completion(BYE), ANSWERED[2:], timestamp=5),
    ],
    "responses": [
        {
            "request": {"model": "m", "input": "Hi"},
            "response": {
                "object": "response",
                "id": "r1",
                "output": [p | {"type": "function_call", "id": "fc_", "call_id": p["id"]} for p in PARTS],
            },
        },
        {
            "request": {
                "model": "m",
                "previous_response_id": "r1",
                "input": [
                    {"type": "function_call_output", "call_id": "b", "output": "gone", "status": "failed"},
                    {"type": "function_call_output", "call_id": "a", "output": "yes"},
                ],
            },
            "response": {"object": "response", "id": "r2", "output": [BYE]},
        },
    ],
    "an item's id in place of the call's": [
        {
            "messages": [
                *HI,
                asks(("fc_1", "find", ONE), ("fc_2", "find", TWO)),
                answers("call_1", "yes"),
                answers("call_2", "gone", is_error=True),
            ]
        }
    ],
    "anthropic": [
        {
            "messages": [
                *HI,
                blocks(
                    "assistant",
                    *(
                        {"type": "tool_use", "input": p["arguments"], "id": p["id"], "name": "find"}
                        for p in PARTS
                    ),
                ),
                blocks(
                    "user",
                    {"type": "tool_result", "tool_use_id": "b", "content": "gone", "is_error": True},
                    {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "yes"}]},
                ),
            ]
        }
    ],
    "snapshots within a second": [
        {"thread_id": "c", "values": {"messages": messages}, "created_at": time}
        for time, messages in ((1, CHAIN), (1.2, CHAIN + TOOL_MESSAGES))
    ],
    "tool runs": [
        {"run_type": "llm", "inputs": {"messages": CHAIN[:1]}, "end_time": 1, **THREAD}
        | {"outputs": {"generations": [[{"message": CHAIN[1]}]]}},
        {"run_type": "tool", "name": "find", "inputs": TWO, "error": "gone", "end_time": 2, **THREAD},
        {
            "run_type": "tool",
            "name": "find",
            "outputs": {"output": TOOL_MESSAGES[1]},
            "end_time": 3,
            **THREAD,
        },
    ],
    "genai spans": [
        span(GENAI | {"gen_ai.tool.call.id": "b"}, time=1, status=FAILED),
        model_span(2, *PARTS),
        span(GENAI | {"gen_ai.tool.call.id": "a", "gen_ai.tool.call.result": "yes"}, time=3),
    ],
    "openinference spans": [
        model_span(1, *PARTS),
        span(INFERENCE | {"input.value": '{"n": 2}'}, time=2, events=RAISED),
        span(INFERENCE | {"output.value": "yes"}, time=3, events=RAISED, status={"code": 1}),
    ],
    "openllmetry spans": [
        model_span(1, *PARTS),
        span(TRACELOOP | {"traceloop.entity.input": '{"kwargs": {"n": 2}}'}, time=2, status=FAILED),
        span(TRACELOOP | {"traceloop.entity.output": '"yes"'}, time=3),
    ],
    "turns at one time": [
        *(row("tool_call", "find", arguments=p["arguments"], call_id=p["id"], timestamp=1) for p in PARTS),
        row("tool", "gone", call_id="b", error=True, timestamp=2),
        row("tool", "yes", call_id="a", timestamp=2),
    ],
    "rows with ids of their own": [
        *(row("tool_call", "find", arguments=a, id=n) for n, a in enumerate((ONE, TWO))),
        row("tool", "yes", id=2),
        row("tool", "gone", id=3, error=True),
    ],
    "sharegpt": [
        {
            "conversations": [
                {"from": "function_call", "value": json.dumps([p | {"id": None} for p in PARTS])},
                {"from": "observation", "value": "yes"},
                {"from": "observation", "value": "gone", "error": True},
            ]
        }
    ],
    "mantle": [
        {"conversation_id": "c", "sequence": n, "tool_executed": {"tool_name": "find", **fields}}
        for n, fields in enumerate(({"arguments": ONE, "result": "yes"}, {"arguments": TWO, "error": "gone"}))
    ],
}
RIGHT = [("find", ONE, "yes", False), ("find", TWO, "gone", True)]


@pytest.mark.parametrize("name", PARALLEL)
def test_parallel_calls_get_their_own_results(name):
    assert calls(PARALLEL[name]) == RIGHT


@pytest.mark.parametrize("name", PARALLEL)
def test_the_setting_leaves_the_calls_and_nothing_else(name):
    assert calls(PARALLEL[name], tool_details=False) == [("find", None, None, False)] * 2


def test_a_table_has_them_in_columns_or_in_a_later_row():
    table = b"""conversation_id,role,text,Arguments,Result,Error
c,tool_call,find,"{""n"": 1}",,
c,tool,yes,,,FALSE
c,tool_call,find,"{""n"": 2}",gone,TRUE
c,tool_call,end,,,
"""
    assert calls(table, "log.csv") == [*RIGHT, ("end", None, None, False)]


def test_a_mapping_names_their_places():
    records = [
        *(
            {"chat_id": "c", "kind": "run", "says": "find", "with": p["arguments"], "ref": p["id"]}
            for p in PARTS
        ),
        {"chat_id": "c", "kind": "tool", "says": "private", "ref": "a"},
        {"chat_id": "c", "kind": "done", "got": {"value": "gone", "bad": 1}, "ref": "b"},
        {"chat_id": "c", "kind": "done", "got": {"value": "yes"}, "ref": "a"},
    ]
    paths = {"arguments": "with", "result": "got.value", "error": "got.bad", "call_id": "ref"}
    roles = {"run": "tool_call", "done": "tool_result", "tool": "skip"}
    assert calls(records, role="kind", text="says", roles=roles, **paths) == RIGHT


def test_an_action_answers_with_the_slots_that_it_sets():
    events = [
        rasa(1, "action", name="find"),
        rasa(2, "bot", text="Found"),
        *(rasa(3, "slot", name=name, value=1) for name in ("a", "requested_slot", "b")),
        rasa(4, "user", text="Paris"),
        rasa(5, "slot", name="city", value="Paris"),
    ]
    assert calls(events) == [("find", None, '{"a":1,"b":1}', False)]


def test_a_span_adds_the_failure_to_the_result_that_the_model_saw():
    failed = span(GENAI | {"session.id": "c", "gen_ai.tool.call.id": "b"}, status={"code": 2, "message": "X"})
    assert (
        calls([chat(completion(BYE), [*HI, BOTH, answers("a", "yes"), answers("b", "gone")]), failed])
        == RIGHT
    )


@pytest.mark.parametrize(
    "records",
    [
        [{"messages": [*HI, asks(("a", "find", ONE)), answers("other", "x")]}],
        [row("tool_call", "find", arguments=ONE), row("tool", "x", name="other")],
        [row("tool", "x"), row("tool_call", "find", arguments=ONE)],
        [
            chat(completion(asks((None, "find", ONE))), timestamp=1),
            chat(completion(BYE), [answers(None, "of a trimmed call"), *HI], timestamp=5),
        ],
    ],
)
def test_a_stray_result_goes_to_no_call(records):
    assert calls(records) == [("find", ONE, None, False)]


def test_a_retried_reply_does_not_lend_its_arguments():
    first, second = asks(("a", "find", TWO)), asks(("b", "find", ONE))
    log = [chat(completion(first), timestamp=1), chat(completion(second), timestamp=5)]
    assert calls([*log, chat(completion(BYE), [*HI, second, answers("b", "yes")], timestamp=9)]) == RIGHT[:1]


@pytest.mark.parametrize(
    "own",
    [
        [asks(("u", "reboot", TWO), role="user"), {"role": "tool", "id": "u", "content": "done"}],
        [asks((None, "reboot", TWO), role="user"), {"role": "tool", "content": "done"}],
        [row("tool_call", "reboot", requestor="user"), row("tool", "done", requestor="user")],
    ],
)
def test_a_users_own_calls_and_their_results_are_left_out(own):
    turns = [*HI, asks((None, "find", ONE)), BYE, *own]
    assert calls([{"turns": turns}]) == [("find", ONE, None, False)]
    assert calls([turn | {"conversation_id": "c"} for turn in turns]) == [("find", ONE, None, False)]
    assert checked([{"turns": turns}])[0].turns[1:] == (Turn("tool_call", "find", ONE), Turn("agent", "Bye"))


def test_details_change_no_key_of_a_call_and_no_place_in_a_batch():
    call = decoded(chat(completion(BYE), ANSWERED, timestamp=5))
    said = [[("user", "Hi"), ("tool_call", "find"), ("tool_call", "find")], [("agent", "Bye")]]
    assert call.keyed_events()[0][0] == digest([["c"], 5.0, said, False, False])
    batch = [row("tool_call", "find", arguments=ONE), row("tool", "yes"), row("agent", "Bye")]
    for mapping in (LogMapping(), LogMapping(tool_details=False)):
        keys = [key for key, event in decoded(batch, mapping).keyed_events() if event.turns]
        assert keys == [digest("origin#0"), digest("origin#1")]


@pytest.mark.parametrize("name", PARALLEL)
def test_an_event_s_calls_and_results_survive_storage(name):
    for event in (event for record in PARALLEL[name] for event in decoded(record).events):
        stored = json.loads(json.dumps(event.as_json()))
        assert Event.from_json(stored) == event


@given(
    st.randoms(), st.sampled_from(["unique", "reused", "none"]), st.sampled_from(["whole", "rows", "calls"])
)
def test_every_result_finds_its_call(rng, ids, shape):
    messages, log, right = [], [], []

    def reply(message):
        log.append(chat(completion(message), list(messages), timestamp=10 * len(log) + 10))
        messages.append(message)

    for exchange in range(rng.randint(1, 3)):
        messages.append({"role": "user", "content": f"Question {exchange}"})
        for _ in range(rng.randint(1, 2)):
            made, results = [], []
            for number in range(rng.randint(1, 3)):
                call_id = {"unique": f"c{len(right)}", "reused": f"c{number}", "none": None}[ids]
                name, arguments, failed = rng.choice("fg"), rng.choice([ONE, TWO]), rng.random() < 0.3
                made.append((call_id, name, arguments))
                results.append(answers(call_id, f"result {len(right)}", is_error=failed))
                right.append((name, arguments, results[-1]["content"], failed))
            reply(asks(*made))
            messages += results if ids == "none" else rng.sample(results, len(results))
        reply({"role": "assistant", "content": f"Answer {exchange}"})

    rows = [message | {"conversation_id": "c", "timestamp": n + 1} for n, message in enumerate(messages)]
    records = {"whole": [{"id": "c", "messages": messages}], "rows": rows, "calls": log}[shape]
    records += rng.choices(records, k=2)
    rng.shuffle(records)
    assert calls(records) == right
