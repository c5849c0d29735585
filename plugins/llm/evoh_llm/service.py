"""The way from a request to a checked reply, with its retries. Both policies share it."""

import asyncio
import random
import re
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from msgspec.structs import replace

import evoh
from evoh_llm.connection import Connection, Response
from evoh_llm.conversations import acceptable, without_system
from evoh_llm.faults import RETRIED, Fault, Kind, classify, quote
from evoh_llm.options import ServiceOptions
from evoh_llm.quirks import Quirks, cut_by_server, has_unparsed_calls

CHARACTERS_PER_TOKEN = 3
"""For a server that reports no usage. Prose has about four, so the estimate errs towards a higher cost."""
RETRIES, RETRIES_WHEN_BUSY = 5, 15
FIRST_WAIT, LONGEST_BACKOFF, LONGEST_WAIT = 0.5, 60.0, 600.0
"""In seconds. The wait doubles with each retry, unless the server names one."""
ONLY_WITH_TOOLS = ("tool_choice", "parallel_tool_calls")
"""Fields of `extra_body` that services refuse in a request without tools, such as a consolidator's."""


@dataclass(kw_only=True)
class ServicePolicy(ServiceOptions):
    """A model behind an HTTP API. Subclasses write and read one protocol."""

    path: ClassVar[str]
    models_path: ClassVar[str]
    valid_call_id: ClassVar[re.Pattern[str]]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._connection: Connection | None = None
        self._quirks = Quirks(self.model)
        self._probing = asyncio.Lock()

    @abstractmethod
    def takes_preferences(self) -> bool:
        """The default of `preferences`."""

    @abstractmethod
    def write(self, request: evoh.Request) -> dict[str, Any]:
        """The request's body. Its temperature and length are final, and fields that are None get dropped."""

    @abstractmethod
    def read(self, body: bytes) -> evoh.Reply:
        """The reply without its usage. Raise `ValueError` for anything that is not a reply."""

    @abstractmethod
    def read_usage(self, body: bytes) -> evoh.Usage:
        """The tokens that a response reports, even one that failed. Raise `ValueError` if they cannot be read."""

    @abstractmethod
    def refusal_reason(self, body: bytes) -> str:
        """Why the service refused, as far as it says."""

    @abstractmethod
    def may_think(self) -> bool:
        """Whether replies may start with thinking, which a stop string would cut."""

    @abstractmethod
    def tidy(self, sent: evoh.Request, reply: evoh.Reply) -> evoh.Reply:
        """Correct a reply for the quirks of this protocol's servers, or warn about them."""

    async def reply(self, request: evoh.Request) -> evoh.Reply:
        if request.prompt.tools and "tools" in self.extra_body:
            raise evoh.InputError("The policy's extra_body.tools would replace the method's tools. Remove it.")
        connection, meter, retries = self._connect(), evoh.Meter.current(), 0
        while True:
            await meter.reserve()
            sent = self._as_sent(request)
            try:
                return await self._try(connection, request, sent)
            except Fault as fault:
                if fault.usage is None or fault.usage.tokens:
                    meter.charge(fault.usage)
                if self._work_around(fault, request, sent):
                    continue
                if retries >= self._retries_after(fault):
                    raise await self._error(connection, fault, retries) from None
                backoff = min(FIRST_WAIT * 2 ** min(retries, 20), LONGEST_BACKOFF) * random.uniform(0.75, 1)
                await asyncio.sleep(backoff if fault.wait is None else min(fault.wait, LONGEST_WAIT))
                retries += 1

    def worst_case(self, request: evoh.Request) -> evoh.Usage:
        longest = self._without_preferences(request).max_tokens
        limits = [longest, self.extra_body.get("max_tokens"), self.extra_body.get("max_completion_tokens")]
        longest = max((limit for limit in limits if isinstance(limit, int)), default=None)
        prompt, choices = acceptable(request.prompt, self.valid_call_id), self.extra_body.get("n")
        worst = super().worst_case(replace(request, prompt=prompt, max_tokens=longest))
        # The whole prompt may be written to the service's cache, which can cost more than reading it.
        written = replace(worst, input_tokens=0, cache_write_tokens=worst.input_tokens)
        worst = max(worst, written, key=lambda usage: self.price(usage) or 0.0)
        return replace(worst, output_tokens=worst.output_tokens * choices) if isinstance(choices, int) else worst

    async def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            await connection.close()

    def _connect(self) -> Connection:
        if self._connection is None:
            self.check()
            for warning in self.warnings():
                evoh.say(f"warning: {warning}")
            self._connection = Connection(self.sdk, self._url, self.api_key_env, self.timeout)
        return self._connection

    async def _try(self, connection: Connection, request: evoh.Request, sent: evoh.Request) -> evoh.Reply:
        """Send the request once. A `Fault` carries the tokens that the server billed for it."""
        response = await connection.post(self.path, self._body(sent))
        usage = self._reported_usage(response.body)
        try:
            reply = self._read_response(sent, response, usage)
            connection.has_answered = True
            usage = self._with_estimates(sent, reply)
            if sent.prompt.tools and not self.hosted:
                await self._check_tool_support(connection, sent, reply)
            return self._checked(request, sent, reply, response.body, usage)
        except Fault as fault:
            if usage.tokens:
                fault.usage = self._priced(usage)
            raise

    def _read_response(self, sent: evoh.Request, response: Response, usage: evoh.Usage) -> evoh.Reply:
        if fault := classify(response.status, response.body, response.wait):
            # Once the server has shown that it reads calls, this one is the model's mistake, and a retry would hide it.
            if fault.kind is Kind.UNPARSED_CALL and sent.prompt.tools and self._quirks.has_parsed_a_call:
                self._quirks.warn("the server could not read a tool call, which counts as a malformed reply.")
                return evoh.Reply("", usage=usage, tool_calls=(evoh.ToolCall("", fault.what),))
            raise fault
        try:
            reply = self.read(response.body)
        except (ValueError, RecursionError):
            raise Fault(Kind.NOT_A_REPLY, f"sent something that is not a reply: {quote(response.body)}") from None
        # Some servers say that a reply ended in calls even if the limit cut the last one, and close its JSON.
        if reply.tool_calls and reply.finish == "stop" and usage.output_tokens == sent.max_tokens:
            reply = replace(reply, finish="length")
        # Signatures are long, and a plain prompt's reply is never sent back.
        return replace(reply, usage=usage, blocks=reply.blocks if sent.prompt.messages or sent.prompt.tools else ())

    async def _check_tool_support(self, connection: Connection, sent: evoh.Request, reply: evoh.Reply) -> None:
        """A server may accept tools and ignore them. Its replies without calls must not count against the model."""
        quirks = self._quirks
        quirks.has_parsed_a_call |= bool(reply.tool_calls)
        if quirks.has_parsed_a_call:
            return
        if has_unparsed_calls(sent, reply):
            raise Fault(Kind.NO_TOOLS, "left the model's tool call in the reply's text.")
        async with self._probing:
            if quirks.drops_tools is None:
                quirks.drops_tools = await self._drops_tools(connection, sent, reply.usage)
        if quirks.drops_tools:
            raise Fault(Kind.NO_TOOLS, "does not show the tools to the model: a prompt is as long without them.")

    async def _drops_tools(self, connection: Connection, sent: evoh.Request, with_tools: evoh.Usage) -> bool | None:
        """Ask for one token without the tools, and compare the prompts' lengths. None means to try again later."""
        if not (length := with_tools.tokens - with_tools.output_tokens):
            return False
        probe = self._body(replace(sent, prompt=replace(sent.prompt, tools=()), max_tokens=1))
        probe.pop("thinking", None)  # Anthropic's budget must be below the limit.
        try:
            response = await connection.post(self.path, probe)
        except Fault as fault:
            if fault.usage is None:
                evoh.Meter.current().charge(None)
            return None
        if (usage := self._reported_usage(response.body)).tokens:
            evoh.Meter.current().charge(self._priced(usage))
        objection = classify(response.status, response.body)
        return None if objection and objection.kind in RETRIED else usage.tokens - usage.output_tokens == length

    def _checked(
        self, request: evoh.Request, sent: evoh.Request, reply: evoh.Reply, body: bytes, billed: evoh.Usage
    ) -> evoh.Reply:
        reported = reply.usage
        if self._cut_before_answer(sent, reply):
            raise Fault(Kind.CUT_BEFORE_ANSWER, "stopped before its answer.")
        # A model that spent tokens on saying nothing has failed its turn. With none spent, the service has.
        said = reply.text.strip() or reply.reasoning or reply.tool_calls
        if reply.finish == "stop" and not (said or reported.output_tokens):
            raise Fault(Kind.NOT_A_REPLY, "sent an empty reply.")
        self._quirks.count_refusal(sent.role, self.refusal_reason(body) if reply.finish == "refusal" else None)
        reply = self.tidy(sent, reply)
        # Not every service is sent the stop strings, or obeys them.
        if (end := request.end_of(reply.text)) is not None and reply.finish != "refusal" and not reply.tool_calls:
            reply = replace(reply, text=reply.text[:end], finish="stop")
        # A turn that the server's context cut short is asked again with less history.
        if sent.situation and cut_by_server(sent, reply.finish, reported) and not evoh.read_reply(reply).action:
            raise Fault(Kind.PROMPT_TOO_LONG, "cut the reply off well before max_tokens, so its context seems full.")
        self._quirks.notice_limits(sent, reply.finish, reported)
        return replace(reply, usage=self._priced(billed))

    def _cut_before_answer(self, sent: evoh.Request, reply: evoh.Reply) -> bool:
        """Whether a method's stop string or short limit ended the reply while the model was still thinking."""
        if reply.finish == "refusal" or reply.tool_calls or evoh.split_thinking(reply.text)[1].strip():
            return False
        shortened = sent.max_tokens is not None and (self.max_tokens is None or sent.max_tokens < self.max_tokens)
        return shortened if reply.finish == "length" else bool(sent.stop)

    def _work_around(self, fault: Fault, request: evoh.Request, sent: evoh.Request) -> bool:
        """Learn to leave out the part of the request that caused the fault, if that part is optional."""
        if fault.kind is Kind.CUT_BEFORE_ANSWER:
            self._quirks.thinks_unasked = True
            self._quirks.warn("a method's stop string or length cut a reply before its answer, so neither is sent now.")
            return True
        if fault.kind is Kind.NO_SYSTEM_ROLE and sent.prompt.system:
            self._quirks.refuses_system_role = True
            self._quirks.warn("it refuses a system message, so the instructions go at the start of the user message.")
            return True
        if fault.kind is Kind.NO_REASONING and any(message.blocks for message in sent.prompt.messages):
            self._quirks.refuses_reasoning = True
            self._quirks.warn("it refuses the reasoning of its earlier replies, so that is no longer sent back.")
            return True
        if fault.kind is Kind.STALE_THINKING:
            self._quirks.warn("it refused the signed thinking in a conversation, which starts afresh without it.")
        if fault.kind in (Kind.REJECTED, Kind.MAX_TOKENS):
            # A gateway at base_url may stand for a model that takes no sampling preferences.
            body, plain = self._body(sent), self._body(replace(self._without_preferences(request), prompt=sent.prompt))
            if any(name in fault.what for name in body if body[name] != plain.get(name)):
                self._quirks.refuses_preferences = True
                self._quirks.warn("it refuses the method's sampling preferences, so they are no longer sent.")
                return True
        return False

    def _retries_after(self, fault: Fault) -> int:
        if fault.kind not in RETRIED:
            return 0
        default = RETRIES_WHEN_BUSY if fault.kind is Kind.BUSY else RETRIES
        return default if self.retries is None else self.retries

    async def _error(self, connection: Connection, fault: Fault, retries: int) -> evoh.EvohError:
        server = f"{self.model} at {connection.url}"
        if retries:
            fault.what += f" (after {retries} retries)"
        if fault.kind is Kind.NO_MODEL:
            served = await connection.served_models(self.models_path)
            if served and self.model not in served:
                hint = f"Set the policy's model to one it serves. {server} {fault.what}"
                return evoh.unknown("model", self.model, served, hint)
        return fault.as_error(server, self.api_key_env, connection.has_answered)

    def _as_sent(self, request: evoh.Request) -> evoh.Request:
        """The request with the prompt, temperature, length and stop strings that this server is really sent."""
        sent, quirks = self._without_preferences(request), self._quirks
        wanted = self.takes_preferences() if self.preferences is None else self.preferences
        if wanted and not quirks.refuses_preferences:
            if request.temperature is not None:
                sent = replace(sent, temperature=request.temperature)
            if not quirks.thinks_unasked:
                stop = () if self.may_think() or request.prompt.tools else request.stop
                sent = replace(sent, max_tokens=request.max_tokens or self.max_tokens, stop=stop)
        prompt = acceptable(request.prompt, self.valid_call_id)
        if quirks.refuses_system_role and prompt.system:
            prompt = without_system(prompt)
        if quirks.refuses_reasoning:
            prompt = replace(prompt, messages=tuple(replace(message, blocks=()) for message in prompt.messages))
        return replace(sent, prompt=prompt)

    def _without_preferences(self, request: evoh.Request) -> evoh.Request:
        # Thinking would use up a short limit, so a preference may only raise ours.
        longest = self.max_tokens and max(self.max_tokens, request.max_tokens or 0)
        return replace(request, temperature=self.temperature, max_tokens=longest, stop=())

    def _body(self, sent: evoh.Request) -> dict[str, Any]:
        body = {"model": self.model, "top_p": self.top_p, "stream": self.stream or None} | self.write(sent)
        for name, value in self.extra_body.items():
            both_mappings = isinstance(value, dict) and isinstance(body.get(name), dict)
            body[name] = body[name] | value if both_mappings else value
        unsent = () if body.get("tools") else ONLY_WITH_TOOLS
        return {name: value for name, value in body.items() if value is not None and name not in unsent}

    def _reported_usage(self, body: bytes) -> evoh.Usage:
        try:
            return self.read_usage(body)
        except (ValueError, RecursionError):
            return evoh.Usage()

    def _with_estimates(self, sent: evoh.Request, reply: evoh.Reply) -> evoh.Usage:
        """The reply's usage. A count that the server left out is estimated from the text."""
        usage, written = reply.usage, reply.message.whole_text
        if not written:
            return usage
        if usage.tokens == usage.output_tokens:
            usage = replace(usage, input_tokens=len(sent.prompt.whole_text) // CHARACTERS_PER_TOKEN)
        if not usage.output_tokens:
            usage = replace(usage, output_tokens=len(written) // CHARACTERS_PER_TOKEN)
        if usage != reply.usage:
            self._quirks.warn("it leaves token counts out, so they are estimated from the length of the text.")
        return usage

    def _priced(self, usage: evoh.Usage) -> evoh.Usage:
        return replace(usage, dollars=self.price(usage) or 0.0)
