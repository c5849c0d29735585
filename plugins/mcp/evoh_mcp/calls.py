"""The calls with which a host begins an episode, reports on it and ends it, and the types that any call shares."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

import evoh
from evoh import Tool

EPISODE_HEADER = "evoh-episode"
TOKEN_VARIABLE = "EVOH_TOKEN"
NOT_OPEN = "is not open"
"""The words by which the hook command knows the error for an unknown episode."""
ENDED = "Ended."
"""The answer of end_episode. Any text after it says why the bank was not updated."""

MAX_RESULT_CHARACTERS = 1_000_000
MAX_OBJECTIVE_CHARACTERS = 4_000

Name = Annotated[str, Meta(max_length=200)]
Text = Annotated[str, Meta(max_length=MAX_RESULT_CHARACTERS)]
EpisodeId = Annotated[str, Meta(max_length=200, description="The id that begin_episode returned.")]


class Begin(Struct, forbid_unknown_fields=True):
    """Starts an episode, which is one attempt at one task, and returns its id. Call it before the other tools."""

    objective: Annotated[str, Meta(min_length=1, max_length=MAX_OBJECTIVE_CHARACTERS, description="The task in words.")]
    observation: Annotated[Text, Meta(description="What is known at the start.")] = ""
    task: Annotated[Name, Meta(description="An id that attempts at the same task share.")] = ""
    family: Annotated[Name, Meta(description="The kind of task. Tasks of one kind share their recipes.")] = ""
    episode: Annotated[Name, Meta(description="An id of your choice. If it is open already, nothing changes.")] = ""


class ToolReport(Struct, forbid_unknown_fields=True):
    """Tells the memory what another tool returned, so that `track` can repeat it. A hook normally calls this."""

    tool: Annotated[str, Meta(min_length=1, max_length=200)]
    result: Text
    arguments: dict[str, Any] | str = ""
    failed: bool = False
    episode: EpisodeId = ""


class ModelReport(Struct, forbid_unknown_fields=True):
    """Records a model's prompt and reply for later training. It is meant for hooks, and not for the model itself."""

    reply: Text
    prompt: Annotated[Text, Meta(description="The user's last message, after any `messages`.")] = ""
    system: Text = ""
    messages: tuple[evoh.Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    tool_calls: Annotated[tuple[evoh.ToolCall, ...], Meta(description="The calls in the reply.")] = ()
    reasoning: Text = ""
    episode: EpisodeId = ""


class End(Struct, forbid_unknown_fields=True):
    """Ends the episode, so that its lessons can be learned. Give `won`, `score` or both, or else `error`."""

    won: Annotated[bool, Meta(description="Whether the objective was met.")] | None = None
    score: Annotated[float, Meta(description="Without `won`, a score of at least 1 is a win.")] | None = None
    error: Annotated[Text, Meta(description="Why there is no outcome. Only its notes are kept.")] = ""
    wait: Annotated[bool, Meta(description="Return only once a consolidation that is due has been saved.")] = False
    episode: EpisodeId = ""


HOST_CALLS: dict[str, type[Begin | ToolReport | ModelReport | End]] = {
    "begin_episode": Begin,
    "report_tool_result": ToolReport,
    "report_model_call": ModelReport,
    "end_episode": End,
}


class ToolError(evoh.InputError):
    """A call that was refused. The message says why, and the service goes on."""


def host_tools() -> list[Tool]:
    tools = []
    for name, kind in HOST_CALLS.items():
        parts = msgspec.json.schema(kind)["$defs"]
        schema = parts.pop(kind.__name__)
        del schema["title"]
        tools.append(Tool(name, schema.pop("description"), schema | ({"$defs": parts} if parts else {})))
    return tools
