"""A stored reply is found again by its key, so the keys that a release wrote may never change."""

import json
from dataclasses import dataclass

import evoh

TOOL = evoh.Tool("add", "Adds.", {"type": "object", "properties": {"n": {"type": "integer"}}})
CONVERSATION = (
    evoh.Message("user", "Go."),
    evoh.Message("assistant", "", "why", (evoh.ToolCall("add", '{"n": 1}', "c1"),), ({"signature": "s"},)),
    evoh.Message("tool", "No.", call_id="c1", is_error=True),
)


class Room(evoh.Environment):
    def describe(self):
        return evoh.EnvironmentInfo(("test",), isolated=False)

    def tasks(self, split):
        return [evoh.Task("test/0", split)]

    def reset(self, task, seed):
        return evoh.Observation("A room.")

    def step(self, action):
        return evoh.Observation("Still a room.")


@dataclass
class Service(evoh.Policy):
    model: str = ""
    temperature: float = 1.0

    remote = supports_messages = supports_tools = True

    def address(self):
        return "here"

    async def reply(self, request):
        return evoh.Reply("<action>look</action>")


class Asks(evoh.Method, evoh.Agent):
    stop, roles = ("END",), ("planner", "judge")

    async def begin(self, briefing, models):
        for role in ("planner", "planner", "judge"):
            await models.ask(role, evoh.Prompt("Plan.", "Be brief."), str, purpose="plan", temperature=0, max_tokens=9)
        return self

    def prompt(self, view):
        return evoh.Prompt("Next?", "Play.", CONVERSATION, (TOOL,)) if view.step else evoh.Prompt("Café?")


class Components:
    evoh_environments = evoh.hookimpl(lambda self: {"room": Room})
    evoh_policies = evoh.hookimpl(lambda self: {"service": Service})
    evoh_methods = evoh.hookimpl(lambda self: {"asks": Asks})


def test_replies_have_the_keys_that_the_release_gave_them(tmp_path):
    settings = ["env=room", "method=asks", "policy=service", "policy.model=m", "roles.judge.temperature=0.5"]
    with evoh.use_plugin(Components()):
        evoh.evaluate(*settings, max_steps=2, seed=7, report=False, out=tmp_path)
    receipts = [json.loads(line) for line in (tmp_path / "replies.jsonl").read_text().splitlines()]
    found = [" ".join(receipt[field] for field in ("role", "key", "account", "server")) for receipt in receipts]
    assert found == [
        "planner 010cf7c78d56ea49 f83884afc0f3370e 9509a71b99f0d006",
        "planner 0ce7ec1e41c37ed3 f83884afc0f3370e 9509a71b99f0d006",
        "judge 904e9b2dc32017ef 3e3c9049a15453d7 9509a71b99f0d006",
        "actor 7f821961928cd855 f83884afc0f3370e 9509a71b99f0d006",
        "actor 0a4c97a612fd7894 f83884afc0f3370e 9509a71b99f0d006",
    ]
