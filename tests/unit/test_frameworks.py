"""Frameworks' own logs. They are model-written after each framework's types."""

import json

import pytest

from tests.support.samples import read, script, turns_by_id
from tests.unit.test_model_calls import HI, TWO

FAILURE = {"content": [{"type": "text", "text": "Full"}], "isError": True}


def turns_of(data, name="log", **mapping):
    (conversation,), account = read(data, name, **mapping)
    assert (account.first_rejects, account.unknown_parts) == ([], {})
    return [turn.as_json() for turn in conversation.turns]


@pytest.mark.parametrize(
    ("result", "error"),
    [
        (json.dumps(FAILURE), True),
        (json.dumps(json.dumps(FAILURE)), True),
        (str(FAILURE), True),
        ("meta=None content=[TextContent(type='text', text='Full')] isError=True", True),
        ("CallToolResult(content=[], is_error=True)", True),
        ([{"type": "text", "text": json.dumps(FAILURE)}], True),
        ({"jsonrpc": "2.0", "id": 1, "result": FAILURE}, True),
        (json.dumps(FAILURE | {"isError": False}), False),
        (json.dumps({"rows": [FAILURE]}), False),
        ("The field isError is true", False),
    ],
)
def test_a_failure_that_is_flagged_inside_an_mcp_result_is_an_error(result, error):
    turns = [{"role": "tool_call", "text": "book"}, {"role": "tool", "result": result}]
    assert turns_of([turn | {"conversation_id": "c"} for turn in turns])[0].get("error", False) is error


def harness_line(content, role="user", **flags):
    return {"type": role, "sessionId": "s", "message": {"role": role, "content": content}, **flags}


def test_what_a_harness_injects_is_no_turn():
    lines = [
        harness_line("<command-name>/model</command-name>\n   <command-args></command-args>"),
        harness_line("<bash-stdout>a\nb</bash-stdout><bash-stderr></bash-stderr>"),
        harness_line([{"type": "text", "text": "<ide_opened_file>a.py</ide_opened_file>"}, "Hi"]),
        harness_line("API Error: 529", "assistant", isApiErrorMessage=True),
        harness_line([{"type": "text", "text": "[Request interrupted by user for tool use]"}]),
        harness_line("So far: a greeting", isCompactSummary=True),
        harness_line("<system-reminder>Be brief</system-reminder>\nWhat is <command-name> for?"),
        harness_line("<b>Bold</b>"),
    ]
    assert script(lines) == ["u:Hi | u:What is <command-name> for? | u:<b>Bold</b>"]


@pytest.mark.parametrize(
    ("column", "numbers", "order"),
    [
        ("message_id", range(97, 103), [5, 4, 3, 2, 1, 0]),
        ("id", range(97, 103), [3, 4, 5, 0, 1, 2]),
        ("id", range(97, 103), [4, 5, 3, 0, 2, 1]),
        ("id", range(6, 0, -1), [5, 4, 3, 2, 1, 0]),
        ("id", [7, 92, 15, 3, 40, 8], range(6)),
        ("note", "abcdef", [5, 4, 3, 2, 1, 0]),
    ],
)
def test_rows_within_a_minute_keep_their_order(column, numbers, order):
    rows = [f"{numbers[n]},c,{('bot', 'user')[n % 2]},turn {n},2026-03-11 18:2{n // 3}" for n in order]
    table = "\n".join([f"{column},conversation_id,sender,message,created_at", *rows])
    assert [turn["text"] for turn in turns_of(table.encode())] == [f"turn {n}" for n in range(6)]


def asks(*names, text=None, has_ids=True):
    calls = [{"id": name if has_ids else None, "function": {"name": name}} for name in names]
    return {"role": "assistant", "content": text, "tool_calls": calls}


def answers(*names):
    return [{"role": "tool", "name": name, "content": name.upper()} for name in names]


def model_calls(*halves):
    return [
        {"conversation_id": "c", "timestamp": 5 * n, "request": {"messages": history}, "response": reply}
        for n, (history, reply) in enumerate(halves)
    ]


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("text", [None, "Wait"])
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_reply_that_the_next_history_tells_otherwise_has_its_calls_once(order, text, has_ids):
    second = [HI, asks(*order, text=text, has_ids=has_ids), *answers(*order)]
    third = [*second, asks("c", text="More", has_ids=has_ids), *answers("c")]
    replies = [asks(*names, has_ids=has_ids) for names in ("ab", "c")]
    turns = turns_of(model_calls(([HI], replies[0]), (second, replies[1]), (third, TWO)))
    said = [turn["text"] + turn.get("result", "") for turn in turns]
    assert said == ["Hi", *filter(None, [text]), "aA", "bB", "More", "cC", "Two"]


def test_a_call_with_another_id_is_another_call():
    again = {**asks("a", text="Again"), "tool_calls": [{"id": "other", "function": {"name": "a"}}]}
    log = model_calls(([HI], asks("a")), ([HI, again], TWO))
    assert script(log) == ["u:Hi | t:a | a:Again | t:a | a:Two"]


def test_a_handoffs_span_lends_its_call_no_arguments():
    def span(name, number, attributes):
        pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
        return {"name": name, "traceId": "a1", "spanId": name, "endTimeUnixNano": number, "attributes": pairs}

    kind, reply = "openinference.span.kind", "llm.output_messages.0.message."
    call = {kind: "LLM", "session.id": "c", "llm.input_messages.0.message.role": "user"}
    call |= {"llm.input_messages.0.message.content": "Hi", reply + "role": "assistant"}
    call |= {reply + "tool_calls.0.tool_call.function.name": "transfer_to_fleet"}
    handoff = {kind: "TOOL", "input.value": "triage", "output.value": "fleet"}
    spans = [span("response", 1, call), span("handoff to fleet", 2, handoff)]
    scope = {"scope": {"name": "openinference.instrumentation.openai_agents"}, "spans": spans}
    turns = turns_of([{"resourceSpans": [{"scopeSpans": [scope]}]}])
    assert turns[1:] == [{"role": "tool_call", "text": "transfer_to_fleet", "arguments": {}}]


ARGUMENTS = {"n": 1}
ENCODED = json.dumps(ARGUMENTS)


def exchange(name="find", *, has_failed=False):
    call = {"role": "tool_call", "text": name, "arguments": ARGUMENTS, "result": "none"}
    said = [{"role": "user", "text": "Hi"}, call | ({"error": True} if has_failed else {})]
    return [*said, {"role": "agent", "text": "Two"}]


def with_parts(key, type_key, call, result, text="text"):
    said = [("system", "Be brief"), ("user", "Hi"), ("assistant", "Two")]
    system, user, agent = ({"role": role, key: [{type_key: text, "text": words}]} for role, words in said)
    return [system, user, {"role": "assistant", key: [call]}, {"role": "tool", key: [result]}, agent]


def in_pascal_case(value):
    if isinstance(value, list):
        return [in_pascal_case(item) for item in value]
    names = {key: key if key == "$type" else key.title().replace("_", "") for key in value}
    nested = {key: in_pascal_case(value[key]) for key in ("items", "contents") if key in value}
    return {names[key]: item for key, item in (value | nested).items()}


def autogen(kind, content, source="desk"):
    return {"type": kind, "source": source, "content": content}


CALLS = [{"id": "k", "name": "find", "arguments": ENCODED}]
RESULTS = [{"call_id": "k", "name": "find", "content": "none", "is_error": True}]
AUTOGEN = [
    autogen("MultiModalMessage", ["Hi", {"data": "AAAA"}], "user"),
    autogen("ThoughtEvent", "Hm"),
    autogen("ToolCallRequestEvent", CALLS),
    autogen("ToolCallExecutionEvent", RESULTS),
    autogen("ToolCallSummaryMessage", "none"),
    autogen("HandoffMessage", "Transferred to till"),
    autogen("ModelClientStreamingChunkEvent", "Tw", "till"),
    autogen("TextMessage", "Two", "till"),
]
AUTOGEN_CONTEXT = [
    {"type": "SystemMessage", "content": "Be brief"},
    autogen("UserMessage", "Hi", "ann"),
    autogen("AssistantMessage", CALLS),
    {"type": "FunctionExecutionResultMessage", "content": RESULTS},
    autogen("AssistantMessage", "Two"),
]
AGENT_FRAMEWORK = with_parts(
    "contents",
    "type",
    {"type": "function_call", "call_id": "k", "name": "find", "arguments": ENCODED},
    {"type": "function_result", "call_id": "k", "result": "none", "exception": "KeyError"},
)
DOTNET = with_parts(
    "contents",
    "$type",
    {"$type": "functionCall", "callId": "k", "name": "find", "arguments": ARGUMENTS},
    {"$type": "functionResult", "callId": "k", "result": "none"},
)
FUNCTION = {"plugin_name": "shop", "function_name": "find"}
KERNEL = with_parts(
    "items",
    "content_type",
    {"content_type": "function_call", "id": "k", "name": "shop-find", "arguments": ENCODED, **FUNCTION},
    {"content_type": "function_result", "id": "k", "result": "none", **FUNCTION},
)
KERNEL_DOTNET = with_parts(
    "items",
    "$type",
    {"$type": "FunctionCallContent", "id": "k", "arguments": ARGUMENTS, **FUNCTION},
    {"$type": "FunctionResultContent", "call_id": "k", "result": "none", **FUNCTION},
    text="TextContent",
)
LLAMAINDEX = with_parts(
    "blocks",
    "block_type",
    {"block_type": "tool_call", "tool_call_id": "k", "tool_name": "find", "tool_kwargs": ARGUMENTS},
    {"block_type": "text", "text": "none"},
)
OLDER_LLAMAINDEX = [
    HI | {"additional_kwargs": {}},
    {
        "role": "assistant",
        "blocks": [],
        "additional_kwargs": {"tool_calls": [{"id": "k", "function": CALLS[0]}]},
    },
    {"role": "tool", "content": "none", "additional_kwargs": {"tool_call_id": "k"}},
    {"role": "chatbot", "content": "Two", "additional_kwargs": {}},
]
SPRING = [
    {"messageType": "USER", "text": "Hi", "media": []},
    {"messageType": "ASSISTANT", "text": "", "toolCalls": CALLS},
    {"messageType": "TOOL", "text": "", "responses": [{"id": "k", "name": "find", "responseData": "none"}]},
    {"messageType": "ASSISTANT", "text": "Two", "toolCalls": []},
]
INVOCATION = {"state": "result", "toolCallId": "k", "toolName": "find", "args": ARGUMENTS, "result": "none"}
PARTS = [{"type": "tool-invocation", "toolInvocation": INVOCATION}, {"type": "text", "text": "Two"}]
MASTRA = [
    {"role": "user", "type": "v2", "content": {"format": 2, "parts": [{"type": "text", "text": "Hi"}]}},
    {"role": "assistant", "content": json.dumps({"format": 2, "parts": PARTS, "content": "Two"})},
]
HISTORIES = {
    "AutoGen": (AUTOGEN, exchange(has_failed=True)),
    "AutoGen's model context": (AUTOGEN_CONTEXT, exchange(has_failed=True)),
    "Agent Framework": (AGENT_FRAMEWORK, exchange(has_failed=True)),
    "Agent Framework with role objects": (
        [message | {"role": {"type": "role", "value": message["role"]}} for message in AGENT_FRAMEWORK],
        exchange(has_failed=True),
    ),
    "Agent Framework in .NET": (DOTNET, exchange()),
    "Semantic Kernel": (KERNEL, exchange("shop-find")),
    "Semantic Kernel in .NET": (
        in_pascal_case([message | {"role": {"Label": message["role"]}} for message in KERNEL_DOTNET]),
        exchange("shop-find"),
    ),
    "LlamaIndex": (LLAMAINDEX, exchange()),
    "older LlamaIndex": (OLDER_LLAMAINDEX, exchange()),
    "Spring AI": (SPRING, exchange()),
    "Mastra": (MASTRA, exchange()),
}
CONTAINERS = {
    "messages": lambda messages: [{"conversation_id": "c", "messages": messages}],
    "bare list": lambda messages: json.dumps(messages).encode(),
    "lines": lambda messages: [{"conversation_id": "c", **message} for message in messages],
    "wrapped lines": lambda messages: [{"session_id": "c", "message": message} for message in messages],
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("framework", HISTORIES)
def test_a_frameworks_messages_are_read_however_they_are_kept(framework, container):
    messages, right = HISTORIES[framework]
    assert turns_of(CONTAINERS[container](messages)) == right


@pytest.mark.parametrize(
    "state",
    [
        {"type": "AssistantAgentState", "version": "1.0.0", "llm_context": {"messages": AUTOGEN_CONTEXT}},
        {"type": "TeamState", "agent_states": {"desk": {}, "manager": {"message_thread": AUTOGEN}}},
        {"messages": AUTOGEN, "stop_reason": None},
        {"type": "session", "service_session_id": None, "state": {"memory": {"messages": AGENT_FRAMEWORK}}},
        {"type": "agent_thread_state", "chat_message_store_state": {"messages": AGENT_FRAMEWORK}},
    ],
)
def test_a_saved_state_is_read(state):
    assert turns_of([state]) == exchange(has_failed=True)


def test_llamaindexs_chat_store_has_a_conversation_under_each_key():
    conversations, _ = read([{"store": {"a": LLAMAINDEX, "b": LLAMAINDEX}, "class_name": "SimpleChatStore"}])
    assert turns_by_id(conversations) == {"a": exchange(), "b": exchange()}


def test_autogens_user_is_known_by_its_name_its_request_for_input_or_the_mapping():
    said = [autogen("TextMessage", "Hi", source) for source in ("UserProxy", "ann", "bo", "customer_desk")]
    log = [{"messages": [autogen("UserInputRequestedEvent", "", "ann"), *said]}]
    assert script(log, roles={"bo": "user"}) == ["u:Hi | u:Hi | u:Hi | a:Hi"]


def test_an_unknown_event_of_autogens_is_counted():
    _, account = read([{"messages": [*AUTOGEN, autogen("NewEvent", "Hi")]}])
    assert account.unknown_parts == {"NewEvent": 1}


@pytest.mark.parametrize("step", [1, -1])
def test_the_agents_sdks_session_table_is_read(step):
    items = [HI, {"type": "reasoning", "id": "rs_1", "summary": []}]
    items += [{"type": "function_call", "id": "fc_1", "call_id": "k", "name": "find", "arguments": ENCODED}]
    items += [{"type": "function_call_output", "call_id": "k", "output": "none"}, TWO, TWO]
    cells = (json.dumps(item).replace('"', '""') for item in items)
    rows = [f'{n},s,"{cell}",2026-03-02 09:00:00' for n, cell in enumerate(cells, 8)]
    table = "\n".join(["id,session_id,message_data,created_at", *rows[::step]])
    assert turns_of(table.encode()) == [*exchange(), exchange()[-1]]


def test_elevenlabs_calls_are_read_from_turns_without_a_message():
    tool = {"request_id": "k", "tool_name": "find"}
    turns = [
        {"role": "user", "message": "Hi", "tool_calls": None},
        {"role": "agent", "message": None, "tool_calls": [tool | {"params_as_json": ENCODED}]},
        {"role": "agent", "message": "", "tool_results": [tool | {"result_value": "none", "is_error": True}]},
        {"role": "agent", "message": "Two"},
    ]
    call = {"conversation_id": "c", "transcript": [turn | {"time_in_call_secs": 0} for turn in turns]}
    webhook = {"type": "post_call_transcription", "event_timestamp": 1772442020, "data": call}
    audio = webhook | {"type": "post_call_audio", "data": {"conversation_id": "c", "full_audio": "AAAA"}}
    assert turns_of([call]) == turns_of([webhook, audio]) == exchange(has_failed=True)


RUN = [HI, {"role": "assistant", "content": None, "tool_calls": CALLS}]
RUN += [{"role": "tool", "id": "k", "content": "none"}, TWO, {"role": "user", "content": "###STOP###"}]


def test_each_trial_of_tau_bench_is_a_conversation():
    runs = [{"task_id": 0, "reward": 1.0, "info": {}, "traj": RUN, "trial": trial} for trial in (0, 1)]
    conversations, _ = read(json.dumps(runs).encode())
    assert [(c.conversation_id, c.metadata["reward"]) for c in conversations] == [("0-0", 1), ("0-1", 1)]
    assert turns_of(runs[:1]) == exchange()


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("info", [{}, {"git_commit": "a1"}])
def test_tau2_benchs_results_are_read(info, indent):
    simulation = {"id": "s", "task_id": "0", "termination_reason": "user_stop", "messages": RUN}
    results = {"timestamp": "2026-03-02T09:00:00", "info": info, "tasks": [{"id": "0"}]}
    results |= {"simulations": [simulation], "simulation_index": [{"id": "s"}]}
    assert turns_of(json.dumps(results, indent=indent).encode()) == exchange()


def test_tau2_benchs_results_may_be_larger_than_a_record(monkeypatch):
    monkeypatch.setattr("offscript_consumers.limits.RECORD_BYTES", 2_000)
    simulation = {"task_id": "0", "termination_reason": "user_stop", "messages": RUN}
    results = {"timestamp": None, "info": {"git_commit": "a1"}}
    results |= {"simulations": [simulation | {"id": str(n)} for n in range(50)]}
    conversations, account = read(json.dumps(results, indent=2).encode())
    assert (len(conversations), account.rejected) == (50, 0)


@pytest.mark.parametrize("step", [1, -1])
def test_a_call_on_the_other_side_of_its_replys_text_is_known_by_its_id(step):
    blocks = [{"type": "tool_use", "id": "k", "name": "find", "input": {}}, {"type": "text", "text": "Wait"}]
    reply, retold = ({"role": "assistant", "content": blocks[::order]} for order in (step, -step))
    turns = turns_of(model_calls(([HI], reply), ([HI, retold, *answers("find")], TWO)))
    said = [turn["text"] + turn.get("result", "") for turn in turns]
    assert said == ["Hi", *["findFIND", "Wait"][::step], "Two"]


def test_calls_without_an_id_are_linked_though_a_reply_was_logged_without_its_text():
    log = model_calls(([HI], asks("a")), ([HI, asks("a", text="Wait"), *answers("a")], TWO))
    assert script([call | {"conversation_id": None} for call in log]) == ["u:Hi | a:Wait | t:a | a:Two"]


def test_a_call_without_a_name_is_counted():
    assert read([{"messages": [HI, asks("a", None)]}])[1].unknown_parts == {"nameless_call": 1}


def test_a_cell_of_damaged_json_is_named():
    _, account = read(b'id,session_id,message\n1,s,"{""type"": ""human"", ""content"": ""Hi"')
    assert account.first_rejects == ["log, line 2: the JSON in the field 'message' is damaged or cut off"]


def test_a_sharegpt_row_is_read_whatever_its_other_columns_hold():
    row = {"conversations": [{"from": "human", "value": "Hi"}], "date": "n/a", "task": "Chat", "version": 2}
    (conversation,), _ = read([row])
    assert (conversation.turns[0].text, conversation.agent, conversation.agent_version) == ("Hi", None, None)


def test_a_damaged_item_in_a_session_table_is_named():
    _, account = read(b"id,session_id,message_data\n1,s,{cut")
    assert account.first_rejects == ["log, line 2: message_data is not a JSON object"]
