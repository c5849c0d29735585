"""A script in a model's place. Like a model, it reads only its prompt and remembers nothing between turns."""

import re
from dataclasses import dataclass

import evoh


def next_action(system: str, prompt: str) -> str:
    """Read a record, ask Belief whether its tax number came up before, and insert it if not."""
    total = int(re.findall(r"Migrate all (\d+) old records", prompt)[0])
    actions = re.findall(r"^- (\S+)(?: (\S+))?", prompt, re.MULTILINE)
    commands = [(verb, name) for verb, name in actions if verb in ("read", "insert")]
    if not commands:
        return "read C00001"
    verb, name = commands[-1]
    observation = prompt.partition("\nObservation: ")[2]
    if verb == "insert" and f"written is {name}" not in observation:
        return f"insert {name}"
    if verb == "read":
        record = re.match(r'\{"id": "\w+", "tax_no": "(\w+)"\}', observation)
        if not record:
            return f"read {name}"
        if "/track" in system and actions[-1][0] == "read":
            return f"/track {record[1]}"
        # Without Belief, this still finds a duplicate among the recent results.
        holders = re.findall(rf"(C\d+)\W+tax_no\W+{record[1]}", prompt)
        if actions[-1][0] != "/commit" and min(holders) == name:
            return f"insert {name}"
    done = int(name[1:])
    if "/commit" in system and done % 100 == 0 and actions[-1][0] != "/commit":
        return f"/commit migrate customers {done}/{total}"
    return f"read C{done + 1:05}" if done < total else "finish"


@dataclass
class Clerk(evoh.Policy):
    """Refuses a long prompt, as a model with a small context does."""

    context: int = 3000
    """The most characters in a prompt."""

    async def reply(self, request: evoh.Request) -> evoh.Reply:
        prompt = request.prompt
        if len(prompt.system) + len(prompt.text) > self.context:
            raise evoh.PromptTooLong(f"The prompt is longer than {self.context} characters.")
        return evoh.Reply(f"<action>{next_action(prompt.system, prompt.text)}</action>")
