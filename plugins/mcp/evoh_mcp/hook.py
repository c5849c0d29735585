"""`evoh hook`: one command for a coding agent's hooks. It reads the event as JSON, in Claude Code's format."""

import json
import sys
from typing import Annotated, Any

import msgspec
import typer

import evoh
from evoh_mcp.calls import NOT_OPEN
from evoh_mcp.client import Memory, tool_report

DEFAULT_URL = "http://127.0.0.1:8765/mcp"


class Event(msgspec.Struct):
    hook_event_name: str
    session_id: str
    prompt: str = ""
    tool_name: str = ""
    tool_input: Any = ""
    tool_response: Any = ""
    error: Any = ""


def hook(
    url: Annotated[str, typer.Argument(help="Where `evoh serve transport=http` listens.")] = DEFAULT_URL,
    server: Annotated[str, typer.Option(help="The server's name in the agent's MCP settings.")] = "evoh",
) -> None:
    """Handle UserPromptSubmit, PostToolUse, PostToolUseFailure or SessionEnd. The agent's session is the episode."""
    # Every failure exits with 1, since the agent takes 2 as an order to block the prompt or the tool.
    try:
        event = msgspec.convert(json.loads(sys.stdin.buffer.read()), Event)
    except (ValueError, RecursionError) as error:
        raise evoh.EvohError(f"`evoh hook` expects a hook event as JSON on its standard input: {error}.") from None
    if "://" not in url:
        raise evoh.EvohError(f"`evoh hook` needs the address of a running server, such as {DEFAULT_URL}.")
    try:
        _handle(event, Memory(url), server)
    except evoh.InputError as error:
        # Between the model's end_episode and the next prompt there is no episode, which is no fault.
        if NOT_OPEN not in str(error):
            raise evoh.EvohError(str(error)) from None


def _handle(event: Event, memory: Memory, server: str) -> None:
    name = event.hook_event_name
    if name == "UserPromptSubmit":
        episode = memory.begin(event.prompt or "(no text)", id=event.session_id)
        context = (
            f"Your episode in the {server} memory is {episode.id}. Pass it as `episode` to that server's tools, and "
            "call end_episode once you know whether this task succeeded."
        )
        print(json.dumps({"hookSpecificOutput": {"hookEventName": name, "additionalContext": context}}))
    elif name in ("PostToolUse", "PostToolUseFailure") and not event.tool_name.startswith(f"mcp__{server}__"):
        failed = name == "PostToolUseFailure"
        report = tool_report(event.tool_name, event.tool_input, event.error if failed else event.tool_response, failed)
        memory.call("report_tool_result", report | {"episode": event.session_id})
    elif name == "SessionEnd":
        memory.call("end_episode", {"episode": event.session_id, "error": "The session ended without an outcome."})
