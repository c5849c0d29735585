from collections.abc import Callable

from agents import Agent, Runner

from evoh_mcp import Memory
from evoh_mcp.openai_agents import Hooks, attach


async def solve(agent: Agent, task: str, is_right: Callable[[str], bool], memory: Memory) -> None:
    episode = memory.begin(task)
    result = await Runner.run(attach(agent, episode), task, hooks=Hooks(episode, prompts=True))
    episode.end(won=is_right(result.final_output))
