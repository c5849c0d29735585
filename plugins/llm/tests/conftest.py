import asyncio

import pytest

import evoh
from evoh_devkit.checks import toy


@pytest.fixture(params=["openai", "anthropic"])
def sdk(request):
    return request.param


@pytest.fixture
def ask():
    """Sends requests to one policy, and returns the last reply."""

    def send(config, *requests):
        async def each():
            policy = evoh.create("policy", config["name"], **{k: v for k, v in config.items() if k != "name"})
            try:
                return [await policy.reply(request) for request in requests or [evoh.Request(evoh.Prompt("Hi"))]][-1]
            finally:
                await policy.close()

        return asyncio.run(each())

    return send


@pytest.fixture
def evaluate(tmp_path):
    """Plays two small games of two steps, one after the other. An episode that fails is not played again."""
    small = {"env": f"{toy.__file__}:ToyWorld", "method": "bpe", "limit": 2, "max_steps": 2, "workers": 1}
    small["stages.evaluate.retries"] = 0
    return lambda policy, **settings: evoh.evaluate(small, settings, policy=policy, out=tmp_path / "run", report=False)
