"""WebShop on the official products: the cost of starting, and steps a second on one core. Times are CPU time."""

import json
import os
import random
import subprocess
import sys
import time

import pytest

from evoh_webshop.environment import WebShop

pytestmark = pytest.mark.skipif(not os.environ.get("WEBSHOP_DATA"), reason="WEBSHOP_DATA is not set")

EPISODES = 2000
# A child's ru_maxrss can be its parent's, so the peak is read from /proc.
START = """
import json, pathlib, time
from evoh_webshop.environment import WebShop
shop = WebShop()
shop.describe()
shop.reset(shop.tasks("test")[0], 0)
shop.step("search[shirt]")
peak = pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(json.dumps([time.process_time(), int(peak) / 1000]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_new_process_reaches_its_first_search_quickly():
    seconds, megabytes = json.loads(subprocess.check_output([sys.executable, "-c", START]))
    print(f"\nWebShop's start: {seconds:.2f} s, {megabytes:.0f} MB")
    assert seconds < 2
    assert megabytes < 200


def test_steps_a_second_with_searches_and_purchases():
    """Each episode searches for its whole goal, opens a random result, clicks up to two options and buys."""
    shop, rng, steps = WebShop(split_by="goal"), random.Random(0), 0
    tasks = shop.tasks("train")[:EPISODES]
    began = time.process_time()
    for task in tasks:
        results = shop.step(f"search[{shop.reset(task, 0).objective}]")
        options = shop.step(rng.choice(results.admissible[2:])).admissible[6:]
        clicks = rng.sample(options, min(2, len(options)))
        for click in clicks:
            shop.step(click)
        assert shop.step("click[buy now]").ended
        steps += 3 + len(clicks)
    rate = steps / (time.process_time() - began)
    print(f"\nWebShop: {rate:,.0f} steps a second, over {steps:,} steps of which {EPISODES:,} are searches")
    assert rate >= 5000
