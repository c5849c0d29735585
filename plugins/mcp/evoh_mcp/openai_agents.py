"""The hook for the OpenAI Agents SDK: `Runner.run(attach(agent, episode), task, hooks=Hooks(episode))`."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from evoh import Message, Prompt, Tool
from evoh_mcp import transcripts
from evoh_mcp.client import OpenEpisode
from evoh_mcp.extras import require

require("agents", "openai-agents>=0.28", __name__)

from agents import Agent, FunctionTool, ModelResponse, RunContextWrapper, RunHooks  # noqa: E402

_FAILURE = re.compile(r"An error occurred while running the tool|Tool '.*' timed out after ")
"""The SDK passes this as the result of a tool that raised or ran out of time, and gives a hook no other sign of it."""


def attach(agent: Agent[Any], episode: OpenEpisode) -> Agent[Any]:
    """A copy of the agent that has the memory's tools and instructions too."""
    added = episode.memory.instructions

    async def instructions(context: RunContextWrapper[Any], _: Agent[Any]) -> str:
        return transcripts.joined([await agent.get_system_prompt(context), added])

    tools = [_function_tool(tool, episode) for tool in episode.memory.tools]
    return agent.clone(instructions=instructions, tools=[*agent.tools, *tools])


class Hooks(RunHooks[Any]):
    """Shows Belief each tool's result. With `prompts=True` it also records the model's prompts and replies."""

    def __init__(self, episode: OpenEpisode, *, prompts: bool = False) -> None:
        self._episode, self._prompts = episode, prompts
        self._prompt = Prompt("")

    async def on_agent_start(self, context: RunContextWrapper[Any], agent: Agent[Any]) -> None:
        for server in agent.mcp_servers:
            if not isinstance(server.custom_data_extractor, _FlagsErrors):
                server.custom_data_extractor = _FlagsErrors(server.custom_data_extractor)

    async def on_tool_end(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Any, result: object) -> None:
        if isinstance(result, Mapping) and result.get("type") == "text":
            result = result.get("text")  # The SDK wraps what an MCP tool returned.
        arguments = getattr(context, "tool_arguments", "")
        failed = hasattr(context, "evoh_failed") or (isinstance(result, str) and bool(_FAILURE.match(result)))
        await asyncio.to_thread(self._episode.watch_tool, tool.name, arguments, result, failed=failed)

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        if self._prompts:
            functions = (each for each in await agent.get_all_tools(context) if isinstance(each, FunctionTool))
            tools = ({"parameters": each.params_json_schema, **vars(each)} for each in functions)
            system = (_text(item["content"]) for item in input_items if item.get("role") in ("system", "developer"))
            self._prompt = transcripts.prompt([system_prompt, *system], _messages(input_items), tools)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        if self._prompts:
            reply = transcripts.reply(_messages(response.to_input_items()))
            await asyncio.to_thread(self._episode.record_model_call, self._prompt, reply)


class _FlagsErrors:
    """The SDK shows an MCP result's `isError` only to its server's extractor, so this goes around the user's own."""

    def __init__(self, extractor: Any) -> None:
        self._extractor = extractor

    def __call__(self, result: Any) -> Any:
        if result.is_error:
            result.run_context.evoh_failed = True
        return self._extractor and self._extractor(result)


def _function_tool(tool: Tool, episode: OpenEpisode) -> FunctionTool:
    async def invoke(_: object, arguments: str) -> str:
        return await asyncio.to_thread(episode.call_tool, tool.name, arguments)

    return FunctionTool(tool.name, tool.description, tool.parameters, invoke)


def _messages(items: Iterable[Mapping[str, Any]]) -> Iterator[Message]:
    for item in items:
        if item.get("type") == "function_call":
            yield transcripts.call(item["name"], item["arguments"], item["call_id"])
        elif item.get("type") == "function_call_output":
            yield Message("tool", _text(item["output"]), call_id=item["call_id"])
        elif item.get("role") in ("user", "assistant"):
            yield Message(item["role"], _text(item["content"]))


def _text(content: Any) -> str:
    return content if isinstance(content, str) else transcripts.joined(part.get("text") for part in content or ())
