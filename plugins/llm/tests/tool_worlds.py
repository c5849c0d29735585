"""Small environments with tools."""

import evoh

NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
BUTTON = {
    "type": "object",
    "properties": {"button": {"type": "string", "enum": ["red", "blue"]}},
    "required": ["button"],
    "additionalProperties": False,
}


class Sums(evoh.Environment):
    """Won at a total of 6."""

    tools = (evoh.Tool("add", "Adds to the total.", NUMBER),)

    def describe(self):
        return evoh.EnvironmentInfo(("test",), isolated=False, resume="restart", tools=self.tools)

    def tasks(self, split):
        return [evoh.Task(f"{split}/0", split)]

    def reset(self, task, seed):
        self.total = 0
        return evoh.Observation("Start.", "Reach 6.")

    def step(self, action):
        self.total += evoh.read_call(action, self.tools)[1]["n"]
        return evoh.Observation(f"Total {self.total}.", won=self.total == 6)


class Buttons(Sums):
    """Won by any two presses. Its tool has only two possible calls."""

    tools = (evoh.Tool("press", "Presses a button.", BUTTON),)
    presses = 2

    def step(self, action):
        self.total += 1
        button = evoh.read_call(action, self.tools)[1]["button"]
        return evoh.Observation(f"The {button} button clicked.", won=self.total == self.presses)


class FourButtons(Buttons):
    presses = 4
