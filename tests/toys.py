"""Small components for the kernel's tests. Configs name them as "toys.py:Class", so other processes can load them."""

import asyncio
import itertools
import json
import os
import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

import evoh


@dataclass
class Corridor(evoh.Environment):
    """Task N is won by N % 3 + 1 steps forward. `fault` strikes the task valid/2 while the file `trigger` exists."""

    size: int = 6
    isolated: bool = False
    listed: bool = True
    recycle_after: int | None = None
    fault: str = ""
    trigger: evoh.Operational[str] = ""
    pids: evoh.Operational[str] = ""
    splits: tuple[str, ...] = ("train", "valid")

    def describe(self):
        return evoh.EnvironmentInfo(
            self.splits,
            families=("even", "odd"),
            isolated=self.isolated,
            recycle_after=self.recycle_after,
            resume="restart",
        )

    def tasks(self, split):
        return [evoh.Task(f"{split}/{n}", split, ("even", "odd")[n % 2]) for n in range(self.size)]

    def reset(self, task, seed):
        self.task, self.left = task, int(task.id.split("/")[1]) % 3 + 1
        self._note_pid(os.getpid())
        return self._observe()

    def step(self, action):
        if self.fault and self.task.id == "valid/2" and Path(self.trigger).exists():
            self._strike()
        if action == "jump":
            return evoh.Observation("You fall.", ended=True)
        if action not in ("forward", "wait"):
            return evoh.Observation("Eh?", admissible=self._observe().admissible, accepted=False)
        self.left -= action == "forward"
        return self._observe(had_effect=action == "forward", score=float(self.left == 0))

    def _observe(self, **facts):
        commands = ("forward", "jump", "wait") if self.listed else None
        won = self.left == 0
        return evoh.Observation(
            f"{self.left} to go", "Reach the end.", commands, won=won, ended=won, oracle=("forward",), **facts
        )

    def _strike(self):
        if self.isolated:
            print("noise on standard output")
            self._note_pid(subprocess.Popen(["sleep", "600"]).pid)
        if self.fault == "hang":
            time.sleep(600)
        if self.fault == "die":
            os.kill(os.getpid(), 9)
        raise RuntimeError("the floor gave way")

    def _note_pid(self, pid):
        if self.pids:
            with Path(self.pids).open("a") as file:
                print(pid, file=file)


@dataclass
class Say(evoh.Policy):
    """Gives these replies in turn, then the last one for ever, after a random pause."""

    replies: tuple[str, ...] = ("<action>forward</action>",)
    longest_prompt: int = 10**6
    model: str = ""
    down_after: evoh.Operational[int] = 10**6
    pause: evoh.Operational[float] = 0.0
    fails_on: evoh.Operational[tuple[int, ...]] = ()
    """The numbers of the calls that fail, from 1."""
    mood: evoh.Operational[str] = ""
    """Changes the replies and not the config's key, as a service does from one day to the next."""

    def __post_init__(self):
        self.calls = 0

    async def reply(self, request):
        if len(request.prompt.text) > self.longest_prompt:
            raise evoh.PromptTooLong("too long")
        self.down_after -= 1
        self.calls += 1
        if self.down_after < 0 or self.calls in self.fails_on:
            raise evoh.EpisodeError("the service is down")
        await asyncio.sleep(random.random() * self.pause)
        step = request.situation.view.step if request.situation else 0
        return evoh.Reply(
            self.mood + self.replies[min(step, len(self.replies) - 1)], usage=evoh.Usage(3, output_tokens=2)
        )


class Peeker(evoh.Teacher):
    def decide(self, view):
        return evoh.Decision("", view.oracle[0] if view.oracle else "jump")


class PrivilegedPeeker(Peeker):
    privileged = True


@dataclass
class Diary(evoh.Method):
    """Remembers the ids of the tasks that it has played, and shows them in its prompt."""

    online: bool = False
    batch: int = 2

    def __post_init__(self):
        self.seen = []

    learns_online = property(lambda self: self.online)
    batch_size = property(lambda self: self.batch)

    async def begin(self, briefing, models):
        return _Diarist(list(self.seen))

    async def learn(self, episodes, lab):
        self.seen += [episode.task_id for episode in episodes]
        return [evoh.Edit("add", entry=episode.task_id) for episode in episodes]

    def sizes(self):
        return {"tasks": len(self.seen)}

    def save(self, folder):
        (folder / "diary.json").write_text(json.dumps(self.seen))

    def load(self, path):
        self.seen = json.loads((path / "diary.json").read_text())


class _Diarist(evoh.Agent):
    def __init__(self, seen):
        self.retrieved = seen

    def prompt(self, view):
        return evoh.Prompt(f"{view.objective}|{','.join(turn.action for turn in view.history)}|{view.observation}")


class Musing(Diary):
    """Asks a model about each batch before it learns."""

    roles = ("muse",)

    async def learn(self, episodes, lab):
        for episode in episodes:
            await lab.models.ask("muse", evoh.Prompt(episode.task_id), str)
        return await super().learn(episodes, lab)


class Idle(evoh.Stage):
    reads = takes = ()

    def run(self, job):
        pass


class Clumsy(Diary):
    async def begin(self, briefing, models):
        return {}["missing"]


@dataclass
class Till(evoh.Environment):
    """Has tools, and is won by closing at a total of 6. `also` names one more tool, which does nothing."""

    also: str = ""
    isolated: bool = False

    def describe(self):
        number = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
        tools = [evoh.Tool("add", "Adds to the total.", number), evoh.Tool("close", "Ends the day.")]
        tools += [evoh.Tool(self.also, "Does nothing.")] if self.also else []
        return evoh.EnvironmentInfo(
            ("valid", "train"), "You keep a till.", isolated=self.isolated, tools=tuple(tools), resume="restart"
        )

    def tasks(self, split):
        return [evoh.Task(f"{split}/0", split)]

    def reset(self, task, seed):
        self.total = 0
        return self._observe()

    def step(self, action):
        try:
            name, arguments = evoh.read_call(action, self.describe().tools)
        except ValueError as error:
            return evoh.Observation(str(error), accepted=False)
        self.total += arguments["n"] if name == "add" else 0
        return self._observe(ended=name == "close", won=name == "close" and self.total == 6)

    def _observe(self, **facts):
        best = 'add {"n": 1}' if self.total < 6 else "close"
        return evoh.Observation(f"Total {self.total}.", "Reach a total of 6.", oracle=(best,), **facts)


@dataclass
class LiveTill(Till):
    """Writes each step's total to the file `book`. The connection drops after the second is written."""

    book: str = ""

    def describe(self):
        return replace(super().describe(), resume="reattach")

    def reattach(self, task, seed):
        self.total = int(Path(self.book).read_text().split()[-1])
        return self._observe()

    def step(self, action):
        observation = super().step(action)
        with Path(self.book).open("a") as file:
            print(self.total, file=file)
        if len(Path(self.book).read_text().split()) == 2:
            raise ConnectionError("dropped")
        return observation


@dataclass
class Caller(evoh.Policy):
    """Each reply is a JSON list of native calls in their text form. The last one is given for ever."""

    replies: tuple[str, ...] = ("[]",)
    finish: str = "stop"
    most_messages: int = 10**6

    supports_messages = supports_tools = True

    def __post_init__(self):
        self._signatures = itertools.count()

    async def reply(self, request):
        view = request.situation.view
        if not view.shed:
            self._number = sum(not turn.call_index for turn in view.history)
        if len(request.prompt.messages) > self.most_messages:
            raise evoh.PromptTooLong("too long")
        number = self._number
        calls = tuple(map(evoh.ToolCall.from_action, json.loads(self.replies[min(number, len(self.replies) - 1)])))
        usage, blocks = evoh.Usage(3, output_tokens=2), ({"signature": str(next(self._signatures))},)
        return evoh.Reply("", f"Thought {number}.", self.finish, usage, tool_calls=calls, blocks=blocks)
