"""Decides what a failed call means. No other module reads a status code or a server's error message.

Servers report the same fault in different ways. For a prompt that is too long, vLLM sends 400, TGI sends 422 and
OpenRouter can send 200 with the error in the body. `classify` turns each of them into a `Fault` of one `Kind`.
"""

import enum
import re
from collections.abc import Iterable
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
    REDIRECTED = "A redirect is not followed, since the key and the prompt would go with it. Correct base_url."
    NOT_A_REPLY = "If every call ends so, check base_url and any proxy in between."
    ENDLESS = "Set the policy's max_tokens, and check that the server obeys it."
    CUT_BEFORE_ANSWER = "Set the policy's preferences to false."
    ONLY_REASONING = (
        "No action is read from thinking. If this model does not think, take the server's reasoning parser off, or set "
        "the policy's thinking to false."
    )
    STILL_THINKS = "Set the policy's thinking to null."
    PROMPT_TOO_LONG = "The prompt is too long."
    PROMPT_CUT = "Give the server a longer context. For Ollama, set OLLAMA_CONTEXT_LENGTH."
    MAX_TOKENS = "Lower the policy's max_tokens, or serve the model with a longer context."
    NO_SYSTEM_ROLE = "The model's chat template refuses these messages."
    NO_TOOLS = (
        "Turn tool calls on at the server (vLLM: --enable-auto-tool-choice --tool-call-parser NAME; llama.cpp: --jinja "
        "and a chat template with tools), or set method.prompt.calls=text."
    )
    NEEDS_RESPONSES = "Set the policy's api to responses and its send_seed to false, or set method.prompt.calls=text."
    BAD_TOOLS = "Correct the tool or the option that it names, or set method.prompt.calls=text."
    UNPARSED_CALL = "The server could not read what the model wrote. Check its chat template."
    NO_REASONING = "The server does not take a reply's reasoning back."
    CALL_IDS = "The server takes only call ids of nine letters and digits."
    STALE_THINKING = "Signed thinking is valid only for the same account, and after the same earlier messages."
    FILTERED = "The service's content filter stopped this prompt."
    REFUSED_OFTEN = "Refused turns would be scored as losses. Choose another model, or change the instructions."
    NO_CREDIT = "The account is out of credit or at its spending limit. Once that is mended, the same command goes on."
    BAD_KEY = "Put a valid key in {variable} and run again."
    NO_KEY = (
        "No key was sent: a vendor's key goes only to that vendor. Name the variable that holds this server's key, "
        "as in policy.api_key_env=MY_KEY."
    )
    FORBIDDEN = "Check that the key in {variable} may use this model."
    NO_MODEL = "Check the policy's model, and base_url: it ends in /v1 for `openai`, not for `anthropic`."
    REJECTED = "Correct what it names. `evoh check model` shows what a server takes."


RETRIED = frozenset({Kind.BUSY, Kind.BROKEN, Kind.TIMEOUT, Kind.UNREACHABLE, Kind.UNPARSED_CALL, Kind.ONLY_REASONING})
_USER_MUST_FIX = frozenset(
    {Kind.BAD_KEY, Kind.NO_KEY, Kind.FORBIDDEN, Kind.NO_MODEL, Kind.REDIRECTED, Kind.MAX_TOKENS, Kind.NO_SYSTEM_ROLE}
    | {Kind.NO_TOOLS, Kind.NEEDS_RESPONSES, Kind.BAD_TOOLS, Kind.ONLY_REASONING}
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
    r"max_tokens: \d+ > \d+|valid range of max_tokens",  # Anthropic, DeepSeek
)
_TOO_LONG = _any_of(
    r"context[_ ](length|size|window|limit)|(prompt|input) is too long|too many (input )?tokens",
    r"(maximum model|max_model)[_ ]len|longer than the (model|maximum)",  # vLLM, SGLang
    r"exceeds the maximum (allowed length|number of tokens)|maximum prompt length",  # SGLang, Gemini, xAI
    r"too large for model with \d+ maximum",  # Mistral
    r"`inputs` (must have less than|tokens \+ `max_new_tokens`)",  # TGI
)
_NO_SYSTEM_ROLE = _any_of(
    r"system (role|messages?|prompts?) (is |are )?not (supported|allowed)|does not support '?system",
    r"roles must alternate|only user and assistant roles|developer instruction is not enabled",
)
_BAD_KEY = _any_of(
    r"API key (not valid|expired)|pass a valid API key|missing (or invalid )?authorization header"
)  # Gemini
_UNKNOWN_FIELD = _any_of(
    r"unsupported|not (supported|permitted|allowed)|(unknown|unrecognized|unexpected) (name|field|param|variant|req)",
    r"input should be '",  # vLLM, for a value that an older version lacks
)
_UNPARSED_CALL = _any_of(r"^Failed to parse input at pos", r"^error parsing tool call")  # llama.cpp, Ollama
_ABOUT_TOOLS = {
    Kind.NEEDS_RESPONSES: _any_of(r"(use|only supported in) /?v1/responses"),  # OpenAI
    Kind.NO_TOOLS: _any_of(
        r"tool-call-parser|(tools|tool_choice) param requires",  # vLLM, llama.cpp
        r"not support (tools|tool use|(tool|function) call)|that support tool use",  # Ollama, OpenRouter
        r"\b(tools|tool use|(tool|function) call(s|ing))\W{0,2}(is|are|has) not (supported|been enabled)",
        r"(unsupported|unknown|unrecognized) (param|request argument)[\w ]*\W+tools\b",
    ),
    Kind.BAD_TOOLS: _any_of(r"invalid schema for function|^tools\.\d+\.|tool_choice|function_declarations"),
    Kind.CALL_IDS: _any_of(r"tool call id was .* with a length of 9"),  # Mistral
    Kind.STALE_THINKING: _any_of(
        r"invalid \W?signature\W? in \W?thinking|thinking\W? blocks .* cannot be modified",  # Anthropic
        r"encrypted content .*could not be verified|invalid_encrypted_content|without its required",  # OpenAI
        r"(missing an?|corrupted) thought.signature|reasoning_content.* must be passed back",  # Gemini, DeepSeek
    ),
    Kind.NO_REASONING: _any_of(r"messages.*reasoning.*(unsupported|not (permitted|allowed|supported))"),
}
_FILTERED = _any_of(
    r"content[_ ](filter|policy|management)|invalid_prompt|bio_policy|policy_violation|requires moderation|guardrail"
)
_NO_MODEL = _any_of(r"model_not_found|(invalid|unknown) model|not a valid model|model\b.*(not exist|not found)")

_STATUS_OF_TYPE = {"rate_limit_error": 429, "rate_limit_exceeded": 429, "overloaded": 429, "overloaded_error": 529}
_UNKNOWN_STATUS = 502
_GIVEN_UP = {"abort": 500, "aborted": 500, "error": 500, "insufficient_system_resource": 503}
"""The finish reasons of vLLM, SGLang, Mistral and DeepSeek that are faults, with the status that each stands for."""


class Fault(Exception):
    """One failed try. `what` continues a sentence about the server, as in "answered 429: slow down"."""

    def __init__(self, kind: Kind, what: str, *, wait: float | None = None, lost: bool = False) -> None:
        super().__init__(what)
        self.kind, self.what = kind, what
        self.wait = wait
        """Seconds that the server asked us to wait before the next try."""
        self.usage = None if lost else evoh.Usage()
        """What the server billed for the try. None if it may have billed a reply that never arrived."""

    def named(self, fields: Iterable[str]) -> set[str]:
        """Those of a request's fields that the server names as it rejects the request."""
        words = set(re.findall(r"\w+", self.what)) if self.kind is Kind.REJECTED else set()
        return words.intersection(fields)

    @property
    def is_about_a_field(self) -> bool:
        """Whether the server does not take a field at all, as opposed to disliking its value."""
        return bool(_UNKNOWN_FIELD.search(self.what))

    def as_error(self, server: str, advice: str, has_answered: bool) -> evoh.EvohError:
        """An `EpisodeError` costs one episode, and any other error stops the run."""
        message = f"{server} {self.what}\n{advice}"
        # The loop answers these with less history, which starts a conversation afresh and without its old thinking.
        if self.kind in (Kind.PROMPT_TOO_LONG, Kind.PROMPT_CUT, Kind.STALE_THINKING):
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
        return Fault(kind, f"refused the key, or needs one ({status}).")
    return Fault(kind, f"answered {status}: {quote(message)}", wait=wait)


def quote(text: str | bytes) -> str:
    """The start of what a service said, on one line."""
    start = text[:MOST_CHARACTERS_SEARCHED]
    words = (start if isinstance(start, str) else start.decode(errors="replace")).split()
    return " ".join(words)[:MOST_CHARACTERS_QUOTED] or "(nothing)"


def _kind(status: int, words: str) -> Kind:
    """The words come before the status, because servers send these faults under many statuses."""
    if status == 401 or _BAD_KEY.match(words):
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
        case {"detail": [*problems]} | {"message": {"detail": [*problems]}} if whole_body:  # FastAPI, Mistral
            # Validation errors repeat the input, whose words must not be taken for the server's.
            return {"message": str([(each.get("loc"), each.get("msg")) for each in problems if isinstance(each, dict)])}
        case {"object": "error"}:  # SGLang, Mistral, older vLLM
            return dict(data)
        case {"choices": [{"finish_reason": str(reason)}, *_]} if reason in _GIVEN_UP:
            return {"message": f"the server gave the reply up half way ({reason})", "code": _GIVEN_UP[reason]}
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
