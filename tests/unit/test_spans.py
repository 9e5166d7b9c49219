"""OpenTelemetry's conventions beyond the samples. The spans are model-written after each instrumentation."""

import json

import pytest

from tests.support.samples import read, script
from tests.unit.test_formats import decoded, genai, span
from tests.unit.test_model_calls import ANSWERED, ARGUMENTS, CALL, GEMINI, HI, RESULT, TWO, WAIT, turns

SESSION = {"session.id": "c"}


def nanoseconds(second):
    return str(1_770_000_000 + second) + "0" * 9


def pairs(attributes):
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


def during(attributes, start, end, **fields):
    times = {"startTimeUnixNano": nanoseconds(start), "spanId": f"{start}-{end}"}
    return span(attributes | SESSION, time=end, **times | fields)


def log_events(call, *messages, names=SESSION):
    """One record for each message of a call."""
    records = [
        {"traceId": "aa", "spanId": str(call), "eventName": f"gen_ai.{name}", "attributes": pairs(names)}
        | {"timeUnixNano": nanoseconds(10 * call + number), "body": {"stringValue": json.dumps(body)}}
        for number, (name, body) in enumerate(messages)
    ]
    return [{"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]} for record in records]


def numbered(prefix, *messages):
    return {f"{prefix}.{n}.{key}": value for n, own in enumerate(messages) for key, value in own.items()}


ASKS = ("user.message", {"content": "Hi"})
# The history lacks the text that came with the call.
RETOLD = [("assistant.message", {"tool_calls": [CALL]}), ("tool.message", {"id": "k", **RESULT})]
REQUEST, RESPONSE = json.dumps({"messages": [HI, WAIT, RESULT]}), json.dumps({"choices": [{"message": TWO}]})
ASKING = during(genai(json.dumps([HI]), json.dumps([WAIT])), 1, 2)
ANSWERING = during(genai(json.dumps([HI, {**WAIT, "content": None}]), json.dumps([TWO])), 6, 7)
FOUND, GIVEN = RESULT["content"], json.dumps(ARGUMENTS)
LOGS = {
    "a log event for each message": [
        *log_events(1, ASKS, ("choice", {"index": 0, "message": WAIT})),
        *log_events(2, ASKS, *RETOLD, ("choice", {"message": TWO}), ("choice", {"index": 1, "message": HI})),
    ],
    "Langfuse's attributes": [
        during(
            {"langfuse.observation.type": "generation"}
            | {"langfuse.observation.input": REQUEST, "langfuse.observation.output": RESPONSE},
            *(1, 2),
        )
    ],
    "LangSmith's attributes": [
        during({"langsmith.span.kind": "llm", "gen_ai.prompt": REQUEST, "gen_ai.completion": RESPONSE}, 1, 2)
    ],
    "Logfire's bodies": [
        during({"logfire.msg": "chat", "request_data": REQUEST, "response_data": RESPONSE}, 1, 2)
    ],
    "ADK's bodies": [
        during(
            {"gcp.vertex.agent.llm_request": json.dumps({"contents": GEMINI[:3]})}
            | {"gcp.vertex.agent.llm_response": json.dumps({"content": GEMINI[3]})},
            *(1, 2),
        )
    ],
    "two instrumentations that each leave something out": [
        during(genai(json.dumps([HI, WAIT, RESULT]), "[]"), 2, 3),
        during(genai(json.dumps([HI, {**WAIT, "content": None}]), json.dumps([TWO])), 1, 4),
    ],
    "attributes past the SDK's limit, with the bodies": [
        during(
            {"openinference.span.kind": "LLM", "input.value": REQUEST, "output.value": RESPONSE}
            | numbered("llm.input_messages", {"message.role": "user", "message.content": "Hi"}),
            *(1, 2),
            droppedAttributesCount=9,
        )
    ],
}
TOOL_SPANS = {
    "OpenLLMetry": {"traceloop.span.kind": "tool", "traceloop.entity.name": "find"}
    | {"traceloop.entity.output": json.dumps(FOUND)},
    "LiveKit": {"lk.function_tool.name": "find", "lk.function_tool.output": FOUND},
    "ADK": {"gen_ai.tool.name": "find", "gcp.vertex.agent.tool_response": FOUND},
    "LangSmith": {"langsmith.span.kind": "tool", "gen_ai.completion": json.dumps({"output": FOUND})},
}
LOGS |= {
    f"a tool's span of {name}": [ASKING, during(attributes, 3, 4, name="find"), ANSWERING]
    for name, attributes in TOOL_SPANS.items()
}


@pytest.mark.parametrize("name", LOGS)
def test_a_convention_is_read_with_its_arguments_and_result(name):
    assert turns(LOGS[name]) == ANSWERED


def test_log_events_without_an_id_are_refused_if_a_call_is_split_between_records():
    _, account = read(log_events(1, ASKS, *RETOLD, ("choice", {"message": TWO}), names={}))
    assert "set session.id on a span" in account.first_rejects[0]


def test_an_agents_span_counts_only_without_its_model_calls():
    agent = during({"gen_ai.operation.name": "invoke_agent", **genai("Hi", "Two")}, 0, 9)
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find"}
    tool = during(tool | {"gen_ai.tool.call.arguments": GIVEN, "gen_ai.tool.call.result": FOUND}, 3, 4)
    assert turns([tool, agent]) == [ANSWERED[0], *ANSWERED[2:]]
    assert turns([ASKING, tool, ANSWERING, agent]) == ANSWERED


@pytest.mark.parametrize(("version", "is_read"), [("1.45.0", True), ("1.46.1", False)])
def test_dropped_attributes_cost_a_call_only_where_the_sdk_stopped_among_its_messages(version, is_read):
    attributes = {"llm.tools.0": "find"} | numbered("gen_ai.prompt", HI) | numbered("gen_ai.completion", TWO)
    record = during(attributes, 1, 2, droppedAttributesCount=3)
    sdk = {"telemetry.sdk.language": "python", "telemetry.sdk.version": version}
    record["resourceSpans"][0]["resource"] = {"attributes": pairs(sdk)}
    found = decoded(record)
    assert (len(found.events), len(found.rejects)) == (is_read, not is_read)


@pytest.mark.parametrize(("count", "said"), [("2", "a:Two"), ("1", "a:Two | a:Three")])
def test_several_outputs_are_alternatives_only_if_several_were_asked_for(count, said):
    outputs = json.dumps([TWO, {**TWO, "content": "Three"}])
    assert script([span(genai("Hi", outputs) | {"gen_ai.request.choice.count": count})]) == [f"u:Hi | {said}"]


def test_messages_that_an_sdk_cut_off_are_rejected():
    (reject,) = decoded(span(genai(json.dumps([HI])[:-5], "Two"))).rejects
    assert "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT" in reject.detail
