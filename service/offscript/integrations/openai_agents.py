"""The guard as a tool input guardrail of the OpenAI Agents SDK."""

from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from agents import AgentHooks, ToolGuardrailFunctionOutput, ToolInputGuardrail

from offscript.integrations.guard import Guard, log
from offscript_consumers.errors import OffscriptError


class GuardHooks(AgentHooks):
    """The SDK shows a guardrail nothing that a run has said or called, so these hooks follow each run."""

    def __init__(self, guard: Guard) -> None:
        self.guardrail, self._guard = ToolInputGuardrail(self._check, "offscript"), guard
        self._items, self._runs = WeakKeyDictionary[Any, list[Any]](), WeakValueDictionary[Any, Any]()

    async def on_llm_start(
        self, context: Any, agent: Any, system_prompt: Any, input_items: list[Any]
    ) -> None:
        # Where OpenAI keeps the history, a request has only the latest results.
        continues = input_items and str(input_items[0].get("type")).endswith("_output")
        self._items[context] = [*(self._items.get(context, []) if continues else []), *input_items]

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        self._items[context] += (output := [item.model_dump() for item in response.output])
        # A tool gets a copy of its run's context, with the same `usage`. A call's id alone may repeat.
        self._runs.update({(id(context.usage), item.get("call_id")): context for item in output})

    def _check(self, data: Any) -> Any:
        tool, config, reason = data.context, data.context.run_config, None
        call = {"id": tool.tool_call_id, "name": tool.tool_name, "args": tool.tool_arguments}
        if (run := self._runs.get((id(tool.usage), tool.tool_call_id))) is not None:
            metadata = {"conversation_id": config.group_id, **(config.trace_metadata or {})}
            reason = self._guard.refusal(self._items[run], call, metadata)
        elif tool.is_tool_approved(tool.tool_name, tool.tool_call_id):
            log.warning("%s was approved and not judged: a resumed run hides its history.", tool.tool_name)
        else:
            raise OffscriptError(f"Give the agent {data.agent.name} the `hooks` whose guardrail it uses.")
        if reason:
            return ToolGuardrailFunctionOutput.reject_content(reason)
        return ToolGuardrailFunctionOutput.allow()
