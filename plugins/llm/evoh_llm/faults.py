"""Decides what a failed call means. No other module reads a status code or a server's error message.

Servers report the same fault in different ways. For a prompt that is too long, vLLM sends 400, TGI sends 422 and
OpenRouter can send 200 with the error in the body. `classify` turns each of them into a `Fault` of one `Kind`.
"""

import enum
import re
from typing import Any

import msgspec

import evoh

MOST_CHARACTERS_QUOTED = 400
MOST_CHARACTERS_SEARCHED = 4000


class Kind(enum.Enum):
    """The kinds of fault, each with the advice that follows the server's own words."""

    BUSY = "Lower workers, or raise the policy's retries."
    BROKEN = "If it goes on, look at the server's log."
    TIMEOUT = "Raise the policy's timeout, or lower workers."
    UNREACHABLE = "Start the server, or correct base_url."
    NOT_A_REPLY = "If every call ends so, check base_url and any proxy in between."
    ENDLESS = "Set the policy's max_tokens, and check that the server obeys it."
    CUT_BEFORE_ANSWER = "Set the policy's preferences to false."
    PROMPT_TOO_LONG = "The prompt is too long."
    MAX_TOKENS = "Lower the policy's max_tokens, or serve the model with a longer context."
    NO_SYSTEM_ROLE = "The model's chat template refuses these messages."
    NO_TOOLS = (
        "Turn tool calls on at the server (vLLM: --enable-auto-tool-choice --tool-call-parser NAME; llama.cpp: --jinja "
        "and a chat template with tools), or set method.prompt.calls=text."
    )
    TOOLS_WITH_EFFORT = "Set the policy's effort to none, or keep the reasoning and set method.prompt.calls=text."
    BAD_TOOLS = "Correct the tool or the option that it names, or set method.prompt.calls=text."
    UNPARSED_CALL = "The server could not read what the model wrote. Check its chat template."
    NO_REASONING = "The server does not take a reply's reasoning back."
    STALE_THINKING = "Signed thinking is valid only for the same account, and after the same earlier messages."
    FILTERED = "The service's content filter stopped this prompt."
    REFUSED_OFTEN = "Refused turns would be scored as losses. Choose another model, or change the instructions."
    NO_CREDIT = "The account is out of credit or at its spending limit. Once that is mended, the same command goes on."
    BAD_KEY = "Put a valid key in {variable} and run again."
    FORBIDDEN = "Check that the key in {variable} may use this model."
    NO_MODEL = "Check the policy's model, and base_url: it ends in /v1 for `openai`, not for `anthropic`."
    REJECTED = "Correct the policy's option that it names, or set that option to null."


RETRIED = frozenset({Kind.BUSY, Kind.BROKEN, Kind.TIMEOUT, Kind.UNREACHABLE, Kind.UNPARSED_CALL})
_USER_MUST_FIX = frozenset(
    {Kind.BAD_KEY, Kind.FORBIDDEN, Kind.NO_MODEL, Kind.MAX_TOKENS, Kind.NO_SYSTEM_ROLE}
    | {Kind.NO_TOOLS, Kind.TOOLS_WITH_EFFORT, Kind.BAD_TOOLS}
)
_STOPS_THE_RUN = frozenset({Kind.NO_CREDIT, Kind.UNREACHABLE, Kind.REFUSED_OFTEN})


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_NO_CREDIT = _any_of(
    r"insufficient_quota|billing_(hard_limit|not_active)",  # OpenAI
    r"credit balance|billing_(error|required)|spend_limit_reached|API usage limits",  # Anthropic
    r"key limit exceeded",  # OpenRouter
)
_MAX_TOKENS = _any_of(
    r"cannot be greater than max_model_len",  # vLLM
    r"supports at most \d+ completion tokens",  # SGLang, OpenAI
    r"(?<!\+ )`max_new_tokens` must be <=",  # TGI
    r"max_tokens: \d+ > \d+",  # Anthropic
)
_TOO_LONG = _any_of(
    r"context[_ ](length|size|window|limit)|(prompt|input) is too long|too many (input )?tokens",
    r"(maximum model|max_model)[_ ]len|longer than the (model|maximum)",  # vLLM, SGLang
    r"exceeds the maximum (allowed length|number of tokens)|maximum prompt length",  # SGLang, Gemini, xAI
    r"`inputs` (must have less than|tokens \+ `max_new_tokens`)",  # TGI
)
_NO_SYSTEM_ROLE = _any_of(
    r"system (role|messages?|prompts?) (is |are )?not (supported|allowed)|does not support '?system",
    r"roles must alternate|only user and assistant roles|developer instruction is not enabled",
)
_UNPARSED_CALL = _any_of(r"^Failed to parse input at pos", r"^error parsing tool call")  # llama.cpp, Ollama
_ABOUT_TOOLS = {
    Kind.TOOLS_WITH_EFFORT: _any_of(r"tools with reasoning_effort are not supported"),  # OpenAI
    Kind.NO_TOOLS: _any_of(
        r"tool-call-parser|(tools|tool_choice) param requires",  # vLLM, llama.cpp
        r"not support (tools|tool use|(tool|function) call)|that support tool use",  # Ollama, OpenRouter
        r"(tools|tool use|(tool|function) call(s|ing))\W{0,2}(is|are|has) not (supported|been enabled)",
        r"(unsupported|unknown|unrecognized) (param|request argument)[\w ]*\W+tools\b",
    ),
    Kind.BAD_TOOLS: _any_of(r"invalid schema for function|^tools\.\d+\.|tool_choice"),  # OpenAI, Anthropic
    Kind.STALE_THINKING: _any_of(r"invalid \W?signature\W? in \W?thinking|thinking\W? blocks .* cannot be modified"),
    Kind.NO_REASONING: _any_of(r"messages.*reasoning.*(unsupported|not (permitted|allowed|supported))"),
}
_FILTERED = _any_of(r"content[_ ](filter|policy|management)|invalid_prompt|requires moderation|guardrail")
_NO_MODEL = _any_of(r"model_not_found|(invalid|unknown) model|not a valid model|model\b.*(not exist|not found)")

_STATUS_OF_TYPE = {"rate_limit_error": 429, "rate_limit_exceeded": 429, "overloaded": 429, "overloaded_error": 529}
_UNKNOWN_STATUS = 502


class Fault(Exception):
    """One failed try. `what` continues a sentence about the server, as in "answered 429: slow down"."""

    def __init__(self, kind: Kind, what: str, *, wait: float | None = None, lost: bool = False) -> None:
        super().__init__(what)
        self.kind, self.what = kind, what
        self.wait = wait
        """Seconds that the server asked us to wait before the next try."""
        self.usage = None if lost else evoh.Usage()
        """What the server billed for the try. None if it may have billed a reply that never arrived."""

    def as_error(self, server: str, variable: str | None, has_answered: bool) -> evoh.EvohError:
        """An `EpisodeError` costs one episode, and any other error stops the run."""
        advice = self.kind.value.format(variable=variable or "the variable that api_key_env names")
        message = f"{server} {self.what}\n{advice}"
        # The loop answers both with less history, which starts a conversation afresh and without its old thinking.
        if self.kind in (Kind.PROMPT_TOO_LONG, Kind.STALE_THINKING):
            return evoh.PromptTooLong(message)
        # A server that has accepted other requests objects to this prompt, and not to the policy's options.
        if self.kind in _USER_MUST_FIX or (self.kind is Kind.REJECTED and not has_answered):
            return evoh.InputError(message)
        return evoh.EvohError(message) if self.kind in _STOPS_THE_RUN else evoh.EpisodeError(message)


def classify(status: int, body: bytes, wait: float | None = None) -> Fault | None:
    """The fault that a response reports, or None if it reports none. `wait` is its `Retry-After` header."""
    error = _error_in(body, whole_body=status >= 300)
    if status < 300:
        if body.lstrip().startswith(b"{") and not body.rstrip().endswith(b"}"):
            return Fault(Kind.BROKEN, f"broke off its response: {quote(body)}", lost=True)
        if error is None:
            return None
        status = _status_in(error)
    message = _message_of(error) if error else body.decode(errors="replace")
    labels = _labels_of(error) if error else ""
    kind = _kind(status, f"{message[:MOST_CHARACTERS_SEARCHED]} {labels}")
    if kind is Kind.BAD_KEY:
        # Services quote parts of the key in this message.
        return Fault(kind, "refused the key, or needs one (401).")
    return Fault(kind, f"answered {status}: {quote(message)}", wait=wait)


def quote(text: str | bytes) -> str:
    """The start of what a service said, on one line."""
    start = text[:MOST_CHARACTERS_SEARCHED]
    words = (start if isinstance(start, str) else start.decode(errors="replace")).split()
    return " ".join(words)[:MOST_CHARACTERS_QUOTED] or "(nothing)"


def _kind(status: int, words: str) -> Kind:
    """The words come before the status, because servers send these faults under many statuses."""
    if status == 401:
        return Kind.BAD_KEY
    if status == 402:
        # OpenRouter also sends 402 when the credit is only held by calls in flight.
        return Kind.BUSY if "in_flight_budget" in words else Kind.NO_CREDIT
    if _UNPARSED_CALL.search(words):  # First, since the rest of this message is the model's text.
        return Kind.UNPARSED_CALL
    if _NO_CREDIT.search(words):
        return Kind.NO_CREDIT
    if status == 429:
        return Kind.BUSY
    if _MAX_TOKENS.search(words):
        return Kind.MAX_TOKENS
    if status == 413 or _TOO_LONG.search(words):
        return Kind.PROMPT_TOO_LONG
    for kind, pattern in _ABOUT_TOOLS.items():
        if pattern.search(words):
            return kind
    if _NO_SYSTEM_ROLE.search(words):
        return Kind.NO_SYSTEM_ROLE
    if _FILTERED.search(words):
        return Kind.FILTERED
    if status == 403:
        return Kind.FORBIDDEN
    if status in (503, 529):
        return Kind.BUSY
    # TGI sends 424 when a shard fails. llama.cpp sends 501 for a feature that it lacks.
    if status in (408, 409, 424) or (status >= 500 and status != 501):
        return Kind.BROKEN
    return Kind.NO_MODEL if status in (404, 405) or _NO_MODEL.search(words) else Kind.REJECTED


def _error_in(body: bytes, whole_body: bool) -> dict[str, Any] | None:
    """The error object of a JSON body, wherever this server puts it."""
    try:
        data = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None
    match data:
        case {"error": {**error}} | [{"error": {**error}}] | {"choices": [{"error": {**error}}, *_]} if error:
            return {str(key): value for key, value in error.items()}
        case {"error": str(message)} if message:  # TGI, Ollama
            return {"message": message, "type": data.get("error_type", "")}
        case {"object": "error"}:  # SGLang, older vLLM
            return dict(data)
        case {"choices": [{"finish_reason": "abort" | "error" as reason}, *_]}:
            return {"message": f"the server gave the reply up half way ({reason})"}
        case {"detail": [*problems]} if whole_body:
            # FastAPI's validation errors repeat the input, whose words must not be taken for the server's.
            return {"message": str([(each.get("loc"), each.get("msg")) for each in problems if isinstance(each, dict)])}
    return None


def _message_of(error: dict[str, Any]) -> str:
    metadata = error.get("metadata")
    # OpenRouter's own message is only "Provider returned error".
    upstream = metadata.get("raw", "") if isinstance(metadata, dict) else ""
    return f"{error.get('message') or error} {upstream}".strip()


def _labels_of(error: dict[str, Any]) -> str:
    """The fields that name the fault. Others may repeat the prompt."""
    metadata = error.get("metadata")
    source = metadata.get("limit_source") if isinstance(metadata, dict) else ""
    return " ".join(map(str, [source, *(error.get(key) for key in ("code", "type", "error_code", "details"))]))


def _status_in(error: dict[str, Any]) -> int:
    """The status that an error inside a 200 response stands for."""
    code = str(error.get("code"))
    if re.fullmatch(r"[45][0-9][0-9]", code):
        return int(code)
    return _STATUS_OF_TYPE.get(code) or _STATUS_OF_TYPE.get(str(error.get("type")), _UNKNOWN_STATUS)
