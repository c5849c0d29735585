"""The probes' commands as tools."""

import json

from evoh import Tool, ToolCall, read_call
from evoh_probes.games import COLOURS

_ONE_COLOUR = {
    "type": "object",
    "properties": {"colour": {"type": "string", "enum": list(COLOURS)}},
    "required": ["colour"],
    "additionalProperties": False,
}
_NOTHING = {"type": "object", "properties": {}, "additionalProperties": False}

TOOLS = (
    Tool("walk", "Takes you further along a way.", _NOTHING),
    Tool("climb", "Takes you further up a way.", _NOTHING),
    Tool("open", "Opens the box of this colour, which ends the game.", _ONE_COLOUR),
    Tool("borrow", "Borrows the key of this colour.", _ONE_COLOUR),
    Tool("sweep", "Does one chore.", _NOTHING),
    Tool("dust", "Does the other chore.", _NOTHING),
    Tool("return", "Returns the key of this colour, which ends the game.", _ONE_COLOUR),
)


def as_call(command: str) -> str:
    """`open red` gives `open {"colour": "red"}`."""
    name, _, colour = command.partition(" ")
    return ToolCall(name, json.dumps({"colour": colour} if colour else {})).action


def as_command(action: str) -> str:
    """The reverse of `as_call`. Raises `ValueError`, with a message for the agent, if the call fits no tool."""
    name, arguments = read_call(action, TOOLS)
    return " ".join([name, *arguments.values()])
