"""Guarded agents in the SDKs' environment. Standard input is JSON, and so is what they did.

Each application returns a function that takes a conversation's id and a question, and gives the results that
the model has been shown so far.
"""

import asyncio
import json
import sys
from collections import defaultdict

from offscript.integrations import Guard

MODEL, METADATA = "gpt-4o-mini", {"channel": "web"}
job, ran, reported = json.load(sys.stdin), [], []
guard = Guard(job["rules"], report_only=job["report_only"], on_violation=reported.append)
mode = job["mode"]


def get_order(order: str) -> str:
    """Look up an order."""
    ran.append(["get_order", order])
    if order == "500":
        raise ValueError("boom")
    return '{"status": "delivered"}'


def refund(order: str) -> str:
    """Refund an order."""
    ran.append(["refund", order])
    return ""


def openai_agents():
    import agents

    from offscript.integrations.openai_agents import GuardHooks

    agents.set_tracing_disabled(True)
    hooks, histories = GuardHooks(guard), defaultdict(list)
    options = {"tool_input_guardrails": [hooks.guardrail]}
    tools = [
        agents.function_tool(get_order, **options),
        agents.function_tool(refund, needs_approval=mode == "approval", **options),
    ]
    agent = agents.Agent("shop", model=MODEL, tools=tools, hooks=None if mode == "no hooks" else hooks)
    if mode == "chat":
        agents.set_default_openai_api("chat_completions")

    async def ask(name, question):
        config = agents.RunConfig(group_id=name, trace_metadata=METADATA)
        if mode == "approval":
            config.tool_execution = agents.ToolExecutionConfig(pre_approval_tool_input_guardrails=True)
        given = [*histories[name], {"role": "user", "content": question}]
        if mode == "stream":
            result = agents.Runner.run_streamed(agent, given, run_config=config)
            async for _ in result.stream_events():
                pass
        else:
            kept = mode == "kept by OpenAI"
            result = await agents.Runner.run(agent, given, run_config=config, auto_previous_response_id=kept)
        while result.interruptions:
            state = await agents.RunState.from_json(agent, result.to_state().to_json())
            for item in state.get_interruptions():
                state.approve(item)
            result = await agents.Runner.run(agent, state, run_config=config)
        items = histories[name] = result.to_input_list()
        assert guard.rules.guard(items).turns == sum(i.get("type") != "function_call_output" for i in items)
        return {item["call_id"]: item["output"] for item in items if "output" in item}

    return ask


def langchain():
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware
    from langgraph.checkpoint.memory import InMemorySaver

    middleware = [_middleware(), ToolRetryMiddleware(max_retries=0)]
    return _asking(
        create_agent(_model(), [get_order, refund], middleware=middleware, checkpointer=InMemorySaver())
    )


def langgraph():
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    own, tools = _middleware(), [get_order, refund]
    model, graph = _model().bind_tools(tools), StateGraph(MessagesState)
    wrappers = {"wrap_tool_call": own.wrap_tool_call, "awrap_tool_call": own.awrap_tool_call}
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools, handle_tool_errors=True, **wrappers))
    graph.set_entry_point("model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return _asking(graph.compile(InMemorySaver()))


def _middleware():
    from offscript.integrations.langchain import GuardMiddleware

    return GuardMiddleware(guard)


def _model():
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=MODEL, use_responses_api=mode == "responses")


def _asking(graph):
    async def ask(name, question):
        given = (
            {"messages": [("user", question)]},
            {"configurable": {"thread_id": name}, "metadata": METADATA},
        )
        state = await graph.ainvoke(*given) if mode == "async" else graph.invoke(*given)
        return {m.tool_call_id: m.text for m in state["messages"] if m.type == "tool"}

    return ask


async def converse():
    ask = globals()[job["application"]]()
    return [await ask(name, question) for name, question in job["questions"]]


shown = asyncio.run(converse())
assert not {"scipy", "onnxruntime"} & sys.modules.keys()
json.dump(
    {"shown": shown, "ran": ran, "reported": [[v.conversation_id, v.rule] for v in reported]}, sys.stdout
)
