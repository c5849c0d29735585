"""The hook for LangChain: `create_agent(model, tools, middleware=[MemoryMiddleware(episode)])`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

from evoh import Message, Tool
from evoh_mcp import transcripts
from evoh_mcp.client import OpenEpisode
from evoh_mcp.extras import require

require("langchain", "langchain>=1.7", __name__)

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest  # noqa: E402
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage  # noqa: E402
from langchain_core.tools import StructuredTool  # noqa: E402
from langchain_core.utils.function_calling import convert_to_openai_tool  # noqa: E402


class MemoryMiddleware(AgentMiddleware[Any, Any, Any]):
    """Adds the memory's tools and instructions, and shows Belief each tool's result.

    With `prompts=True` it also records the model's prompts and replies.
    """

    def __init__(self, episode: OpenEpisode, *, prompts: bool = False) -> None:
        self._episode, self._prompts = episode, prompts
        self._instructions = episode.memory.instructions
        self.tools = [_structured_tool(tool, episode) for tool in episode.memory.tools]

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        result = handler(request)
        self._watch(request, result)
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        result = await handler(request)
        await asyncio.to_thread(self._watch, request, result)
        return result

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        request = self._with_instructions(request)
        response = handler(request)
        self._record(request, response)
        return response

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        request = self._with_instructions(request)
        response = await handler(request)
        await asyncio.to_thread(self._record, request, response)
        return response

    def _with_instructions(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        content = request.system_message.content if request.system_message else ""
        if isinstance(content, str):
            return request.override(system_message=SystemMessage(transcripts.joined([content, self._instructions])))
        return request.override(system_message=SystemMessage([*content, {"type": "text", "text": self._instructions}]))

    def _watch(self, request: ToolCallRequest, result: Any) -> None:
        # A tool may return a `Command`, which carries its message in an update of the state.
        update = getattr(result, "update", None)
        call = request.tool_call
        for message in update.get("messages", ()) if isinstance(update, dict) else [result]:
            if isinstance(message, ToolMessage):
                self._episode.watch_tool(
                    call["name"], call["args"], str(message.text), failed=message.status == "error"
                )

    def _record(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> None:
        if self._prompts:
            sent = [*filter(None, [request.system_message]), *request.messages]
            system = (each.text for each in sent if isinstance(each, SystemMessage))
            tools = (convert_to_openai_tool(tool).get("function", {}) for tool in request.tools)
            reply = transcripts.reply(_messages(each for each in response.result if isinstance(each, AIMessage)))
            self._episode.record_model_call(transcripts.prompt(system, _messages(sent), tools), reply)


def _structured_tool(tool: Tool, episode: OpenEpisode) -> StructuredTool:
    def invoke(**arguments: Any) -> str:
        return episode.call_tool(tool.name, arguments)

    return StructuredTool(name=tool.name, description=tool.description, args_schema=tool.parameters, func=invoke)


def _messages(messages: Iterable[BaseMessage]) -> Iterator[Message]:
    for each in messages:
        if isinstance(each, ToolMessage):
            yield Message("tool", str(each.text), call_id=each.tool_call_id, is_error=each.status == "error")
        elif isinstance(each, AIMessage):
            yield Message("assistant", str(each.text))
            yield from (transcripts.call(call["name"], call["args"], call["id"]) for call in each.tool_calls)
        elif not isinstance(each, SystemMessage):
            yield Message("user", str(each.text))
