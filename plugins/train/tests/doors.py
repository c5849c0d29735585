"""A game that a tiny model learns in seconds, and components that watch or disturb its training."""

import os
import random
import signal
from dataclasses import dataclass
from pathlib import Path

import evoh

COLOURS = ("red", "green", "blue")
COMMANDS = tuple(f"open {colour} door" for colour in COLOURS)


@dataclass
class Doors(evoh.Environment):
    """The objective names the door to open."""

    broken: tuple[str, ...] = ()

    def describe(self):
        return evoh.EnvironmentInfo(("train", "test"), "Open doors.", isolated=False, resume="restart")

    def tasks(self, split):
        return [evoh.Task(f"{split}/{number}", split) for number in range(24)]

    def reset(self, task, seed):
        self._colour = COLOURS[int(task.id.partition("/")[2]) % 3]
        if self._colour in self.broken:
            raise RuntimeError("the hinge is stuck")
        return evoh.Observation("You see three doors.", f"leave by the {self._colour} door", COMMANDS)

    def step(self, action):
        if action not in COMMANDS:
            return evoh.Observation("Nothing happens.", admissible=COMMANDS, accepted=False)
        won = self._colour in action
        return evoh.Observation("You leave." if won else "It is locked.", admissible=COMMANDS, won=won, ended=won)


class Guesser(evoh.Teacher):
    """Takes the right door on under half of its turns, so GRPO has something left to teach."""

    def decide(self, view):
        harness = [action for action in ("recall door", "note knock first") if action.split()[0] in view.verbs]
        right = next(command for command in COMMANDS if command.split()[1] in view.objective.split())
        choices = [*[right] * 4, *COMMANDS, *harness * 2, "dance"]
        return evoh.Decision("", random.Random(f"{view.seed} {view.step}").choice(choices))


@dataclass
class Scribe(evoh.Method):
    """After each game its `scribe` names a colour, and is paid for "blue". Training plays streams of two games."""

    def __post_init__(self):
        self.lessons = 0

    @property
    def roles(self):
        return ("scribe",)

    async def begin(self, briefing, models):
        return _ScribeAgent(self.lessons)

    async def learn(self, episodes, lab):
        self.lessons += len(episodes)
        return [evoh.Edit("add", "lessons")]

    def stream(self, task, tasks, rng):
        return [task, rng.choice(tasks)]

    def sizes(self):
        return {"lessons": self.lessons}


class _ScribeAgent(evoh.Agent):
    def __init__(self, lessons):
        self._lessons = lessons

    def prompt(self, view):
        return evoh.Prompt(view.objective)

    async def finish(self, episode, models):
        said = await models.ask("scribe", evoh.Prompt("Name a colour."), _colour, temperature=0.0)
        episode.facts |= {"said": said or "", "lessons": self._lessons}


def _colour(text):
    if text not in COLOURS:
        raise ValueError(text)
    return text


class Babbler(evoh.Policy):
    async def reply(self, request):
        return evoh.Reply(random.Random(request.seed).choice([*COLOURS, "mumble"]))


def said_blue(episode: evoh.Episode) -> float:
    return float(episode.facts["said"] == "blue")


def trap(episode: evoh.Episode, progress: evoh.TrainingProgress) -> float:
    """Worth nothing. The variable TRAP, as "UPDATE HOW", makes it end the run in that update."""
    update, _, how = os.environ.get("TRAP", "0 ").partition(" ")
    if progress.update + 1 == int(update):
        if how == "raise":
            raise RuntimeError("trapped")
        if how == "kill":
            _die()
        # Die with the next checkpoint written and not yet named.
        rename = Path.rename
        Path.rename = lambda path, target: _die() if path.name.startswith("checkpoint-") else rename(path, target)
    return 0.0


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


@dataclass
class Talker(evoh.Policy):
    """Opens the right door. One that `rambles` shouts the command, and goes on to invent the next turn."""

    rambles: bool = False

    async def reply(self, request):
        command = next(each for each in COMMANDS if each.split()[1] in request.situation.view.objective.split())
        if self.rambles:
            return evoh.Reply(f"<think></think><action>{command.upper()}</action>You leave.<action>dance</action>")
        return evoh.Reply(f"<think></think><action>{command}</action>")


class Validating(evoh.Method):
    """Declares that it plays the held-out games between updates."""

    uses_holdout = True

    async def begin(self, briefing, models):
        return await evoh.create("method", "react").begin(briefing, models)
