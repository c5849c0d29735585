"""Reads native tool calls out of sampled text, with transformers' parser for response templates."""

import copy
import json
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

import evoh
from evoh_train.messages import END_THINK, THINK, thinking_apart, tool_schemas


class CallReader:
    """`opening` is a prompt as the chat template renders it, since its end may be the start of the reply."""

    def __init__(self, tokenizer: Any, opening: str) -> None:
        self._tokenizer, self._opening = tokenizer, opening
        self._template = _lenient(tokenizer.response_template or _known_template(tokenizer))
        _keep_whitespace(self._template["fields"].get("tool_calls", {}).get("content_args", {}))

    def read(self, text: str, tools: Sequence[evoh.Tool]) -> evoh.Reply:
        """A call within thinking is only thought of. Not every response template sees to that."""
        opens_thinking = self._opening.rstrip().endswith(THINK) or text.lstrip().startswith(THINK)
        if opens_thinking and END_THINK not in text:
            return evoh.Reply("", text.replace(THINK, "", 1).strip())
        reply = self._parsed(text, tools)
        if END_THINK in reply.text and not opens_thinking:
            # A model may think without the opening tag, and then make the call that it has just drafted.
            reasoning, _, answer = text.partition(END_THINK)
            return replace(self._parsed(answer, tools), reasoning=reasoning.strip())
        return reply

    def _parsed(self, text: str, tools: Sequence[evoh.Tool]) -> evoh.Reply:
        """What cannot be parsed becomes a call without a name, which makes an invalid turn."""
        try:
            parsed = self._tokenizer.parse_response(
                text, self._template, prefix=self._opening, tools=tool_schemas(tools)
            )
        except (ValueError, TypeError, RecursionError):
            reasoning, answer = thinking_apart(text)
            return evoh.Reply("", reasoning, tool_calls=(evoh.ToolCall("", answer),))
        reasoning = parsed.get("reasoning_content") or parsed.get("thinking") or ""
        calls = tuple(map(_call, parsed.get("tool_calls", ())))
        return evoh.Reply(parsed.get("content", "").strip(), reasoning, tool_calls=calls)


def _known_template(tokenizer: Any) -> Any:
    """Few models ship a response template. TRL has one for each chat template that it knows word for word."""
    from trl import chat_template_utils

    try:
        return chat_template_utils.add_response_schema(copy.copy(tokenizer)).response_template
    except ValueError:
        # Many models carry an edited copy of Qwen's chat template. `Chat` checks that their calls read back.
        return chat_template_utils.qwen3_template


def _lenient(template: dict[str, Any]) -> dict[str, Any]:
    """Keep broken JSON as text, so that it spoils one call and not the reply. Keep the text on both sides of a call."""
    template = copy.deepcopy(template)
    calls, content = (template["fields"].get(name, {}) for name in ("tool_calls", "content"))
    if calls.get("content") == "json":
        calls["content_args"] = calls.get("content_args", {}) | {"allow_non_json": True}
    if not content.get("repeats"):
        content |= {"repeats": True, "join": "\n"}
    return template


def _keep_whitespace(arguments: dict[str, Any]) -> None:
    """Arguments in tags would lose their indentation and last newline. Only the newline beside each tag is markup."""
    if arguments.get("value_parser") == {"name": "text"} and "tag_pattern" in arguments:
        arguments["value_parser"] = {"name": "text", "args": {"strip": False}}
        arguments["tag_pattern"] = arguments["tag_pattern"].replace(r"\s*(?P<value>.*?)\s*", r"\n?(?P<value>.*?)\n?")


def _call(parsed: Any) -> evoh.ToolCall:
    function = parsed.get("function", parsed) if isinstance(parsed, dict) else parsed
    if isinstance(function, str):
        return evoh.ToolCall("", _storable(function))
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return evoh.ToolCall("", _as_json(function))
    arguments = function.get("arguments")
    return evoh.ToolCall(_storable(function["name"]), _as_json({} if arguments is None else arguments))


def _as_json(value: Any) -> str:
    return _storable(json.dumps(value, ensure_ascii=False))


def _storable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()
