"""Frameworks' own logs. They are model-written after each framework's types."""

import json

import pytest

from tests.support.samples import read, script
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
