"""Disk, memory and time for a turn in long episodes with large results, and the rate of slow environments."""

import asyncio
import base64
import json
import random
import subprocess
import sys
import time
from dataclasses import dataclass

import pytest

import evoh

RESULT_BYTES = 20_000
STEP_SECONDS = 0.05


@dataclass
class Dump(evoh.Environment):
    """Each result is new random text, which only storing it once can make smaller than five copies."""

    turns: int = 200
    resume: str = "restart"

    def describe(self):
        return evoh.EnvironmentInfo(("test",), isolated=False, resume=self.resume)

    def tasks(self, split):
        return [evoh.Task(f"test/{number}", split) for number in range(64)]

    def reset(self, task, seed):
        self.clock, self.rng = [], random.Random(0)
        return evoh.Observation("Ready.")

    def step(self, action):
        self.clock.append(time.process_time())
        done = len(self.clock) == self.turns
        if done:
            print(json.dumps([(self.clock[end] - self.clock[end - 90]) / 90 for end in (99, -1)]))
        text = base64.encodebytes(self.rng.randbytes(RESULT_BYTES)).decode()[:RESULT_BYTES]
        return evoh.Observation(text, won=done, ended=done)


class Waits(Dump):
    async def step(self, action):
        self.clock.append(0)
        await asyncio.sleep(STEP_SECONDS)
        return evoh.Observation("Done.", won=len(self.clock) == self.turns, ended=len(self.clock) == self.turns)


class Next(evoh.Policy):
    async def reply(self, request):
        return evoh.Reply("<action>next</action>")


def config(name, out, **options):
    env = {"name": f"{__file__}:{name}", **options}
    settings = {"env": env, "method": "bpe", "policy": f"{__file__}:Next", "max_steps": options["turns"]}
    return settings | {"report": False, "out": str(out), "stages": {"evaluate": {}}}


MEASURED = """import evoh, json, sys
assert evoh.run(json.loads(sys.argv[1]), limit=1).summary.won == 1
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak memory from /proc.")
@pytest.mark.parametrize(("turns", "resume"), [(200, "restart"), (2000, "restart"), (2000, "replay")])
def test_a_long_episode(tmp_path, turns, resume):
    command = [sys.executable, "-c", MEASURED, json.dumps(config("Dump", tmp_path / "run", turns=turns, resume=resume))]
    times, peak = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[-2:]
    (early, late), megabytes = json.loads(times), int(peak) * 1024 / 1e6
    disk = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) / (turns * RESULT_BYTES)
    print(
        f"\n{turns} turns, {resume}: {disk:.2f} times the distinct text on disk, {megabytes:.0f} MB of memory, "
        f"{early * 1000:.1f} CPU ms a turn at the start and {late * 1000:.1f} at the end"
    )
    assert disk < 1.5
    assert late < 2 * early
    assert megabytes < 300


def test_sixty_four_async_environments(tmp_path):
    turns = 100
    evoh.run(config("Waits", tmp_path / "warm", turns=1), limit=1)
    started, cpu = time.perf_counter(), time.process_time()
    assert evoh.run(config("Waits", tmp_path / "run", turns=turns), workers=64).summary.won == 64
    share = turns * STEP_SECONDS / (time.perf_counter() - started)
    cpu_ms = (time.process_time() - cpu) * 1000 / (64 * turns)
    print(f"\n64 environments with 50 ms steps: {share:.0%} of the ideal rate, and {cpu_ms:.2f} CPU ms a turn")
    assert share > 0.85
