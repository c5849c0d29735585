"""The hook for pydantic-ai: `agent.run(task, capabilities=[MemoryCapability(episode)])`."""

import asyncio
from dataclasses import dataclass
from typing import Any

from evoh_mcp import transcripts
from evoh_mcp.calls import Tool
from evoh_mcp.client import OpenEpisode, as_text
from evoh_mcp.extras import require

require("pydantic_ai", "pydantic-ai-slim>=2.82", __name__)

import pydantic_ai  # noqa: E402
from pydantic_ai import FunctionToolset, ModelResponse, ModelRetry, RunContext, messages  # noqa: E402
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
        except (ModelRetry, pydantic_ai.exceptions.ToolRetryError) as error:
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
            prompt = transcripts.conversation(_message(part) for message in history for part in message.parts)
            reply = transcripts.joined(_message(part)[1] for part in response.parts)
            system = getattr(history[-1], "instructions", None) or ""
            await asyncio.to_thread(self.episode.record_model_call, prompt, reply, system)
        return response


def _tool(tool: Tool, episode: OpenEpisode) -> pydantic_ai.Tool[Any]:
    def invoke(**arguments: Any) -> str:
        return episode.call_tool(tool.name, arguments)

    return pydantic_ai.Tool.from_schema(invoke, tool.name, tool.description, tool.parameters)


def _message(part: object) -> tuple[str, str]:
    match part:
        case messages.SystemPromptPart():
            return "system", part.content
        case messages.UserPromptPart():
            return "user", as_text(part.content)
        case messages.TextPart():
            return "assistant", part.content
        case messages.ToolCallPart():
            return "assistant", transcripts.tool_call(part.tool_name, part.args or "")
        case messages.ToolReturnPart():
            return "tool", part.model_response_str()
        case messages.RetryPromptPart():
            return "tool", part.model_response()
    return "", ""
