"""A world of doors, and a fake model whose replies each test chooses."""

import itertools
import json
import random
from dataclasses import dataclass

import pytest

import evoh


@dataclass
class Doors(evoh.Environment):
    """`pull` wins, and `push` is allowed but does not. A bare world has neither families nor a list of commands."""

    bare: bool = False
    tasks_per_split: int = 8
    blue_opens_by: str = "pull"

    def describe(self):
        families = () if self.bare else ("red", "blue")
        return evoh.EnvironmentInfo(
            ("train", "test"), "Open doors.", families, teacher="puller", isolated=False, resume="restart"
        )

    def tasks(self, split):
        colours = [""] if self.bare else ["red", "blue"]
        return [evoh.Task(f"{split}/{n}", split, colours[n % len(colours)]) for n in range(self.tasks_per_split)]

    def reset(self, task, seed):
        self.steps, self.opener = 0, self.blue_opens_by if task.family == "blue" else "pull"
        objective = f"open {task.family or 'the'} door {task.id.replace('/', '')}"
        return evoh.Observation("-= Welcome to Doors! =-\n\nA door.", objective, self.commands())

    def step(self, action):
        self.steps += 1
        if action == self.opener:
            return evoh.Observation("It opens.", score=1.0, won=True, ended=True)
        known = action in ("push", "pull")
        text = f"It holds, try {self.steps}." if known else "Nothing happens."
        return evoh.Observation(text, admissible=self.commands(), accepted=known)

    def commands(self):
        return None if self.bare else ("push", "pull", "help")


class Puller(evoh.Teacher):
    def decide(self, view):
        return evoh.Decision("Doors here open outwards.", "pull")


class Studio:
    """Runs experiments in the world of doors. A call with no reply of the test's own gets the stand-in's."""

    def __init__(self, folder):
        self.folder, self.requests, self.replies, self.runs = folder, [], {}, 0
        studio = self

        class Fake(evoh.Policy):
            async def reply(self, request):
                studio.requests.append(request)
                if request.purpose not in studio.replies:
                    return await evoh.create("policy", "stand-in").reply(request)
                reply = studio.replies[request.purpose](request)
                if isinstance(reply, evoh.Reply):
                    return reply
                return evoh.Reply(reply if isinstance(reply, str) else json.dumps(reply))

        self.fake = Fake
        self.act("pull")

    def answer(self, purpose, *replies):
        """Give these replies in turn and then the last for ever. One may be a function of the request, or an error."""
        queue = itertools.chain(replies, itertools.repeat(replies[-1]))

        def reply(request):
            chosen = next(queue)
            if isinstance(chosen, Exception):
                raise chosen
            return chosen(request) if callable(chosen) else chosen

        self.replies[purpose] = reply

    def act(self, *actions, thought="Hmm."):
        def written(action):
            def reply(request):
                chosen = action(request) if callable(action) else action
                return request.situation.reply(evoh.Decision(thought, chosen)).text

            return action if isinstance(action, Exception) else reply

        self.answer("act", *map(written, actions))

    def prompts(self, purpose):
        return [request.prompt.text for request in self.requests if request.purpose == purpose]

    def run(self, method, stages=None, **settings):
        """Return the stages' folders by name or, for a lone evaluation, its folder."""
        self.runs += 1
        out = self.folder / f"run-{self.runs}"
        config = {"env": "doors", "policy": "fake", "max_steps": 1, "workers": 1, "report": False, "out": out}
        evoh.run(config | {"method": method} | ({"stages": stages} if stages else {}) | settings)
        return evoh.open_run(out) if stages else evoh.StageFolder(out)

    def memory(self, stage):
        return json.loads((stage.memory / "memory.json").read_text())["memory"]

    def memory_file(self, method, memory):
        path = self.folder / f"{method}.json"
        path.write_text(json.dumps({"version": 1, "method": method, "memory": memory}))
        return path

    @evoh.hookimpl
    def evoh_environments(self):
        return {"doors": Doors}

    @evoh.hookimpl
    def evoh_teachers(self):
        return {"puller": Puller}

    @evoh.hookimpl
    def evoh_policies(self):
        return {"fake": self.fake}

    @evoh.hookimpl
    def evoh_stages(self):
        return {"updates": Updates, "streams": Streams}


@dataclass
class Updates(evoh.Stage):
    """Tells the method of training updates, as a trainer would."""

    count: int = 1
    makes = ("memory",)

    def run(self, job):
        for update in range(1, self.count + 1):
            job.start_step(update)
            job.log_edits(job.run(job.method.after_update(update, job)))
        job.save_memory(job.folder.memory)


@dataclass
class Streams(evoh.Stage):
    """Plays groups of rollouts, as a trainer would."""

    groups: int = 1
    rollouts: int = 2
    makes = ("episodes", "memory")

    def run(self, job):
        tasks = job.own_tasks()
        streams = [job.method.stream(task, tasks, random.Random(task.id)) for task in tasks[: self.groups]]
        plays = (job.rollout(stream, repeat) for stream in streams for repeat in range(self.rollouts))
        for rollout in job.run(evoh.gather(plays)):
            for episode in rollout:
                job.log_episode(episode)
        job.save_memory(job.folder.memory)


@pytest.fixture
def studio(tmp_path):
    studio = Studio(tmp_path)
    with evoh.use_plugin(studio):
        yield studio
