"""Finds the response template with which transformers reads a model's replies, and mends what it would misread."""

import copy
import re
from collections.abc import Iterable, Iterator
from typing import Any

from evoh_train.template import ANSWER, ANSWERING, CALL, CALLING, Template

Spec = dict[str, Any]

THINKING_FIELDS = ("reasoning_content", "thinking", "reasoning")

_JSON_STRING = r'"(?:\\.|[^"\\\n])*"'
_NAMED_GROUP = re.compile(r"\(\?P<\w+>")
_HARMONY_MESSAGE = r"\s*(?:<\|constrain\|>)?\w*\s*<\|message\|>"
_HARMONY = {
    "thinking": rf"<\|channel\|>(?:analysis|commentary){_HARMONY_MESSAGE}",
    "content": rf"<\|channel\|>final{_HARMONY_MESSAGE}",
    "tool_calls": r"(?:to=(?:functions\.)?(?P<name>[^\s<]+)\s*<\|channel\|>\w+"
    rf"|<\|channel\|>\w+\s+to=(?:functions\.)?(?P<name>[^\s<]+)){_HARMONY_MESSAGE}",
}
"""gpt-oss writes more forms than its chat template does: the recipient may follow the channel, for one."""
_PYTHON_CALLS = {
    "open": "<|tool_call_start|>",
    "close": "<|tool_call_end|>",
    "content": "python-call-list",
    "transform_each": True,
    "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{arguments}"}},
}
"""TRL's patterns for LFM take ", f(x)" in prose for a call, and leave a string's escapes in its value."""


def known(template: Template) -> Spec | None:
    """The tokenizer's own. Few have one, but TRL has one for each chat template that it knows word for word."""
    tokenizer = template.tokenizer
    if tokenizer.response_template or template.is_plain:
        return tokenizer.response_template or None
    from trl.chat_template_utils import add_response_schema

    try:
        return dict(add_response_schema(copy.copy(tokenizer)).response_template)
    except ValueError:
        return None


def candidates(template: Template, own: Spec | None) -> Iterator[Spec]:
    """For calls, best first. Many models carry an edited copy of a chat template that TRL knows."""
    if own:
        yield own
    from trl import chat_template_utils as trl

    yield from (each for name, each in vars(trl).items() if name.endswith("_template") and isinstance(each, dict))
    yield derived(template, with_tools=True)


def derived(template: Template, with_tools: bool) -> Spec:
    """What the chat template itself shows: the marks around thinking, and around a call's name and JSON arguments."""
    opening = template.opening(with_tools)
    fields: Spec = {"content": {}}
    if marks := opening.around_thinking:
        start, end = (_loosely(mark) for mark in marks)
        fields["thinking"] = {"open_pattern": start or r"\A", "close_pattern": end}
    written = template.trial([*opening.messages, CALLING], opening.tools).removeprefix(opening.before_answer)
    ending = template.trial([*opening.messages, ANSWERING], opening.tools).rpartition(ANSWER)[2]
    parts = re.fullmatch(rf"(.*\S.*){CALL.name}(.*){re.escape(CALL.arguments)}(.*)", written, re.DOTALL)
    if with_tools and parts:
        start, middle, end = map(_loosely, (parts[1], parts[2], parts[3].removesuffix(ending)))
        fields["tool_calls"] = {
            "open_pattern": rf"{start}\s*(?P<name>[\w.-]+)\s*{middle}",
            "close_pattern": end or f"(?={start})",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
        }
    return {"start_anchor_pattern": r"\Z", "fields": fields}


def has_channels(spec: Spec) -> bool:
    """Whether the thinking is marked otherwise than by think tags, which evoh's own reply format has too."""
    return any("</think>" not in str(spec["fields"][name]) for name in THINKING_FIELDS if name in spec["fields"])


def mended(spec: Spec, end_tokens: Iterable[str]) -> Spec:
    """For text without its end token. Think tags are left to the caller."""
    spec, channels = copy.deepcopy(spec), has_channels(spec)
    fields = spec["fields"]
    if fields.get("thinking", {}).get("open") == "<|channel|>analysis<|message|>":
        for name, pattern in _HARMONY.items():
            fields[name] = {key: value for key, value in fields[name].items() if not key.startswith(("open", "close"))}
            fields[name] |= {"open_pattern": pattern, "close": "<|end|>"}
    if "tool_call_start" in fields.get("tool_calls", {}).get("open_pattern", ""):
        fields["tool_calls"] = dict(_PYTHON_CALLS)
    for name in (*THINKING_FIELDS, "content"):
        if name in THINKING_FIELDS and not channels:
            fields.pop(name, None)
        elif name in fields and not fields[name].get("repeats"):
            # Otherwise only the last stretch is kept, such as the text after a call.
            fields[name] |= {"repeats": True, "join": "\n"}
    if not fields.get("content", {}).keys() & {"open", "open_pattern"}:
        fields["content"] = {"repeats": True, "join": "\n"}
    if "tool_calls" in fields:
        _mend_calls(fields["tool_calls"], end_tokens)
    return spec


def _mend_calls(field: Spec, end_tokens: Iterable[str]) -> None:
    options, values = field.setdefault("content_args", {}), []
    if field.get("content") == "json":
        # Broken JSON then spoils one call, and not the reply.
        options["allow_non_json"] = True
        values = [f"{re.escape(start)}.*?{re.escape(end)}" for start, end in options.get("string_delims", ())]
        values = values or [_JSON_STRING]
    elif options.get("value_parser") == {"name": "text"} and (start := options["tag_pattern"].split("(?P<key>")[0]):
        # Only the newline beside each tag is markup. Code would lose its indentation and its last newline.
        options["value_parser"] = {"name": "text", "args": {"strip": False}}
        tag = options["tag_pattern"].replace(r"\s*(?P<value>.*?)\s*", r"\n?(?P<value>.*?)\n?")
        tag = tag.replace("(?P<value>.*?)", f"(?P<value>(?:(?!{start}).)*?)")
        # A tag that is never closed would be dropped, and the call run without it. It gets an empty name instead.
        options["tag_pattern"], values = f"{tag}|{start}(?P<key>)(?P<value>)", [_NAMED_GROUP.sub("(?:", tag)]
    if start := field.get("open_pattern"):
        # A tool's name may have hyphens, and Llama may begin its bare JSON with the call's type.
        start = start.replace(r"(?P<name>\w+)", r"(?P<name>[\w-]+)")
        field["open_pattern"] = start.replace(r'\{"name":', r'\{\s*(?:"type":\s*"function",\s*)?"name":')
    if isinstance(field.get("close"), str):
        field["close_pattern"] = re.escape(field.pop("close"))
    if close := field.get("close_pattern"):
        for token in end_tokens:
            close = close.replace(re.escape(token), r"\s*\Z")
        # A closing mark within an argument closes nothing.
        field["close_pattern"] = "".join(f"{value}(*SKIP)(*FAIL)|" for value in values) + close


def _loosely(markup: str) -> str:
    """A pattern for this markup with any spacing."""
    return r"\s*".join(map(re.escape, markup.split()))
