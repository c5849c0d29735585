"""A script in a model's place. Like a model, it reads only its prompt and remembers nothing between turns."""

import json
import re
from dataclasses import dataclass

import evoh
from evoh import ToolCall


def call(name: str, **arguments: str) -> ToolCall:
    return ToolCall(name, json.dumps(arguments))


def next_calls(prompt: evoh.Prompt) -> list[ToolCall]:
    """Read a record, ask Belief whether its tax number came up before, and insert it if not."""
    # Its own calls are written the way that a compacted conversation lists them.
    lines = (f"- {each.name} {each.arguments}" for message in prompt.messages for each in message.tool_calls)
    seen = "\n".join([*(message.text for message in prompt.all_messages), *lines])
    tools = {tool.name for tool in prompt.tools}
    total = int(re.findall(r"Migrate all (\d+) old records", seen)[0])
    made = re.findall(r'^- (read|insert|track|finish) (?:\{"id": "(\w+)")?', seen, re.MULTILINE)
    if not made:
        return [call("read", id="C00001")]

    def move_on(name: str) -> list[ToolCall]:
        done = int(name[1:])
        return [call("read", id=f"C{done + 1:05}")] if done < total else []

    last = made[-1][0]
    for verb, name in made[-2:] if last == "read" else made[-1:]:
        if verb == "insert" and f"written is {name}" not in seen:
            return [call("insert", id=name), *move_on(name)]
    if last in ("insert", "finish"):
        return [call("finish")]
    name = next(name for verb, name in reversed(made) if verb == "read")
    record = re.search(rf'\{{"id": "{name}", "tax_no": "(\w+)"\}}', seen)
    if not record:
        return [call("read", id=name)]
    if "track" in tools and last == "read":
        return [call("track", thing=record[1])]
    calls = []
    if "commit" in tools and name.endswith("00"):
        calls.append(call("commit", subgoal=f"migrate customers {int(name[1:])}/{total}"))
    # Without Belief, this still finds a duplicate among the results in the prompt.
    if min(re.findall(rf"(C\d+)\W+tax_no\W+{record[1]}", seen)) == name:
        return [*calls, call("insert", id=name), *move_on(name)]
    return [*calls, *(move_on(name) or [call("finish")])]


@dataclass
class Clerk(evoh.Policy):
    """Refuses a long prompt, as a model with a small context does."""

    context: int = 8000
    """The most characters in a prompt, with its instructions and tools."""

    supports_messages = supports_tools = True

    async def reply(self, request: evoh.Request) -> evoh.Reply:
        if len(request.prompt.whole_text) > self.context:
            raise evoh.PromptTooLong(f"The prompt is longer than {self.context} characters.")
        return evoh.Reply("", tool_calls=tuple(next_calls(request.prompt)))
