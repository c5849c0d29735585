"""Reads training files in the forms that TRL, LLaMA-Factory, ms-swift and OpenAI document.

Whatever could change what is learned is either obeyed or refused with its line.
"""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

import evoh
from evoh_train.data import ChatRow
from evoh_train.messages import END_THINK, THINK, Message, reply_parts, with_thinking
from evoh_train.reading import json_type

FORMS = (
    "evoh reads its own episodes, and JSON records with `messages`, ShareGPT's `conversations`, `prompt` and "
    "`completion`, `query` and `response`, or Alpaca's `instruction` and `output`."
)
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "call"),
    **dict.fromkeys(("tool", "function", "observation", "tool_response"), "tool"),
}
MARKS = ("weight", "loss", "loss_mask", "loss_weight", "loss_scale", "train", "training")
"""On a message, 0 or false makes it context alone."""
OUTCOMES = ("reward", "won", "success")
REASONING = ("reasoning_content", "thinking", "reasoning")
MESSAGE_KEYS = {
    *("role", "content", "from", "value", "tool_calls", "function_call", "tool_call_id", *REASONING, *MARKS),
    *("name", "id", "index", "type", "timestamp", "annotations", "finish_reason", "usage"),
}
RECORD_KEYS = {"system", "tools", "functions", "parallel_tool_calls", "split", *OUTCOMES}
TELLING_WORDS = {
    "preference data, which has replies that must not be imitated": "chosen rejected preferred kto label labels",
    "more than text": "image images video videos audio audios objects",
    "a part of the conversation or a mark that evoh does not know": (
        "messages conversation conversations system tools functions history context documents template reasoning "
        "thinking loss weight weights mask masks train training trainable reward rewards advantage score"
    ),
}
"""Any other key of a record is a note, such as `id` or `source`, unless its name has one of these words."""

_FORM_KEYS = (
    ("messages",),
    ("conversations",),
    ("conversation",),
    ("instruction", "output", "input", "history"),
    ("query", "response", "history"),
    ("prompt", "completion"),
)
_START = re.compile(r"[^\s,\ufeff]")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")


class _Said(NamedTuple):
    message: Message
    imitated: bool


def read_chat_file(path: Path, wins_only: bool = False) -> Iterator[ChatRow]:
    """One row for each reply to imitate. A conversation's earlier messages are its prompt."""
    conversations = []
    for line, record in _records(path):
        with _explained(path, line):
            said, tools = _conversation(record), _tools(record)
            won = not wins_only or _won(record)
        evoh.check_training_split(str(record.get("split") or "train"), f"A stage that trains on {path}")
        conversations.append((said, tools, won))
    if not conversations:
        raise evoh.InputError(f"Cannot train on {path}: it is empty.")
    unlisted = (each for said, tools, _ in conversations if not tools for each in said)
    called = _as_called(call for each in unlisted for call in each.message.tool_calls)
    for said, tools, won in conversations:
        messages = tuple(each.message for each in said)
        offered = tools or (called if any(message.tool_calls for message in messages) else ())
        for index, (message, imitated) in enumerate(said):
            if imitated and won:
                yield ChatRow(messages[:index], message.content, message.tool_calls, offered, joinable=bool(offered))


@contextlib.contextmanager
def _explained(path: Path, line: int) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, RecursionError, evoh.InputError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise evoh.InputError(f"Cannot train on line {line} of {path}: {cause}.") from None


def _records(path: Path) -> Iterator[tuple[int, Any]]:
    """Each record with the line that it starts on. They follow each other, or are the items of one array."""
    text, decoder = evoh.read_text(path, max_bytes=2**63).rstrip(), json.JSONDecoder()
    in_array = re.match(r"\s*\[", text) and text.endswith("]")
    at, end = (text.index("[") + 1, len(text) - 1) if in_array else (0, len(text))
    line, counted = 1, 0
    while found := _START.search(text, at, end):
        at = found.start()
        line, counted = line + text.count("\n", counted, at), at
        try:
            record, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise evoh.InputError(f"Cannot train on line {line} of {path}: it is not JSON ({error}). {FORMS}") from None
        yield line, record


def _conversation(record: Any) -> list[_Said]:
    if not isinstance(record, dict):
        raise TypeError(f"it is not a JSON object. {FORMS}")
    # A table that was saved as JSON has every column in every record.
    given = {key: value for key, value in record.items() if value is not None and value != []}
    form: tuple[str, ...] = next((keys for keys in _FORM_KEYS if keys[0] in given), ())
    for key in sorted(given.keys() - {*form, *RECORD_KEYS}):
        for meaning, words in TELLING_WORDS.items():
            if {word.lower() for word in _WORD.findall(key)} & set(words.split()):
                raise ValueError(f"its key {key!r} suggests {meaning}. Act on that key yourself, then remove it")
    if not form:
        raise ValueError(f"its form is unknown, with the keys {', '.join(record) or 'none'}. {FORMS}")
    said = _messages(given["system"], "system") if given.get("system") else []
    if form[0] == "prompt":
        said += (each._replace(imitated=False) for each in _messages(given["prompt"], "user"))
        said += _messages(given["completion"], "assistant")
    elif form[0] in ("instruction", "query"):
        question = "\n".join(filter(None, (given[form[0]], given.get("input") if "input" in form else "")))
        for asked, answered in (*_decoded(given.get("history", ())), (question, given[form[1]])):
            said += _messages(asked, "user") + _messages(answered, "assistant")
    else:
        said += _messages(_decoded(given[form[0]]), "user")
    if missing := {"user", "assistant"} - {each.message.role for each in said}:
        raise ValueError(f"it has no message of the {min(missing)}, and SFT learns replies to prompts")
    return _paired(_merged(said))


def _messages(value: Any, role_of_text: str) -> list[_Said]:
    if isinstance(value, list):
        return [said for each in value for said in _message(each)]
    return _message(value if isinstance(value, dict) else {"role": role_of_text, "content": value})


def _message(value: Any) -> list[_Said]:
    if not isinstance(value, dict):
        raise TypeError("a message is not a JSON object")
    if value.keys() == {"human", "assistant"}:
        return _messages(value["human"], "user") + _messages(value["assistant"], "assistant")
    given = {key: each for key, each in value.items() if each is not None}
    if unknown := sorted(key for key in given.keys() - MESSAGE_KEYS if given[key] not in ("", [], {})):
        raise ValueError(f"a message has the key {unknown[0]!r}, which could change what is learned. Remove it")
    name, content = (given["from"], given.get("value")) if "from" in given else (given["role"], given.get("content"))
    if (name := str(name).strip().lower()) not in ROLES:
        raise ValueError(f"it has the role {name!r}. Choices: {', '.join(ROLES)}")
    role = "assistant" if ROLES[name] == "call" else ROLES[name]
    calls = [*_decoded(given.get("tool_calls", ())), *filter(None, [given.get("function_call")])]
    reasoning, _ = _content(next((given[key] for key in REASONING if given.get(key)), ""), name)
    if ROLES[name] == "call":
        thought, written = reply_parts(content) if isinstance(content, str) else ("", content)
        found = _decoded(written)
        content, reasoning, calls = "", reasoning or thought, found if isinstance(found, list) else [found]
    elif role == "tool" and not isinstance(content, str) and not _is_parts(content):
        content = json.dumps(content, ensure_ascii=False)
    text, more_calls = _content("" if content is None and calls else content, name)
    whole = evoh.storable(with_thinking(evoh.Reply(text, reasoning)))
    message = Message(role, whole, tuple(map(_tool_call, [*calls, *more_calls])), str(given.get("tool_call_id", "")))
    marks = {_is_on(given[key], f"a message's {key}") for key in MARKS if key in given}
    if True in marks and (False in marks or role != "assistant"):
        raise ValueError(
            f"a message of the {role} is marked to be learned, and SFT learns only whole, unmasked replies"
        )
    return [_Said(message, role == "assistant" and False not in marks)]


def _is_parts(content: Any) -> bool:
    """A tool's result may also be a list of its own, such as rows."""
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and str(first.get("type")).startswith(("text", "input_", "image"))


def _content(content: Any, role: str) -> tuple[str, list[Any]]:
    """The text and the calls in a string or a list of parts."""
    if isinstance(content, str):
        return content, []
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        raise TypeError(f"a message of the {role} has no text")
    text, calls = "", []
    for part in content:
        kind = part.get("type", "text")
        if kind not in ("text", "input_text", "output_text", "reasoning", "thinking", "tool_call"):
            raise ValueError(f"a message has a part of the type {kind!r}, and only text is supported")
        if marked := part.keys() & set(MARKS):
            raise ValueError(f"a part of a message has {min(marked)!r}, and SFT learns only whole replies")
        value = next((part[key] for key in ("value", kind) if part.get(key) is not None), None) or part.get("text", "")
        if kind == "tool_call":
            calls.append(_decoded(value))
        else:
            text += f"{THINK}{value}{END_THINK}" if kind in REASONING else value
    return text, calls


def _merged(said: Iterable[_Said]) -> list[_Said]:
    """ms-swift and ShareGPT spread one reply over a message for its text and one for each call."""
    merged: list[_Said] = []
    for each in said:
        if not merged or {merged[-1].message.role, each.message.role} != {"assistant"}:
            merged.append(each)
            continue
        (first, imitated), second = merged.pop(), each.message
        if imitated != each.imitated:
            raise ValueError("only a part of one reply is to be learned, and SFT learns only whole replies")
        whole = Message("assistant", first.content + second.content, first.tool_calls + second.tool_calls)
        merged.append(_Said(whole, imitated))
    return merged


def _paired(said: Iterable[_Said]) -> list[_Said]:
    """Templates find a result's call by its id. Without ids, results answer the calls in order."""
    paired: list[_Said] = []
    waiting: list[str] = []
    for place, (message, imitated) in enumerate(said):
        if message.role != "tool":
            numbered = enumerate(message.tool_calls)
            calls = tuple(replace(call, id=call.id or f"c{place:05}{index:03}") for index, call in numbered)
            waiting = [call.id for call in calls]
            paired.append(_Said(message._replace(tool_calls=calls), imitated))
        elif waiting:
            call_id = message.call_id if message.call_id in waiting else waiting[0]
            waiting.remove(call_id)
            paired.append(_Said(message._replace(call_id=call_id), False))
        else:
            raise ValueError("it has a tool's result that answers no call")
    return paired


def _won(record: dict[str, Any]) -> bool:
    try:
        return all(_is_on(record[key], f"its {key}") for key in OUTCOMES if record.get(key) is not None)
    except ValueError as error:
        raise ValueError(f"{error}. Keep the records to imitate yourself, and set wins_only=false") from None


def _is_on(value: Any, what: str) -> bool:
    written = str(value).strip().lower()
    if written not in ("0", "0.0", "false", "1", "1.0", "true"):
        raise ValueError(f"{what} is {value!r}, and only 0, 1, true and false can be obeyed")
    return written in ("1", "1.0", "true")


def _tool_call(value: Any) -> evoh.ToolCall:
    function = _function(value)
    arguments = function.get("arguments", function.get("parameters"))
    if arguments is None and (other := function.keys() - {"name", "arguments", "parameters", "id", "type"}):
        raise ValueError(f"a call has {min(other)!r} and no `arguments`")
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)
    call = evoh.ToolCall(evoh.Tool(function["name"]).name, text, str(value.get("id") or ""))
    call.parse()
    return call


def _tools(record: dict[str, Any]) -> tuple[evoh.Tool, ...]:
    tools = []
    for function in map(_function, _decoded(record.get("tools") or record.get("functions") or [])):
        parameters = _decoded(function.get("parameters") or function.get("input_schema") or {"properties": {}})
        if not isinstance(parameters, dict) or not parameters.keys() & {"type", "properties"}:
            raise ValueError(f"the parameters of the tool {function['name']!r} are not a JSON schema")
        parameters = parameters if "type" in parameters else {"type": "object"} | parameters
        tools.append(evoh.Tool(function["name"], function.get("description") or "", parameters))
    return tuple(tools)


def _as_called(calls: Iterable[evoh.ToolCall]) -> tuple[evoh.Tool, ...]:
    """For conversations that list no tools: each tool that they call, with the types that its arguments have."""
    seen: dict[str, dict[str, set[str]]] = {}
    for call in calls:
        types = seen.setdefault(call.name, {})
        for name, value in call.parse().items():
            types.setdefault(name, set()).add(json_type(value))
    return tuple(
        evoh.Tool(tool, "", {"type": "object", "properties": {name: _schema(sorted(types[name])) for name in types}})
        for tool, types in sorted(seen.items())
    )


def _schema(types: Sequence[str]) -> dict[str, Any]:
    return {"type": types[0]} if len(types) == 1 else {"anyOf": [{"type": each} for each in types]}


def _function(value: Any) -> dict[str, Any]:
    """A tool or a call, with or without OpenAI's wrapper."""
    function = value.get("function", value) if isinstance(value, dict) else None
    if not isinstance(function, dict):
        raise TypeError("a tool or a tool call is not a JSON object")
    if not isinstance(function.get("name"), str):
        raise TypeError("a tool or a tool call has no `name`")
    return function


def _decoded(value: Any) -> Any:
    """A data set may hold a list or an object as JSON text, since its shape varies between records."""
    return msgspec.json.decode(value.strip() or "[]") if isinstance(value, str) else value
