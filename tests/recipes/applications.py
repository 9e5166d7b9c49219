"""The same agent, written with each SDK as its own guide would. This runs in the SDKs' environment.

Each application returns a function that takes one question. `mode` is "sync", "async" or "stream", and
`log` runs the recipe with the names that it expects.
"""

import asyncio
import inspect
import json

from script import PROMPT, SESSION, TOOLS

MODEL = "gpt-4o-mini"
SCHEMAS = {
    name: {
        "type": "object",
        "properties": {p: {"type": "string"} for p in inspect.signature(tool).parameters},
    }
    for name, tool in TOOLS.items()
}
FUNCTIONS = [{"name": name, "parameters": schema} for name, schema in SCHEMAS.items()]


async def done(value):
    return await value if inspect.isawaitable(value) else value


def chat_loop(complete):
    messages = [{"role": "system", "content": PROMPT}]
    tools = [{"type": "function", "function": function} for function in FUNCTIONS]

    async def ask(question):
        messages.append({"role": "user", "content": question})
        while True:
            message = await complete({"model": MODEL, "messages": list(messages), "tools": tools})
            messages.append(message)
            for call in message.tool_calls or ():
                result = TOOLS[call.function.name](**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            if not message.tool_calls:
                return

    return ask


def openai_chat(mode, log):
    import openai
    from openai.lib.streaming.chat import ChatCompletionStreamState

    client = openai.AsyncOpenAI() if mode == "async" else openai.OpenAI()

    async def complete(request):
        if mode == "stream":
            state, reply = (
                ChatCompletionStreamState(),
                list(client.chat.completions.create(**request, stream=True)),
            )
            for chunk in reply:
                state.handle_chunk(chunk)
            whole = state.get_final_completion()
        else:
            whole = reply = await done(client.chat.completions.create(**request))
        log(request=request, reply=reply)
        return whole.choices[0].message

    return chat_loop(complete)


def openai_responses(mode, log):
    import openai

    client, items = openai.AsyncOpenAI() if mode == "async" else openai.OpenAI(), []
    tools = [{"type": "function", **function} for function in FUNCTIONS]

    async def ask(question):
        items.append({"role": "user", "content": question})
        while True:
            request = {"model": MODEL, "instructions": PROMPT, "input": list(items), "tools": tools}
            if mode == "stream":
                reply = list(client.responses.create(**request, stream=True))
                output = reply[-1].response.output
            else:
                output = (reply := await done(client.responses.create(**request))).output
            log(request=request, reply=reply)
            items.extend(output)
            if not (calls := [item for item in output if item.type == "function_call"]):
                return
            for call in calls:
                result = TOOLS[call.name](**json.loads(call.arguments))
                items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})

    return ask


def anthropic_messages(mode, log):
    import anthropic

    client, messages = anthropic.AsyncAnthropic() if mode == "async" else anthropic.Anthropic(), []
    tools = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]

    async def ask(question):
        content = question
        while content:
            messages.append({"role": "user", "content": content})
            request = {"model": "claude", "max_tokens": 99, "system": PROMPT, "tools": tools}
            request["messages"] = list(messages)
            if mode == "stream":
                with client.messages.stream(**request) as stream:
                    reply = stream.get_final_message()
            else:
                reply = await done(client.messages.create(**request))
            log(request=request, reply=reply)
            messages.append({"role": "assistant", "content": reply.content})
            content = [
                {"type": "tool_result", "tool_use_id": block.id, "content": TOOLS[block.name](**block.input)}
                for block in reply.content
                if block.type == "tool_use"
            ]

    return ask


def openai_agents(mode, log):
    import agents

    agent = agents.Agent("Shop", instructions=PROMPT, model=MODEL)
    agent.tools = [agents.function_tool(tool) for tool in TOOLS.values()]
    session = agents.SQLiteSession(SESSION)

    async def ask(question):
        if mode == "stream":
            async for _ in agents.Runner.run_streamed(agent, question, session=session).stream_events():
                pass
        else:
            await agents.Runner.run(agent, question, session=session)

    return ask


def langchain(mode, log):
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver

    graph = create_agent(
        f"openai:{MODEL}", list(TOOLS.values()), system_prompt=PROMPT, checkpointer=InMemorySaver()
    )
    config = {"configurable": {"thread_id": SESSION}}

    async def ask(question):
        given = {"messages": [{"role": "user", "content": question}]}
        if mode == "stream":
            list(graph.stream(given, config, stream_mode="messages"))
        else:
            await done((graph.ainvoke if mode == "async" else graph.invoke)(given, config))
        log(graph=graph, config=config)

    return ask


def litellm(mode, log):
    import litellm

    async def complete(request):
        request |= {"litellm_session_id": SESSION}
        if mode == "stream":
            reply = litellm.stream_chunk_builder(list(litellm.completion(**request, stream=True)))
        elif mode == "async":
            reply = await litellm.acompletion(**request)
        else:
            reply = await asyncio.to_thread(litellm.completion, **request)
        # Its callbacks run in the background.
        await asyncio.sleep(0.5)
        return reply.choices[0].message

    return chat_loop(complete)
