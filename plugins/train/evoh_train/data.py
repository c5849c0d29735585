"""Reads what `init` and `sft` learn from: evoh's episodes, or chat messages as other trainers store them."""

import codecs
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

import evoh
from evoh_train.messages import Message, tool_schemas, with_thinking

ROLES = {role: role for role in ("system", "user", "assistant", "tool")} | {"human": "user", "gpt": "assistant"}
FORMS = (
    "evoh reads its own episodes, and JSON lines with `messages`, with `prompt` and `completion`, "
    "with ShareGPT's `conversations`, or with Alpaca's `instruction` and `output`."
)


class ChatRow(NamedTuple):
    """One row of supervised training. The loss covers the reply alone."""

    prompt: tuple[Message, ...]
    reply: str
    tool_calls: tuple[evoh.ToolCall, ...] = ()
    tools: tuple[evoh.Tool, ...] = ()
    joinable: bool = False
    """Joining changes what a batch holds, so plain prompts and chat files without tools keep a row for each reply."""

    @property
    def answer(self) -> Message:
        return Message("assistant", self.reply, self.tool_calls)

    def record(self) -> dict[str, Any]:
        """The row as a line of a chat file: its `messages`, and its `tools` if it has any.

        Earlier replies get OpenAI's `"weight": 0`. Each has a row of its own, unless it must not be imitated at all.
        """
        *prompt, answer = self.messages()
        prompt = [each | {"weight": 0} if each["role"] == "assistant" else each for each in prompt]
        return {"messages": [*prompt, answer]} | ({"tools": tool_schemas(self.tools)} if self.tools else {})

    def messages(self) -> list[dict[str, Any]]:
        """The row as TRL and LLaMA-Factory read it: `[{"role": "user", "content": "..."}, ...]`."""
        return [message.as_dict() for message in (*self.prompt, self.answer)]


def holds_episodes(path: Path) -> bool:
    """Whether a source is evoh's own record. Its first line decides."""
    if not path.is_file():
        return True
    with path.open("rb") as file:
        first = next((line for line in file if line.removeprefix(codecs.BOM_UTF8).strip()), None)
    if first is None:
        return True
    try:
        fields = msgspec.json.decode(first.removeprefix(codecs.BOM_UTF8), type=dict[str, msgspec.Raw])
        return "turns" in fields or {"task_id", "packed"} <= fields.keys()
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return path.name == "episodes.jsonl"


def training_episodes(path: Path) -> Iterator[evoh.Episode]:
    for episode in evoh.read_episodes(path):
        evoh.check_training_split(episode.split or "train", f"A stage that trains on {path}")
        yield episode


def read_chat_file(path: Path) -> Iterator[ChatRow]:
    """One row for each assistant message to imitate. A conversation's earlier messages are its prompt."""
    for place, record in _records(path):
        try:
            context, imitated = _conversation(record)
            tools = _tools(record, [*context, *imitated])
        except (KeyError, TypeError, ValueError, evoh.InputError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise evoh.InputError(f"Cannot train on {place} of {path}: {cause}. {FORMS}") from None
        evoh.check_training_split(record.get("split") or "train", f"A stage that trains on {path}")
        skipped = _without_weight(record)
        for index, message in enumerate(imitated):
            if message.role == "assistant" and index not in skipped:
                yield ChatRow(tuple(context), message.content, message.tool_calls, tools, joinable=bool(tools))
            context.append(message)


def _without_weight(record: dict[str, Any]) -> set[int]:
    """The positions of the `messages` that have `"weight": 0`, which makes them context alone."""
    messages = enumerate(record.get("messages") or ())
    return {index for index, message in messages if isinstance(message, dict) and message.get("weight") == 0}


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    text = evoh.read_text(path, max_bytes=2**63)
    is_array = text.lstrip().startswith("[")
    for number, line in enumerate([text] if is_array else text.split("\n"), start=1):
        try:
            value = msgspec.json.decode(line) if line.strip() else None
        except (msgspec.DecodeError, RecursionError) as error:
            place = "" if is_array else f"line {number} of "
            raise evoh.InputError(f"Cannot train on {place}{path}: {error}. {FORMS}") from None
        if is_array:
            yield from ((f"item {index}", item) for index, item in enumerate(value or (), start=1))
        elif value is not None:
            yield f"line {number}", value


def _conversation(record: Any) -> tuple[list[Message], list[Message]]:
    """The messages that are only context, and those among which the assistant's are imitated."""
    if not isinstance(record, dict):
        raise TypeError("it is not a JSON object")
    if record.keys() & {"chosen", "rejected", "label", "kto_tag"}:
        raise ValueError("it is preference data, which has replies that must not be imitated")
    if unsupported := [key for key in ("images", "videos", "audios") if record.get(key)]:
        raise ValueError(f"it has {unsupported[0]}, and only text is supported")
    system = _messages(record["system"], "system") if record.get("system") else []
    if turns := record.get("messages") or record.get("conversations"):
        return system, _messages(turns, "user")
    if "prompt" in record:
        return system + _messages(record["prompt"], "user"), _messages(record["completion"], "assistant")
    if "instruction" in record:
        question = "\n".join(filter(None, (record["instruction"], record.get("input"))))
        pairs = [*(record.get("history") or ()), (question, record["output"])]
        return system, [
            each for ask, answer in pairs for each in _messages(ask, "user") + _messages(answer, "assistant")
        ]
    raise ValueError(f"its form is unknown, with the keys {', '.join(record) or 'none'}")


def _messages(value: Any, role_of_text: str) -> list[Message]:
    return [Message(role_of_text, value)] if isinstance(value, str) else [_message(each) for each in value]


def _message(value: Any) -> Message:
    if not isinstance(value, dict):
        raise TypeError("a message is not a JSON object")
    role, content = (value["from"], value["value"]) if "from" in value else (value["role"], value.get("content"))
    if role not in ROLES:
        raise ValueError(f"it has the role {role!r}, and only system, user, assistant and tool are supported")
    calls = tuple(map(_tool_call, value.get("tool_calls") or ()))
    if calls and content is None:
        content = ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise TypeError(f"a message of the {role} has no text")
    reasoning = value.get("reasoning_content") or value.get("thinking") or ""
    return Message(ROLES[role], with_thinking(evoh.Reply(content, reasoning)), calls, value.get("tool_call_id") or "")


def _tool_call(value: Any) -> evoh.ToolCall:
    function = _function(value)
    arguments = function.get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    call = evoh.ToolCall(function["name"], text, value.get("id") or "")
    call.parse()
    return call


def _tools(record: dict[str, Any], messages: Sequence[Message]) -> tuple[evoh.Tool, ...]:
    """A dataset may hold the list as JSON text, since its schemas differ in shape."""
    given = record.get("tools") or []
    schemas = msgspec.json.decode(given) if isinstance(given, str) else given
    if not schemas and any(message.tool_calls or message.role == "tool" for message in messages):
        raise ValueError("it has a tool call or a tool's result, and no `tools`")
    return tuple(msgspec.convert(_function(schema), evoh.Tool) for schema in schemas)


def _function(value: Any) -> dict[str, Any]:
    """A tool or a call, with or without OpenAI's wrapper."""
    function = value.get("function", value) if isinstance(value, dict) else None
    if not isinstance(function, dict):
        raise TypeError("a tool or a tool call is not a JSON object")
    return function
