"""A scripted model on loopback that speaks all three APIs, so that tests fake it at the wire.

It refuses the conversations that the hosted APIs refuse, and streams when it is asked to.
"""

import contextlib
import json
import sys
import threading
from collections.abc import Generator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from plugins.llm.tests.api_rules import anthropic_objection, openai_objection, signature
from plugins.llm.tests.fake_streams import as_events

MODEL = "fake-model"
LOOK = "<think>Have a look.</think><action>look</action>"
INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100
TOOL_TOKENS = 200
PRICES = {"input": 5, "output": 50}
"""At these, a call without tools costs one cent."""


@dataclass
class Seen:
    """A request that arrived. `number` counts from 1."""

    number: int
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        """Of the last message, or of its last block."""
        last = self.body.get("messages", self.body.get("input"))[-1]
        content = last.get("content", last.get("output"))
        return content if isinstance(content, str) else content[-1].get("text") or content[-1]["content"]

    @property
    def is_anthropic(self):
        return self.path.endswith("/messages")

    @property
    def input_tokens(self):
        return INPUT_TOKENS + TOOL_TOKENS * ("tools" in self.body)


@dataclass
class Thought:
    """Thinking in a reply. Without text it is redacted."""

    text: str = ""


@dataclass
class Use:
    """A tool call in a reply. Without an id it gets one of its own."""

    name: str
    arguments: str = "{}"
    id: str | None = None


@dataclass
class Raw:
    """An answer that is sent as it is. Status 0 drops the connection, and a generator of bytes is streamed."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


def error(status, message, **more):
    return Raw(status, {"error": {"message": message, **more}})


def said(seen, text, finish=None, output_tokens=OUTPUT_TOKENS):
    """A reply in the protocol of the request. `text` may also be a list of texts, `Thought`s and `Use`s."""
    parts = text if isinstance(text, list) else [text] if text else []
    calls = any(isinstance(part, Use) for part in parts)
    if seen.is_anthropic:
        usage = {"input_tokens": seen.input_tokens, "output_tokens": output_tokens}
        finish = finish or ("tool_use" if calls else "end_turn")
        return Raw(200, {"content": _content(seen, parts), "stop_reason": finish, "usage": usage})
    message = _message(seen, parts) if isinstance(text, list) else {"role": "assistant", "content": text}
    choice = {"message": message, "finish_reason": finish or ("tool_calls" if calls else "stop")}
    usage = {"prompt_tokens": seen.input_tokens, "completion_tokens": output_tokens}
    return Raw(200, {"choices": [choice], "usage": usage})


def _id(seen, place, use):
    return f"call_{seen.number}_{place}" if use.id is None else use.id


def _content(seen, parts):
    blocks = []
    for place, part in enumerate(parts):
        if isinstance(part, Thought):
            signed = signature(seen.body, seen.body["messages"], blocks, part.text)
            thinking = {"type": "thinking", "thinking": part.text, "signature": signed}
            blocks.append(thinking if part.text else {"type": "redacted_thinking", "data": signed})
        elif isinstance(part, Use):
            blocks.append(
                {"type": "tool_use", "id": _id(seen, place, part), "name": part.name, "input": part.arguments}
            )
            with contextlib.suppress(ValueError):
                blocks[-1]["input"] = json.loads(part.arguments)
        else:
            blocks.append({"type": "text", "text": part})
    return blocks


def _message(seen, parts):
    message = {"role": "assistant", "content": "".join(part for part in parts if isinstance(part, str)) or None}
    for place, part in enumerate(parts):
        if isinstance(part, Thought):
            message["reasoning_content"] = message.get("reasoning_content", "") + part.text
        elif isinstance(part, Use):
            function = {"name": part.name, "arguments": part.arguments}
            call = {"id": _id(seen, place, part), "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
    return message


class FakeService(ThreadingHTTPServer):
    """Set `answer` to a function from a `Seen` to a `Raw` or to what `said` takes. It runs in a thread."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.seen = []
        self.objections = []
        self.answer = lambda seen: LOOK
        self.lock = threading.Lock()
        self.closing = threading.Event()

    def policy(self, name="openai", **options):
        """A policy's config."""
        base_url = f"http://127.0.0.1:{self.server_port}" + ("/v1" if name == "openai" else "")
        return {"name": name, "model": MODEL, "base_url": base_url, "retries": 0} | options

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send(Raw(200, {"data": [{"id": MODEL}]}) if self.path == "/v1/models" else Raw(404))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with self.server.lock:
            seen = Seen(len(self.server.seen) + 1, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
            self.server.seen.append(seen)
        if self.path == "/v1/responses":
            from plugins.llm.tests.fake_responses import respond

            self._send(respond(self.server, seen))
        else:
            self._send(self._answer(seen) if self.path in ("/v1/messages", "/v1/chat/completions") else Raw(404))

    def _answer(self, seen):
        if objection := (anthropic_objection if seen.is_anthropic else openai_objection)(seen.body):
            self.server.objections.append(objection)
            return error(400, objection, type="invalid_request_error")
        answer = self.server.answer(seen)
        raw = answer if isinstance(answer, Raw) else said(seen, answer)
        if seen.body.get("stream") and raw.status == 200 and isinstance(raw.body, dict):
            if not seen.is_anthropic and not seen.body.get("stream_options"):
                del raw.body["usage"]
            return Raw(200, as_events(raw.body), {"content-type": "text/event-stream; charset=utf-8"})
        return raw

    def _send(self, raw):
        if not raw.status:
            self.close_connection = True
            return
        if isinstance(raw.body, Generator):
            self.send_response(raw.status)
            self.send_header("connection", "close")
            self.end_headers()
            for chunk in raw.body:
                self.wfile.write(chunk)
            return
        is_text = isinstance(raw.body, str)
        data = (raw.body if is_text else json.dumps(raw.body)).encode()
        self.send_response(raw.status)
        kind = "text/html" if is_text else "application/json"
        for name, value in {"content-type": kind, "content-length": len(data), **raw.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def fake_service():
    with FakeService() as service:
        threading.Thread(target=service.serve_forever, args=(0.005,), daemon=True).start()
        yield service
        service.closing.set()
        service.shutdown()
