"""How an agent's text becomes a server's action: as one text field, as the whole action in JSON, or as a tool call."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

import evoh
from evoh_openenv.protocol import Json, Result

WHOLE_ACTION = "act"


class _RemoteTool(Struct):
    name: str
    input_schema: Json | None = None
    description: str | None = None


@dataclass(frozen=True)
class ActionForm:
    fields: tuple[str, ...]
    """The fields of the server's action."""
    text_field: str = ""
    tools: tuple[evoh.Tool, ...] = ()
    own_names: dict[str, str] = field(default_factory=dict)
    """If the server has tools of its own, what it calls each."""

    @property
    def calls_tools(self) -> bool:
        return bool(self.own_names)

    def encode(self, action: str) -> Json:
        """Raises `ValueError`, with a message for the agent."""
        if self.text_field:
            return {self.text_field: action}
        name, arguments = evoh.read_call(action, self.tools)
        if not self.calls_tools:
            return arguments
        return {"type": "call_tool", "tool_name": self.own_names[name], "arguments": arguments}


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
        return _server_tools(fields, msgspec.convert(list_tools().observation.get("tools", []), list[_RemoteTool]))
    first = properties[fields[0]]
    if len(fields) == 1 and first.get("type") == "string" and "enum" not in first:
        return ActionForm(fields, fields[0])
    whole = evoh.Tool(WHOLE_ACTION, schema.get("description", ""), schema | {"properties": properties})
    return ActionForm(fields, tools=(whole,))


def _server_tools(fields: tuple[str, ...], listed: list[_RemoteTool]) -> ActionForm:
    tools, own_names = [], {}
    for each in listed:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", each.name)[:64]  # MCP allows more than the model services do.
        try:
            tools.append(evoh.Tool(name, each.description or "", {"type": "object"} | (each.input_schema or {})))
            own_names[name] = each.name
        except evoh.InputError as error:
            evoh.warn(f"{error} The agent is not offered it.")
    if not tools:
        raise evoh.InputError("The server lists no tools, so an agent could do nothing. See that server's log.")
    return ActionForm(fields, tools=tuple(tools), own_names=own_names)
