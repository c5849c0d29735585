from collections.abc import Callable

from pydantic_ai import Agent

from evoh_mcp import Memory
from evoh_mcp.pydantic_ai import MemoryCapability


async def solve(agent: Agent, task: str, is_right: Callable[[str], bool], memory: Memory) -> None:
    episode = memory.begin(task)
    result = await agent.run(task, capabilities=[MemoryCapability(episode, prompts=True)])
    episode.end(won=is_right(result.output))
