"""How an agent's text becomes a server's action: as one text field, as the whole action in JSON, or as a tool call."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec import Struct

import evoh
from evoh_openenv.protocol import Json, Result

WHOLE_ACTION = "act"


class _RemoteTool(Struct):
    name: str
    input_schema: Json
    description: str = ""


@dataclass(frozen=True)
class ActionForm:
    fields: tuple[str, ...]
    """The fields of the server's action."""
    text_field: str = ""
    tools: tuple[evoh.Tool, ...] = ()
    calls_tools: bool = False
    """The server has tools of its own."""

    def encode(self, action: str) -> Json:
        """Raises `ValueError`, with a message for the agent."""
        if self.text_field:
            return {self.text_field: action}
        name, arguments = evoh.read_call(action, self.tools)
        return {"type": "call_tool", "tool_name": name, "arguments": arguments} if self.calls_tools else arguments


def choose_form(schema: Json, text_field: str, list_tools: Callable[[], Result]) -> ActionForm:
    properties = {name: each for name, each in schema.get("properties", {}).items() if name != "metadata"}
    fields = tuple(properties)
    if text_field:
        if text_field not in properties:
            raise evoh.unknown("field for env.action:", text_field, fields)
        if others := [name for name in schema.get("required", ()) if name != text_field]:
            raise evoh.InputError(f"The server's action also needs {', '.join(others)}. Leave env.action out.")
        return ActionForm(fields, text_field)
    # A server that takes OpenEnv's bare `Action`, which has no fields, takes tool calls too.
    if not properties or {"tool_name", "arguments"} <= properties.keys():
        listed = msgspec.convert(list_tools().observation.get("tools", []), list[_RemoteTool])
        if not listed:
            raise evoh.InputError("The server lists no tools, so an agent could do nothing. See that server's log.")
        tools = tuple(evoh.Tool(each.name, each.description, {"type": "object"} | each.input_schema) for each in listed)
        return ActionForm(fields, tools=tools, calls_tools=True)
    first = properties[fields[0]]
    if len(fields) == 1 and first.get("type") == "string" and "enum" not in first:
        return ActionForm(fields, fields[0])
    whole = evoh.Tool(WHOLE_ACTION, schema.get("description", ""), schema | {"properties": properties})
    return ActionForm(fields, tools=(whole,))
