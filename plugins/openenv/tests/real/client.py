"""Plays commands with the real `openenv` package's client, on two connections at once, and prints what it saw."""

import json
import sys

from openenv import GenericEnvClient

url, split, *commands = sys.argv[1:]
with GenericEnvClient(base_url=url).sync() as first, GenericEnvClient(base_url=url).sync() as second:
    results = [first.reset(split=split, index=0, seed=0)]
    second.reset(seed=1)
    results += [first.step({"command": command}) for command in commands]
    seen = [[result.observation["text"], result.reward, result.done, result.observation["won"]] for result in results]
    print(json.dumps({"seen": seen, "steps": [client.state()["step_count"] for client in (first, second)]}))
