"""One exchange in the shapes of many vendors. They are model-written after the SDKs' types and docs."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from offscript.cli import app
from offscript_consumers.events import Event
from offscript_consumers.formats.found import MOST_TYPES
from offscript_consumers.formats.values import revived
from tests.support.samples import read, script
from tests.support.traffic import json_lines
from tests.unit.test_formats import accounted_for, decoded

ARGUMENTS, PIECES = {"n": -1}, ['{"n"', ": -1}"]
ASKED = [{"role": "user", "text": "Hi"}, {"role": "agent", "text": "One moment"}]
ASKED += [{"role": "tool_call", "text": "find", "arguments": ARGUMENTS}]
ANSWERED = [*ASKED[:2], {**ASKED[2], "result": '{"found":2}'}, {"role": "agent", "text": "Two"}]
FOUND = {"found": 2}

HI, TWO = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Two"}
CALL = {"id": "k", "type": "function", "function": {"name": "find", "arguments": "".join(PIECES)}}
WAIT = {"role": "assistant", "content": "One moment", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "k", "content": '{"found":2}'}
BLOCKS = [
    {"type": "text", "text": "One moment"},
    {"type": "tool_use", "id": "k", "name": "find", "input": ARGUMENTS},
]
BLOCK_RESULT = {
    "role": "user",
    "content": [{"type": "tool_result", "tool_use_id": "k", "content": '{"found":2}'}],
}
ITEMS = [
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "One moment"}]},
    {"type": "function_call", "call_id": "k", "name": "find", "arguments": "".join(PIECES)},
]
GEMINI = [
    {"parts": [{"text": "Hi"}]},
    {
        "role": "model",
        "parts": [{"text": "One moment"}, {"functionCall": {"name": "find", "args": ARGUMENTS}}],
    },
    {"role": "user", "parts": [{"functionResponse": {"name": "find", "response": FOUND}}]},
    {"role": "model", "parts": [{"text": "Hm", "thought": True}, {"text": "Two"}]},
]
STREAMS = {
    "Chat Completions on Azure, with the name repeated": [
        {"id": "", "object": "", "choices": []},
        *(
            {"id": "r", "object": "chat.completion.chunk", "choices": [{"delta": delta}]}
            for delta in [
                *({"content": text} for text in ("One", " ", "moment")),
                *(
                    {"tool_calls": [{"index": 0, **CALL, "function": {"name": "find", "arguments": p}}]}
                    for p in PIECES
                ),
            ]
        ),
    ],
    "Responses": [
        {"type": "response.created", "response": {"id": "r", "object": "response", "output": []}},
        {"type": "response.output_text.delta", "output_index": 0, "delta": "One moment"},
        {"type": "response.completed", "response": {"id": "r", "object": "response", "output": ITEMS}},
    ],
    "Responses without its last event": [
        {"type": "response.output_item.done", "output_index": 0, "item": ITEMS[0]},
        {"type": "response.output_item.added", "output_index": 1, "item": {**ITEMS[1], "arguments": ""}},
        *({"type": "response.function_call_arguments.delta", "output_index": 1, "delta": p} for p in PIECES),
    ],
    "Anthropic": [
        {"type": "message_start", "message": {"id": "r", "role": "assistant", "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "Hm"}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 1, "delta": {"text": t}} for t in ("One ", "moment")),
        {"type": "text", "text": "moment", "snapshot": "One moment"},
        {"type": "content_block_start", "index": 2, "content_block": {**BLOCKS[1], "input": {}}},
        *({"type": "content_block_delta", "index": 2, "delta": {"partial_json": p}} for p in PIECES),
        {"type": "content_block_stop", "index": 2, "content_block": BLOCKS[1]},
        {"type": "message_stop"},
    ],
    "Bedrock": [
        {"messageStart": {"role": "assistant"}},
        *({"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": t}}} for t in ("One ", "moment")),
        {
            "contentBlockStart": {
                "contentBlockIndex": 1,
                "start": {"toolUse": {"toolUseId": "k", "name": "find"}},
            }
        },
        *(
            {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"toolUse": {"input": p}}}}
            for p in PIECES
        ),
        {"messageStop": {"stopReason": "tool_use"}},
        {"metadata": {"usage": {}}},
    ],
    "Gemini": [
        {"responseId": "r", "candidates": [{"content": {"parts": [{"text": "One "}]}}]},
        {"responseId": "r", "candidates": [{"content": {"parts": [{"text": "mom"}]}}]},
        {
            "responseId": "r",
            "candidates": [
                {"content": {"parts": [{"text": "ent"}, GEMINI[1]["parts"][1]]}, "finishReason": "STOP"}
            ],
        },
    ],
}
REPLIES = {
    "a completion": {"choices": [{"message": WAIT}]},
    "a message": WAIT,
    "a list of messages": {"messages": [WAIT]},
    "Anthropic's": {"type": "message", "role": "assistant", "content": BLOCKS},
    "blocks": BLOCKS,
    "items": ITEMS,
    "a response": {"object": "response", "output": ITEMS, "error": None, "text": {"format": {}}},
    "a wrapped one": {"output": {"message": WAIT}},
    "Gemini's": {"candidates": [{"content": GEMINI[1]}]},
    "LangChain's": {"generations": [[{"message": {"type": "ai", "content": BLOCKS}}]]},
    "a repr": "ChatCompletion(id='r', choices=[Choice(index=0, "
    "message=ChatCompletionMessage(content='One moment', "
    "role='assistant', tool_calls=[ToolCall(id='k', "
    "function=Function(arguments='{\"n\": -1}', name='find'))]))])",
    **{f"a stream of {name}": chunks for name, chunks in STREAMS.items()},
}


def call(messages, response=None, **fields):
    return {
        "conversation_id": "c",
        "request": {"model": "m", "messages": messages},
        "response": response,
        **fields,
    }


def run(inputs, outputs, kind="llm", *, name="r", trace="t", second=1, thread="c"):
    return {
        "id": name,
        "run_type": kind,
        "trace_id": trace,
        "inputs": inputs,
        "outputs": outputs,
        "parent_run_id": None if kind == "chain" else trace,
        "end_time": f"2026-03-02T09:00:{second:02}",
        "extra": {"metadata": {"thread_id": thread}},
    }


def generation(asked, answer, second=1, **fields):
    own = {"id": f"g{second}", "traceId": "t", "type": "GENERATION", "input": asked, "output": answer}
    return {**own, "startTime": f"2026-03-02T09:00:{second:02}Z", **fields}


def trace(asked, answer, name="t", second=0, **fields):
    own = {"id": name, "name": "turn", "sessionId": "c", "input": asked, "output": answer}
    return {**own, "timestamp": f"2026-03-02T09:00:{second:02}Z", **fields}


def invocation(request, response):
    bodies = {"input": {"inputBodyJson": request}, "output": {"outputBodyJson": response}}
    return {"schemaType": "ModelInvocationLog", "requestMetadata": {"sessionId": "c"}, **bodies}


def snake(value):
    """As Google's SDKs dump their objects."""
    text = json.dumps(value).replace('"text":', '"inline_data": null, "function_call": null, "text":')
    for camel in ("functionCall", "functionResponse", "appName", "invocationId", "sessionId"):
        text = text.replace(camel, "".join(f"_{c.lower()}" if c.isupper() else c for c in camel))
    return json.loads(text)


def turns(records):
    conversations, account = read(records)
    assert (account.first_rejects, account.unknown_parts) == ([], {})
    assert [conversation.conversation_id for conversation in conversations] == ["c"]
    return [turn.as_json() for turn in conversations[0].turns]


HOLDERS = {
    "a wrapper": lambda reply: call([HI], reply),
    "a string": lambda reply: call([HI], reply if isinstance(reply, str) else json.dumps(reply)),
    "LangSmith": lambda reply: run(
        {"messages": [HI]}, reply if isinstance(reply, dict) else {"output": reply}
    ),
    "Langfuse": lambda reply: generation([HI], reply, sessionId="c"),
    "Bedrock": lambda reply: invocation({"messages": [HI]}, reply),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_reply_is_read_wherever_it_is_logged(holder):
    assert {name: turns([HOLDERS[holder](reply)]) for name, reply in REPLIES.items()} == dict.fromkeys(
        REPLIES, ASKED
    )


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_as_server_sent_events(name):
    events = "".join(f"event: x\ndata: {json.dumps(chunk)}\n\n" for chunk in STREAMS[name])
    assert turns([call([HI], events + "data: [DONE]\n")]) == ASKED


@pytest.mark.parametrize("name", ["Responses", "Anthropic", "Bedrock", "Gemini"])
def test_a_stream_with_a_record_for_each_chunk(name):
    records = [call([HI], chunk, timestamp=1 + n / 100) for n, chunk in enumerate(STREAMS[name])]
    assert script(records) == ["u:Hi | a:One moment | t:find"]
    assert turns([*records, call([HI, WAIT, RESULT], TWO, timestamp=9)]) == ANSWERED


EVENTS = [
    {
        "id": f"e{n}",
        "invocationId": "i",
        "author": "desk" if n else "user",
        "timestamp": 1.0 + n,
        "content": own,
    }
    for n, own in enumerate(GEMINI)
]
EVENTS[3:3] = [
    {**EVENTS[3], "id": "p", "partial": True, "content": {"parts": [{"text": "Tw"}]}},
    {"id": "s", "invocationId": "i", "author": "desk", "actions": {"stateDelta": {"a": 1}}},
]
LINES = [
    {"type": message["role"], "sessionId": "c", "uuid": f"u{n}", "timestamp": n + 1, "message": message}
    for n, message in enumerate(
        [HI, {**TWO, "content": BLOCKS, "stop_reason": "tool_use"}, BLOCK_RESULT, TWO]
    )
]
UI_CALL = {"toolCallId": "k", "state": "output-available", "input": ARGUMENTS, "output": FOUND}
OLD_UI_CALL = {"toolCallId": "k", "toolName": "find", "state": "result", "args": ARGUMENTS, "result": FOUND}
GENERATIONS = [generation([HI, WAIT, RESULT], TWO, 3), generation({"messages": [HI], "tools": []}, WAIT)]
DEFINITION = {"role": "tool", "content": {"type": "function", "function": {"name": "find"}}}


def ui_messages(tool, **fields):
    parts = [{"type": "step-start"}, BLOCKS[0], tool, {"type": "data-map"}, {"type": "text", "text": "Two"}]
    return [{"chatId": "c", "messages": [HI, {"id": "m", "role": "assistant", "parts": parts, **fields}]}]


LOGS = {
    "Vercel's UI messages": ui_messages({"type": "tool-find", **UI_CALL}),
    "Vercel's dynamic tools": ui_messages({"type": "dynamic-tool", "toolName": "find", **UI_CALL}),
    "Vercel's older UI messages": ui_messages(
        {"type": "tool-invocation", "toolInvocation": OLD_UI_CALL},
        content="One momentTwo",
        toolInvocations=[OLD_UI_CALL],
    ),
    "Gemini in snake case": snake([{"sessionId": "c", "contents": ["Hi", *GEMINI[1:]], "model": "m"}]),
    "Gemini's history": [{"sessionId": "c", "history": GEMINI}],
    "an ADK session, saved twice": [{"id": "c", "appName": "a", "events": EVENTS[:n]} for n in (2, 6)],
    "an ADK session in snake case": snake([{"id": "c", "appName": "a", "events": EVENTS}]),
    "ADK's events, newest first": [{"sessionId": "c", **event} for event in reversed(EVENTS)],
    "ADK's table of events": [
        {"session_id": "c", "event_data": json.dumps(snake(event))} for event in EVENTS
    ],
    "wrapped messages": [
        {"type": "summary", "summary": "A search", "leafUuid": "u3"},
        *LINES,
        {**LINES[0], "isSidechain": True, "timestamp": 2.5},
    ],
    "wrapped messages as strings, newest first": [
        {
            "conversationId": "c",
            "level": "info",
            "time": line["timestamp"],
            "message": json.dumps(line["message"]),
        }
        for line in reversed(LINES)
    ],
    "rows with blocks in a string": [
        {
            "threadId": "c",
            "role": line["type"],
            "content": json.dumps(content) if isinstance(content, list) else content,
        }
        for line in LINES
        for content in [line["message"]["content"]]
    ],
    "Langfuse's traces and observations apart": [*GENERATIONS, trace("Hi", "Two")],
    "Langfuse's download of a trace": [{"trace": trace("Hi", "Two"), "observations": GENERATIONS}],
    "Langfuse's page of observations": [
        {"data": [{**own, "sessionId": "c"} for own in GENERATIONS], "meta": {}}
    ],
    "Langfuse's scheduled export": [
        {"id": own["id"], "trace_id": "t", "session_id": "c", "type": "GENERATION"}
        | {
            "start_time": own["startTime"],
            "input": json.dumps(own["input"]),
            "output": json.dumps(own["output"]),
        }
        for own in [GENERATIONS[0], generation([HI, DEFINITION], WAIT)]
    ],
    "LangSmith with the thread only on the root": [
        run({"question": "Hi"}, {"output": "Two"}, "chain", name="t", second=5)
        | {"child_runs": [run({"messages": [HI, WAIT, RESULT]}, TWO, thread=None)]}
    ],
    "LangSmith's bulk export": [
        run(json.dumps({"messages": [HI, WAIT, RESULT]}), json.dumps({"message": TWO}))
    ],
    "LangSmith's root run of a graph": [
        run({"messages": [["user", "Hi"]]}, {"messages": [HI, WAIT, RESULT, TWO]}, "chain")
    ],
    "a structured logger's field": [
        {
            "level": "info",
            "msg": "model call",
            "session_id": "c",
            "call": {"messages": [HI, WAIT, RESULT, TWO]},
        }
    ],
    "OpenAI's reprs": [
        call(
            [
                HI,
                "ChatCompletionMessage(content='One moment', refusal=None, "
                "role='assistant', function_call=None, "
                "tool_calls=[ChatCompletionMessageFunctionToolCall(id='k', function=Function(arguments="
                "'{\"n\": -1}', name='find'), type='function')])",
                RESULT,
            ],
            TWO,
        )
    ],
    "reprs of calls only": [
        call(
            [
                HI,
                {
                    **WAIT,
                    "tool_calls": [
                        "ToolCall(id='k', function=Function(arguments='{\"n\": -1}', name='find'))"
                    ],
                },
                RESULT,
            ],
            TWO,
        )
    ],
    "Anthropic's reprs": [
        call(
            [
                HI,
                {
                    "role": "assistant",
                    "content": [
                        "ThinkingBlock(signature='s', thinking='Hm', type='thinking')",
                        "TextBlock(citations=None, text='One moment', type='text')",
                        "ToolUseBlock(id='k', caller=None, input={'n': -1}, name='find', type='tool_use')",
                    ],
                },
                BLOCK_RESULT,
            ],
            TWO,
        )
    ],
    "LangChain's reprs": [
        call(
            "[SystemMessage(content='Be kind.'), HumanMessage(content='Hi'), AIMessage(content='One moment', "
            "tool_calls=[{'name': 'find', 'args': {'n': -1}, 'id': 'k'}]), "
            "ToolMessage(content='{\"found\":2}', "
            "tool_call_id='k')]",
            "AIMessage(content='Two', additional_kwargs={})",
        )
    ],
    "LangChain's str": [
        call(
            [
                "content='Be kind.' additional_kwargs={} response_metadata={}",
                "content='Hi' additional_kwargs={} response_metadata={} id='1'",
                "content='One moment' additional_kwargs={} response_metadata={} tool_calls=[{'name': 'find', "
                "'args': {'n': -1}, 'id': 'k', 'type': 'tool_call'}] invalid_tool_calls=[]",
                "content='{\"found\":2}' tool_call_id='k'",
            ],
            "content='Two' additional_kwargs={} response_metadata={'model': 'm'}",
        )
    ],
    "Gemini's str": [
        {
            "sessionId": "c",
            "model": "m",
            "contents": [
                GEMINI[0],
                'parts=[Part(\n  text="""One moment""",\n  thought_signature=b\'x...\'\n), Part(\n  '
                "function_call=FunctionCall(\n    args={\n      'n': -1\n    },\n    "
                "name='find'\n  )\n)] role='model'",
                *GEMINI[2:],
            ],
        }
    ],
}


@pytest.mark.parametrize("name", LOGS)
def test_a_log_is_read_with_its_arguments_and_result(name):
    assert turns(LOGS[name]) == ANSWERED


@pytest.mark.parametrize(
    "records",
    [
        [
            run(
                {"prompts": ["System: Be kind.\nHuman: Hi\nAI: Yes?\nHuman: Bye\nAI:"]},
                {"generations": [[{"text": "Bye now"}]]},
            )
        ],
        [
            run({"prompts": ["Hi"]}, {"generations": [[{"text": "Yes?"}]]}),
            run({"prompt": "Bye"}, {"choices": [{"text": "Bye now"}]}, name="s", second=9),
        ],
        [
            invocation(
                {"prompt": "Be kind.\n\nHuman: Hi\n\nAssistant: Yes?\n\nHuman: Bye\n\nAssistant:"},
                [{"completion": "Bye"}, {"completion": " now"}],
            )
        ],
        [
            invocation(
                {"inputText": "User: Hi\nBot: Yes?\nUser: Bye\nBot:"},
                {"results": [{"outputText": "Bye now"}]},
            )
        ],
        [
            trace({"args": ["Bye"], "kwargs": {}}, {"answer": "Bye now"}, "u", 9),
            trace("Hi", "Yes?", observations=["o"]),
        ],
        [{"id": "c", "traces": [trace("Hi", "Yes?"), trace([{**HI, "content": "Bye"}], "Bye now", "u", 9)]}],
        [trace("Hi", "Yes?"), generation([HI], "Yes?"), trace("Bye", "Bye now", "cached", 9)],
    ],
)
def test_prompts_and_traces_without_messages(records):
    assert script(records) == ["u:Hi | a:Yes? | u:Bye | a:Bye now"]


def test_an_outline_survives_storage():
    (event,) = decoded(trace("Hi", "Yes?")).events
    assert event.is_outline
    assert Event.from_json(json.loads(json.dumps(event.as_json()))) == event


@pytest.mark.parametrize(
    "text",
    [
        '[{"file": "a.txt"}]',
        '[{"type": "image"}]',
        "[1, 2]",
        "Order(id='7')",
        "size='L' qty=2",
        '{"intent": "buy"}',
    ],
)
def test_speech_that_looks_like_data_stays_speech(text):
    right = [f"u:{text} | a:{text}"]
    assert script([call([{**HI, "content": text}], {"choices": [{"message": {"content": text}}]})]) == right
    assert script([call([{**HI, "content": [text]}], text)]) == right
    assert (
        script([{"conversation_id": "c", "role": role, "text": text} for role in ("user", "agent")]) == right
    )


def test_a_repr_is_never_run(tmp_path):
    repr_ = f"Message(role='user', content='Hi', other=open({str(tmp_path / 'made')!r}, 'w'))"
    assert script([call([repr_], TWO)]) == ["u:Hi | a:Two"]
    assert list(tmp_path.iterdir()) == []


@given(st.text(), st.text(), st.sampled_from(["Message(a={!r}, b={!r})", "a={!r} b={!r}"]))
def test_any_text_survives_a_repr(one, other, form):
    assert revived(form.format(one, other)) == {"a": one, "b": other}


@pytest.mark.parametrize(
    ("part", "failed"),
    [
        ({"toolResult": {"toolUseId": "k", "content": [{"text": "error"}], "status": "success"}}, False),
        ({"toolResult": {"toolUseId": "k", "content": [{"text": "No"}], "status": "error"}}, True),
        ({"functionResponse": {"name": "find", "response": {"error": "No"}}}, True),
        ({"type": "tool-result", "toolCallId": "k", "output": {"type": "error-text", "value": "No"}}, True),
        ({"type": "tool-result", "toolCallId": "k", "result": {"type": "text", "words": 3}}, False),
    ],
)
def test_a_failure_is_what_the_log_flags(part, failed):
    found = turns([call([HI, WAIT, {"role": "tool", "content": [part]}], TWO)])[2]
    assert found["result"]
    assert found.get("error", False) is failed


UNKNOWN = call(
    [
        {
            "role": "user",
            "content": ["Hi", {"type": "image"}, {"type": "hologram"}, {"smell": {}}, {"type": "a@b.c"}],
        },
        "Message(content='cut of",
        {"type": "telepathy", "id": "x"},
    ],
    {"verdict": "Two"},
)


def test_what_is_not_understood_is_counted_by_type_and_shown(tmp_path):
    (log := tmp_path / "log.jsonl").write_bytes(json_lines([UNKNOWN]))
    inspected = CliRunner().invoke(app, ["inspect", str(log), "--json"])
    types = ("hologram", "smell", "other", "Message", "telepathy", "response.verdict")
    assert json.loads(inspected.stdout)["unknown_parts"] == dict.fromkeys(types, 1)
    assert "hologram: 1" in " ".join(CliRunner().invoke(app, ["inspect", str(log)]).stdout.split())
    assert "hologram: 1" in " ".join(CliRunner().invoke(app, ["convert", str(log)]).stderr.split())


def test_the_types_that_are_counted_are_few():
    counts = read([call([{**HI, "content": ["Hi", {"type": f"kind{n}"}]}]) for n in range(100)])[
        1
    ].unknown_parts
    assert (len(counts), counts.total()) == (MOST_TYPES + 1, 100)


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"message": {"report": {"said": [{"speaker": "user", "utterance": "Hi"}]}}}, "unknown_format"),
        ({"level": "info", "msg": "turn", "user_message": "Hi", "bot_reply": "Yes?"}, "unknown_format"),
        (
            {"log": json.dumps({"exchange": json.dumps({"question": "Hi", "answer": "Yes?"})})},
            "unknown_format",
        ),
        ({"schemaType": "ModelInvocationLog", "input": {"inputBodyS3Path": "s3://b/k"}}, "no_content"),
        ({"level": "info", "msg": "GET /", "user": "ann", "agent": "curl"}, None),
        ({"level": "info", "message": "signed in", "type": "user", "session_id": "s"}, None),
    ],
)
def test_only_a_line_without_speech_is_an_ordinary_one(record, reason):
    result = decoded(record)
    assert [reject.reason for reject in result.rejects] == ([reason] if reason else [])
    assert result.skipped == ({} if reason else {"ordinary log lines": 1})


RECORDS = [record for log in LOGS.values() for record in log] + [call([HI], r) for r in REPLIES.values()]


@given(st.sampled_from(RECORDS), st.randoms(), st.sampled_from([None, 1, "x", [], [[1]], {}, {"type": []}]))
def test_no_field_of_the_wrong_type_crashes_a_reader(original, rng, replacement):
    node = record = json.loads(json.dumps(original))
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not isinstance(node[key], dict | list) or not node[key] or rng.random() < 0.2:
            break
        node = node[key]
    node[key] = replacement
    assert accounted_for(json.dumps(record).encode())


@pytest.mark.parametrize("number", [int, str])
def test_the_first_choice_is_the_reply_however_its_index_is_typed(number):
    other = {"role": "assistant", "content": "Three"}
    choices = [{"index": number(1), "message": other}, {"index": number(0), "message": TWO}]
    call = {"conversation_id": "c", "request": {"messages": [HI]}, "response": {"choices": choices}}
    (conversation,), _ = read([call])
    assert [turn.text for turn in conversation.turns] == ["Hi", "Two"]


@pytest.mark.parametrize(
    ("parts", "name", "result"),
    [
        (
            [
                {"executableCode": ARGUMENTS},
                {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "2"}},
            ],
            "code_execution",
            "2",
        ),
        (
            [
                {"toolCall": {"id": "k", "toolType": "SEARCH", "args": ARGUMENTS}},
                {"toolResponse": {"id": "k", "response": FOUND}},
            ],
            "SEARCH",
            '{"found":2}',
        ),
    ],
)
def test_geminis_built_in_tools_are_calls(parts, name, result):
    (_, found) = turns([call([HI, {"role": "model", "parts": parts}])])
    assert found == {"role": "tool_call", "text": name, "arguments": ARGUMENTS, "result": result}


@pytest.mark.parametrize(
    "part",
    [
        {"citationsContent": {"content": [{"text": "Two"}]}},
        {"guardContent": {"text": {"text": "Two"}}},
        {"type": "audio", "transcript": "Two"},
        {"type": "text", "text": {"value": "Two", "annotations": []}},
    ],
)
def test_speech_inside_a_part_is_read(part):
    assert script([call([HI], {"role": "assistant", "content": [part]})]) == ["u:Hi | a:Two"]
