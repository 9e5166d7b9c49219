"""The guard as middleware for `create_agent`, whose methods also wrap the calls of LangGraph's `ToolNode`."""

from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain.messages import ToolMessage

from offscript.integrations.guard import Guard


class GuardMiddleware(AgentMiddleware):
    def __init__(self, guard: Guard, *, messages_key: str = "messages") -> None:
        self._guard, self._key = guard, messages_key

    def wrap_tool_call(self, request: Any, handler: Any) -> Any:
        return self._refusal(request) or handler(request)

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        return self._refusal(request) or await handler(request)

    def _refusal(self, request: Any) -> Any:
        state, call, config = request.state, request.tool_call, request.runtime.config
        if not isinstance(state, list):
            state = state[self._key] if isinstance(state, dict) else getattr(state, self._key)
        thread = config.get("configurable", {}).get("thread_id")
        metadata = {"thread_id": thread, **config.get("metadata", {})}
        # `vars` is much quicker than dumping each message.
        reason = self._guard.refusal((m if isinstance(m, dict) else vars(m) for m in state), call, metadata)
        return reason and ToolMessage(reason, tool_call_id=call["id"], name=call["name"], status="error")
