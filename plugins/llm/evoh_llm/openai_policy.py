"""The policy `openai`: which of OpenAI's two APIs it calls, and how its options are spelt for each server."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import evoh
from evoh_llm import chat, responses
from evoh_llm.conversations import Json
from evoh_llm.faults import Fault, Kind
from evoh_llm.service import Api, ServicePolicy

MOST_STOP_STRINGS = 4
PLAIN_SAMPLING = {
    "top_p": 1.0,
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,  # vLLM, SGLang
    "repeat_penalty": 1.0,  # llama.cpp
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
"""Each of these turned off, as for a local model. A server would take them from the model's files or its own flags."""
NEEDS_RESPONSES_FOR_TOOLS, CACHES_AT_BREAKPOINTS = (5, 4), (5, 6)
"""The first versions of GPT that do."""

_GPT_VERSION = re.compile(r"(?:openai/)?gpt-(\d)(?:\.(\d+))?\b")
_CACHE_FIELDS = frozenset({"prompt_cache_options", "prompt_cache_key", "prompt_cache_breakpoint"})


@dataclass(kw_only=True)
class OpenAIPolicy(ServicePolicy):
    """OpenAI's models, or those of any server that speaks one of its APIs."""

    api: Literal["chat", "responses"] | None = None
    """By default `chat`, but `responses` for GPT-5.4 and later at OpenAI, and once a server asks for it."""
    thinking: bool | None = None
    """Turns a served model's thinking on or off. OpenAI's own models take `effort` instead."""
    effort: str | None = None
    """The reasoning effort, such as `none`, `low` or `high`."""
    send_seed: bool = False
    """Send each call's own seed, so that a server which honours it repeats its replies. Chat Completions only."""

    vendor = "openai"
    vendors_url = "https://api.openai.com/v1"
    vendors_models = re.compile(r"gpt-\d|o\d\b")
    models_path = "/models"
    valid_call_id = re.compile(r".+")
    option_of: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("max_completion_tokens", "max_output_tokens"), "max_tokens"),
        **dict.fromkeys(("seed", "random_seed"), "send_seed"),
        "chat_template_kwargs": "thinking",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.thinking is not None and self.hosted:
            raise ValueError("thinking is for a server named by base_url. For the hosted API, set effort.")
        if self.send_seed and self.api == "responses":
            raise ValueError("the Responses API takes no seed. Set send_seed=false, or api=chat.")
        found = _GPT_VERSION.match(self.model)
        self._version = (int(found[1]), int(found[2] or 0)) if found else (0, 0)
        self._is_vendors = self.hosted or bool(found or self.vendors_models.match(self.model))

    def signed(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def api_in_use(self) -> Api:
        if self.api or self.send_seed:
            return responses if self.api == "responses" else chat
        is_recent = self.hosted and self._version >= NEEDS_RESPONSES_FOR_TOOLS
        return responses if is_recent or self.quirks.needs_responses else chat

    def takes_preferences(self) -> bool:
        """Hosted reasoning models refuse them, and a model told to think needs room for it."""
        return not self.hosted and not self.thinking and self.effort in (None, "none")

    def may_think(self) -> bool:
        """Many served models think unless they are told not to."""
        if self.thinking or self.effort not in (None, "none"):
            return True
        return self.thinking is None and self.effort is None and not self.preferences

    def write(self, request: evoh.Request) -> Json:
        refused, caching = self.quirks.refused, self._caching(request.prompt)
        body = self.plain_sampling(request) | caching | self._thinking() | {"temperature": request.temperature}
        if self.api_in_use() is responses:
            effort = body.pop("reasoning_effort", None)
            body |= {"max_output_tokens": request.max_tokens, "reasoning": {"effort": effort} if effort else None}
            return responses.write_prompt(request.prompt, bool(caching)) | body
        # A server that lacks the newer name may ignore it, while OpenAI's models refuse the older one aloud.
        limit = "max_completion_tokens" if self._is_vendors or "max_tokens" in refused else "max_tokens"
        if limit in refused:
            limit = "max_tokens"
        body |= {
            limit: request.max_tokens,
            "stop": list(request.stop[:MOST_STOP_STRINGS]) or None,
            "random_seed" if "seed" in refused else "seed": request.seed if self.send_seed else None,
            "stream_options": {"include_usage": True} if self.stream and "stream_options" not in refused else None,
        }
        return chat.write_prompt(request.prompt, bool(caching)) | body

    def plain_sampling(self, request: evoh.Request) -> Json:
        if request.temperature is None or self._is_vendors:
            return {}
        chosen = {*self.extra_body, *self.quirks.refused, *(["top_p"] if self.top_p else [])}
        return {name: off for name, off in PLAIN_SAMPLING.items() if name not in chosen}

    def replaceable(self, body: Json) -> set[str]:
        fields = {"seed", "stream_options", "max_completion_tokens" if self._is_vendors else "max_tokens"} & body.keys()
        if _CACHE_FIELDS & body.keys() - self.extra_body.keys():
            fields |= _CACHE_FIELDS
        # The last way to say it must not be dropped, or the option would be ignored.
        spellings = self._spellings_of_thinking().keys()
        return fields | (spellings & body.keys() if len(spellings - self.quirks.refused) > 1 else set())

    def options_behind(self, fields: set[str]) -> set[str]:
        effort = "effort" if self.effort else "thinking"
        return super().options_behind({effort if name.startswith("reasoning") else name for name in fields})

    def tidy(self, sent: evoh.Request, body: Json, reply: evoh.Reply) -> evoh.Reply:
        quirks, has_answer = self.quirks, bool(reply.text.strip() or reply.tool_calls)
        quirks.has_kept_thinking_apart |= has_answer
        if not reply.reasoning.strip():
            return reply
        if self.thinking is False and "thinking" not in {*body, *quirks.refused, *self.extra_body}:
            raise Fault(Kind.STILL_THINKS, "thinks although thinking is off.")
        if reply.finish == "stop" and not has_answer and not self._is_vendors:
            # A reasoning parser files the whole reply as reasoning if the model never closes a think block.
            if self.thinking is False:
                quirks.note("a finished reply came as reasoning although thinking is off, so that is its text.")
                return evoh.Reply(reply.reasoning)
            if not quirks.has_kept_thinking_apart:
                raise Fault(Kind.ONLY_REASONING, "sent a finished reply as reasoning only.")
        elif self.thinking is False:
            quirks.warn("it thinks although thinking=false, in every spelling of that option.")
        return reply

    def _caching(self, prompt: evoh.Prompt) -> Json:
        """Left alone, these models cache a prompt only at its end. A prompt built anew each turn then never hits.

        A conversation does repeat its last request, so it keeps that implicit breakpoint beside ours.
        """
        if self._version < CACHES_AT_BREAKPOINTS or _CACHE_FIELDS & self.quirks.refused:
            return {}
        fixed = repr((prompt.system, prompt.tools)).encode()
        return {
            "prompt_cache_options": {"mode": "implicit" if prompt.messages else "explicit"},
            "prompt_cache_key": hashlib.sha256(fixed).hexdigest()[:32],
        }

    def _thinking(self) -> Json:
        """The chat template's flag alone, until that is refused or ignored, and then every other spelling too."""
        spellings = {
            name: each for name, each in self._spellings_of_thinking().items() if name not in self.quirks.refused
        }
        if "chat_template_kwargs" in spellings and not self.quirks.ignores_thinking:
            spellings = {"chat_template_kwargs": spellings["chat_template_kwargs"]}
        return spellings | ({"reasoning_effort": self.effort} if self.effort else {})

    def _spellings_of_thinking(self) -> Json:
        if self.thinking is None:
            return {}
        spellings: Json = {
            "chat_template_kwargs": {"enable_thinking": self.thinking},  # vLLM, SGLang, llama.cpp
            "thinking": {"type": "enabled" if self.thinking else "disabled"},  # DeepSeek
        }
        # Ollama, Gemini, Mistral
        return spellings if self.thinking or self.effort else spellings | {"reasoning_effort": "none"}
