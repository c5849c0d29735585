"""Servers made with the real `openenv` package. This runs in that package's own virtual environment."""

import asyncio
import json
import socket

import uvicorn
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from pydantic import Field

WORDS = {"train": ["oak", "elm", "ash"], "test": ["fir", "yew"]}


class Say(Action):
    message: str = Field(max_length=100)


class Heard(Observation):
    reply: str
    goal: str = ""
    success: bool = False
    message: str = ""


class Echo(Environment):
    """Lists its tasks, and takes text."""

    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def list_splits(self):
        return list(WORDS)

    def list_tasks(self, split):
        return [{"family": "trees"} for _ in WORDS[split]]

    def reset(self, seed=None, split="train", index=0):
        self.word = WORDS[split][index]
        return Heard(reply="Ready.", goal=f"Say {self.word}")

    def step(self, action):
        if action.message == "crash":
            raise RuntimeError("the disk is full")
        if action.message == "garble":
            return Heard(reply=None)
        if action.message == "mumble":
            return Heard(reply="", message=None)
        if action.message == "tire":
            return Heard(reply="Time is up.", done=True, metadata={"truncated": True})
        won = action.message == self.word
        return Heard(reply=f"You said {action.message}.", success=won, done=won, reward=won)


class Move(Action):
    by: int
    stop: bool = False


class Place(Observation):
    left: int


class Walk(Environment):
    """Has no task list, takes an action of two fields, and admits one connection, as OpenEnv's template does."""

    state = State()

    def reset(self, seed=None):
        self.left = seed % 7 + 1
        return Place(left=self.left)

    def step(self, action):
        self.left -= action.by
        return Place(left=self.left, done=action.stop, reward=0.5 if self.left == 0 else None)


class Adder(MCPEnvironment):
    state = State()

    def __init__(self):
        server = FastMCP("adder")

        @server.tool
        def add(a: int, b: int) -> int:
            """Add two numbers."""
            return a + b

        super().__init__(server)

    def reset(self, seed=None):
        return Observation()

    def _step_impl(self, action, **options):
        raise NotImplementedError


async def main():
    apps = {
        "echo": create_app(Echo, Say, Heard, max_concurrent_envs=8),
        "walk": create_app(Walk, Move, Place),
        "adder": create_app(Adder, CallToolAction, CallToolObservation),
    }
    sockets = {name: socket.create_server(("127.0.0.1", 0)) for name in apps}
    print(json.dumps({name: f"http://127.0.0.1:{each.getsockname()[1]}" for name, each in sockets.items()}), flush=True)
    servers = {name: uvicorn.Server(uvicorn.Config(app, log_level="error")) for name, app in apps.items()}
    await asyncio.gather(*(server.serve([sockets[name]]) for name, server in servers.items()))


asyncio.run(main())
