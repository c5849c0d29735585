"""Splits sampled text into thinking, text and calls, with transformers' parser."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

import evoh
from evoh_train.messages import END_THINK, THINK
from evoh_train.response_templates import THINKING_FIELDS, Spec, has_channels, mended
from evoh_train.template import Opening

ANY_TYPE = ("object", "array", "number", "boolean", "null")
"""What an argument with no stated type may be read as, before it counts as a string."""
DEEPEST_REFERENCE = 16


class Reader:
    """Reads with one response template. The text that it is given has no end token."""

    def __init__(self, spec: Spec, end_tokens: Iterable[str]) -> None:
        from transformers.utils.chat_parsing.response_templates import load_response_template

        self._has_channels = has_channels(spec)
        self._template = load_response_template(mended(spec, end_tokens))
        # JSON has its own types. A cast would hide the model's mistake, which a server would not.
        self._needs_types = any(field.content == "xml-inline" for field in self._template.fields.values())

    def read(self, text: str, opening: Opening, tools: Sequence[evoh.Tool] = ()) -> evoh.Reply:
        """A call within thinking is only thought of."""
        if self._has_channels:
            return self._parsed(text, opening.prompt, tools)
        thought, closed, answer = text.partition(END_THINK)
        if not (opening.is_thinking or text.lstrip().startswith(THINK)):
            reply = self._parsed(text, "", tools)
            # A model may think without the opening tag, and then make the call that it has just drafted.
            if END_THINK not in reply.text and (closed or THINK not in reply.text):
                return reply
        return replace(self._parsed(answer, "", tools), reasoning=thought.replace(THINK, "", 1).strip())

    def _parsed(self, text: str, prefix: str, tools: Sequence[evoh.Tool]) -> evoh.Reply:
        """What cannot be parsed becomes a call without a name, which makes an invalid turn."""
        from transformers.utils.chat_parsing import parse_response

        typed: Any = [_with_plain_types(tool) for tool in tools] if self._needs_types else None
        try:
            parsed = parse_response(text, self._template, prefix=prefix, tools=typed)
        except (ValueError, TypeError, RecursionError):
            return evoh.Reply("", tool_calls=(evoh.ToolCall("", text),))
        reasoning = next((parsed[name] for name in THINKING_FIELDS if name in parsed), "")
        calls = tuple(_call(each, self._needs_types) for each in parsed.get("tool_calls", ()))
        return evoh.Reply(parsed.get("content", "").strip(), reasoning.strip(), tool_calls=calls)


def _with_plain_types(tool: evoh.Tool) -> dict[str, Any]:
    """The parser casts an argument in tags by its `type` alone, so references and the like are worked out for it."""
    properties = tool.parameters.get("properties") or {}
    types = {name: {"type": _types(schema, tool.parameters) or list(ANY_TYPE)} for name, schema in properties.items()}
    return {"name": tool.name, "parameters": {"properties": types}}


def _types(schema: Any, root: dict[str, Any], depth: int = 0) -> list[str]:
    if not isinstance(schema, dict) or depth > DEEPEST_REFERENCE:
        return []
    if stated := schema.get("type"):
        return ([stated] if isinstance(stated, str) else list(stated)) + ["null"] * bool(schema.get("nullable"))
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return [json_type(value) for value in values]
    parts = [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key) or ()]
    if str(reference := schema.get("$ref")).startswith("#"):
        target: Any = root
        for key in str(reference).split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        parts.append(target)
    # The parser takes "1" for a boolean, so numbers come first.
    return sorted((name for part in parts for name in _types(part, root, depth + 1)), key="boolean".__eq__)


def json_type(value: Any) -> str:
    names = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
    return names.get(type(value), "null")


def _call(parsed: Any, in_tags: bool) -> evoh.ToolCall:
    function = parsed.get("function", parsed) if isinstance(parsed, dict) else parsed
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return evoh.ToolCall("", _as_written(function))
    arguments = function.get("arguments", function.get("parameters"))
    if in_tags and isinstance(arguments, dict) and "" in arguments:
        arguments = "(an argument's tag is not closed)"
    return evoh.ToolCall(evoh.storable(function["name"]), _as_written({} if arguments is None else arguments))


def _as_written(value: Any) -> str:
    """Text is JSON that did not parse, or arguments that the model gave as JSON within a string."""
    return evoh.storable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
