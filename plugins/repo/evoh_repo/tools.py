"""The tools that the agent is offered."""

import evoh

_PATH = {"type": "string", "description": "From the project's folder, as in src/main.py."}
_TEXT = {"type": "string"}


def _tool(name: str, description: str, required: tuple[str, ...] = (), **properties: object) -> evoh.Tool:
    schema = {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
    return evoh.Tool(name, description, schema)


TOOLS = (
    _tool("list", "List the files in a folder, by default the project's.", path=_PATH),
    _tool(
        "read",
        "Read a file. A long one comes in parts: `line` is the line to start from.",
        ("path",),
        path=_PATH,
        line={"type": "integer", "minimum": 1},
    ),
    _tool(
        "edit",
        "Replace `old`, which must occur exactly once in the file, with `new`.",
        ("path", "old", "new"),
        path=_PATH,
        old={"type": "string", "minLength": 1},
        new=_TEXT,
    ),
    _tool("write", "Create a file, or replace all of one.", ("path", "text"), path=_PATH, text=_TEXT),
    _tool("test", "Run the project's tests, and see what they print."),
    _tool("submit", "Hand the work in to be graded. This ends the task."),
)
