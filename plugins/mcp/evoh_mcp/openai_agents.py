"""The hook for the OpenAI Agents SDK: `Runner.run(attach(agent, episode), task, hooks=Hooks(episode))`."""

import asyncio
from collections.abc import Mapping
from typing import Any

from evoh_mcp import transcripts
from evoh_mcp.calls import Tool
from evoh_mcp.client import OpenEpisode
from evoh_mcp.extras import require

require("agents", "openai-agents>=0.28", __name__)

from agents import Agent, FunctionTool, ModelResponse, RunContextWrapper, RunHooks  # noqa: E402

_FAILURE = "An error occurred while running the tool"
"""The SDK passes this as the result of a tool that raised, and gives a hook no other sign of it."""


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
        self._system = self._prompt = ""

    async def on_tool_end(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Any, result: object) -> None:
        if isinstance(result, Mapping) and result.get("type") == "text":
            result = result.get("text")  # The SDK wraps what an MCP tool returned.
        arguments = getattr(context, "tool_arguments", "")
        failed = isinstance(result, str) and result.startswith(_FAILURE)
        await asyncio.to_thread(self._episode.watch_tool, tool.name, arguments, result, failed=failed)

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        if self._prompts:
            self._system, self._prompt = system_prompt or "", transcripts.conversation(map(_message, input_items))

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        if self._prompts:
            reply = transcripts.joined(_message(item)[1] for item in response.to_input_items())
            await asyncio.to_thread(self._episode.record_model_call, self._prompt, reply, self._system)


def _function_tool(tool: Tool, episode: OpenEpisode) -> FunctionTool:
    async def invoke(_: object, arguments: str) -> str:
        return await asyncio.to_thread(episode.call_tool, tool.name, arguments)

    return FunctionTool(tool.name, tool.description, tool.parameters, invoke)


def _message(item: Mapping[str, Any]) -> tuple[str, str]:
    if item.get("type") == "function_call":
        return "assistant", transcripts.tool_call(item["name"], item["arguments"])
    if item.get("type") == "function_call_output":
        return "tool", _text(item["output"])
    return item.get("role", ""), _text(item["content"]) if "role" in item else ""


def _text(content: Any) -> str:
    return content if isinstance(content, str) else transcripts.joined(part.get("text") for part in content or ())
