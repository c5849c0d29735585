from collections.abc import Callable
from typing import Any

from langchain.agents import create_agent

from evoh_mcp import Memory
from evoh_mcp.langchain import MemoryMiddleware


async def solve(model: Any, tools: list[Any], task: str, is_right: Callable[[str], bool], memory: Memory) -> None:
    episode = memory.begin(task)
    agent = create_agent(model, tools, middleware=[MemoryMiddleware(episode, prompts=True)])
    result = await agent.ainvoke({"messages": [{"role": "user", "content": task}]})
    episode.end(won=is_right(result["messages"][-1].text))
