"""The hook for pydantic-ai: `agent.run(task, capabilities=[MemoryCapability(episode)])`."""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from evoh import Message, Tool
from evoh_mcp import transcripts
from evoh_mcp.client import OpenEpisode, as_text
from evoh_mcp.extras import require

require("pydantic_ai", "pydantic-ai-slim>=2.82", __name__)

import pydantic_ai  # noqa: E402
from pydantic_ai import FunctionToolset, ModelResponse, ModelRetry, RunContext, exceptions, messages  # noqa: E402
from pydantic_ai.capabilities import AbstractCapability  # noqa: E402
from pydantic_ai.models import ModelRequestContext  # noqa: E402


@dataclass
class MemoryCapability(AbstractCapability[Any]):
    """Adds the memory's tools and instructions, and shows Belief each tool's result.

    With `prompts=True` it also records the model's prompts and replies.
    """

    episode: OpenEpisode
    prompts: bool = False

    def get_instructions(self) -> str:
        return self.episode.memory.instructions

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([_tool(tool, self.episode) for tool in self.episode.memory.tools])

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: messages.ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        try:
            result = await handler(args)
        except (ModelRetry, exceptions.ToolRetryError, exceptions.ToolFailed, exceptions.ToolFailedError) as error:
            await asyncio.to_thread(self.episode.watch_tool, call.tool_name, call.args or "", str(error), failed=True)
            raise
        shown = result.return_value if isinstance(result, messages.ToolReturn) else result
        await asyncio.to_thread(self.episode.watch_tool, call.tool_name, call.args or "", shown)
        return result

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if self.prompts:
            history = request_context.messages
            parts = [part for message in history for part in message.parts]
            system = [part.content for part in parts if isinstance(part, messages.SystemPromptPart)]
            system.append(getattr(history[-1], "instructions", None) or "")
            offered = request_context.model_request_parameters
            tools = (
                {"name": each.name, "description": each.description, "parameters": each.parameters_json_schema}
                for each in (*offered.function_tools, *offered.output_tools)
            )
            prompt = transcripts.prompt(system, _messages(parts), tools)
            reply = transcripts.reply(_messages(response.parts))
            await asyncio.to_thread(self.episode.record_model_call, prompt, reply)
        return response


def _tool(tool: Tool, episode: OpenEpisode) -> pydantic_ai.Tool[Any]:
    def invoke(**arguments: Any) -> str:
        return episode.call_tool(tool.name, arguments)

    return pydantic_ai.Tool.from_schema(invoke, tool.name, tool.description, tool.parameters)


def _messages(parts: Iterable[object]) -> Iterator[Message]:
    for part in parts:
        match part:
            case messages.UserPromptPart():
                yield Message("user", as_text(part.content))
            case messages.TextPart():
                yield Message("assistant", part.content)
            case messages.ThinkingPart():
                yield Message("assistant", "", part.content)
            case messages.ToolCallPart():
                yield transcripts.call(part.tool_name, part.args, part.tool_call_id)
            case messages.ToolReturnPart():
                failed = part.outcome != "success"
                yield Message("tool", part.model_response_str(), call_id=part.tool_call_id, is_error=failed)
            case messages.RetryFeedbackPart():
                yield Message("user", part.model_response())
