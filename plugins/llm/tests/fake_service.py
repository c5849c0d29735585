"""A scripted model on loopback that speaks both protocols, so that tests fake it at the wire."""

import json
import sys
import threading
from collections.abc import Generator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

MODEL = "fake-model"
LOOK = "<think>Have a look.</think><action>look</action>"
INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100
PRICES = {"input": 5, "output": 50}
"""At these, a call costs one cent."""


@dataclass
class Seen:
    """A request that arrived. `number` counts from 1."""

    number: int
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        return self.body["messages"][-1]["content"]


@dataclass
class Raw:
    """An answer that is sent as it is. Status 0 drops the connection, and a generator of bytes is streamed."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


def error(status, message, **more):
    return Raw(status, {"error": {"message": message, **more}})


def said(seen, text, finish=None, output_tokens=OUTPUT_TOKENS):
    """A reply in the protocol of the request."""
    if seen.path.endswith("/messages"):
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": output_tokens}
        content = [{"type": "text", "text": text}] if text else []
        return Raw(200, {"content": content, "stop_reason": finish or "end_turn", "usage": usage})
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish or "stop"}
    return Raw(200, {"choices": [choice], "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": output_tokens}})


class FakeService(ThreadingHTTPServer):
    """Set `answer` to a function from a `Seen` to a text or a `Raw`. It runs in the request's own thread."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.seen = []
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
        answer = self.server.answer(seen) if self.path in ("/v1/messages", "/v1/chat/completions") else Raw(404)
        self._send(answer if isinstance(answer, Raw) else said(seen, answer))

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
