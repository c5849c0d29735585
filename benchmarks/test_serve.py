"""What a call to `evoh serve` costs, against a tool that does nothing on the same server.

The bank has 10,000 entries and 100 episodes are open. Calls alternate, so that other work on the machine slows all
alike. Run as a script, this file is the server.
"""

import asyncio
import contextlib
import itertools
import json
import random
import statistics
import string
import subprocess
import sys
import time
from collections import defaultdict

import pytest

from evoh_memory.bank import Bank, Lesson, save_bank

ENTRIES, EPISODES, RESULTS_EACH, ROUNDS = 10_000, 100, 10, 300
MOST_RATIO = 2

rng = random.Random(0)
WORDS = ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(5_000)]
# Zipf's law, so that a query's common words match thousands of entries, as in real text.
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def words(count):
    return " ".join(rng.choices(WORDS, cum_weights=WEIGHTS, k=count))


def tool_result():
    return json.dumps([{"id": words(1), "status": words(1), "detail": words(8)} for _ in range(5)])


def write_bank(folder):
    lessons = [Lesson(f"gen_{number}", words(3), words(15)) for number in range(ENTRIES)]
    save_bank(Bank(lessons[:6_000], {"any": lessons[6_000:8_000]}, lessons[8_000:]), folder)


async def measure(target, ending):
    """Seconds by tool. With `ending`, every tenth round ends an episode, so consolidation is always under way."""
    import mcp

    seconds = defaultdict(list)
    async with mcp.Client(target) as client:

        async def call(name, **arguments):
            started = time.perf_counter()
            result = await client.call_tool(name, arguments)
            seconds[name].append(time.perf_counter() - started)
            assert not result.is_error, result.content
            return result.content[0].text

        episodes = [await call("begin_episode", objective=words(8)) for _ in range(EPISODES)]
        for episode in episodes * RESULTS_EACH:
            await call("report_tool_result", episode=episode, tool="look", result=tool_result())
        seconds.clear()
        for number in range(ROUNDS):
            episode = episodes[number % EPISODES]
            calls = {
                "empty": {},
                "track": {"thing": words(1)},
                "commit": {"subgoal": words(4)},
                "recall": {"query": words(6)},
                "note": {"insight": words(12)},
                "report_tool_result": {"tool": "look", "result": tool_result()},
            }
            for name in rng.sample(list(calls), len(calls)):
                await call(name, episode=episode, **calls[name])
            if ending and number % 10 == 0:
                await call("end_episode", episode=episode, won=True)
                episodes[number % EPISODES] = await call("begin_episode", objective=words(8))
    return seconds


@contextlib.contextmanager
def server(transport, folder):
    from mcp import StdioServerParameters

    arguments = [__file__, f"memory={folder}", f"experience.capacity={ENTRIES}"]
    if transport == "stdio":
        yield StdioServerParameters(command=sys.executable, args=arguments)
        return
    command = [sys.executable, *arguments, "transport=http", "port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().split()[-1]
        finally:
            process.terminate()


@pytest.mark.parametrize("ending", [False, True], ids=["idle", "consolidating"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_call_costs_at_most_twice_an_empty_tool(transport, ending, tmp_path):
    write_bank(tmp_path)
    with server(transport, tmp_path) as target:
        seconds = asyncio.run(measure(target, ending))
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    floor = medians.pop("empty")
    ratios = {name: round(median / floor, 2) for name, median in medians.items()}
    print(f"\n{transport}, {'consolidating' if ending else 'idle'}: empty {1000 * floor:.2f} ms, ratios {ratios}")
    assert max(ratios.values()) <= MOST_RATIO


if __name__ == "__main__":
    from evoh_mcp import serve
    from evoh_mcp.calls import Tool
    from evoh_mcp.service import Service

    class WithEmptyTool(Service):
        def agent_tools(self):
            return [*super().agent_tools(), Tool("empty", "Does nothing.", {"type": "object", "properties": {}})]

        def call(self, name, arguments):
            return "" if name == "empty" else super().call(name, arguments)

    serve.Service = WithEmptyTool
    with contextlib.suppress(KeyboardInterrupt):
        serve.serve(sys.argv[1:])
