"""A client of `evoh serve transport=http`.

The server is stateless, so a call is one POST. The standard library makes it: a hook command starts once for each
tool call, and importing the MCP SDK would take longer than all the rest of it.
"""

import contextlib
import http.client
import json
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import evoh
from evoh import Tool
from evoh_mcp.calls import EPISODE_HEADER, TOKEN_VARIABLE, ToolError

PROTOCOL_VERSION = "2025-06-18"
SECONDS_FOR_A_CALL = 10
SECONDS_FOR_A_CONSOLIDATION = 600


class Remote:
    def __init__(self, url: str, token: str | None = None) -> None:
        self._url, self._address = url, urlsplit(url)
        if self._address.scheme not in ("http", "https") or not self._address.hostname:
            raise evoh.InputError(f"{url!r} is not a server's address. Write it as http://127.0.0.1:8765/mcp.")
        self._token = (os.environ.get(TOKEN_VARIABLE, "") if token is None else token).strip()

    def instructions(self) -> str:
        """The server's first paragraph. The rest is about beginning and ending episodes, which a host does itself."""
        client = {"name": "evoh", "version": "1"}
        greeting = {"protocolVersion": PROTOCOL_VERSION, "capabilities": {}, "clientInfo": client}
        return str(self._request("initialize", greeting)["instructions"]).partition("\n\n")[0]

    def agent_tools(self) -> list[Tool]:
        listed = self._request("tools/list", {}, {EPISODE_HEADER: "any"})["tools"]
        return [Tool(each["name"], each["description"], each["inputSchema"]) for each in listed]

    def call(self, name: str, arguments: Mapping[str, Any]) -> str:
        seconds = SECONDS_FOR_A_CONSOLIDATION if arguments.get("wait") else SECONDS_FOR_A_CALL
        result = self._request("tools/call", {"name": name, "arguments": arguments}, seconds=seconds)
        text = str(result["content"][0]["text"])
        if result.get("isError"):
            raise ToolError(text)
        return text

    def close(self) -> None:
        """There is nothing to release, since each call has its own connection."""

    def _request(
        self,
        method: str,
        parameters: Mapping[str, Any],
        more_headers: Mapping[str, str] | None = None,
        seconds: float = SECONDS_FOR_A_CALL,
    ) -> Any:
        headers = {
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
            "mcp-protocol-version": PROTOCOL_VERSION,
            **({"authorization": f"Bearer {self._token}"} if self._token else {}),
            **(more_headers or {}),
        }
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}, ensure_ascii=False)
        status, reply = self._post(evoh.storable(body).encode(), headers, seconds)
        if status == http.HTTPStatus.UNAUTHORIZED:
            raise evoh.EvohError(f"{self._url} refused the token. Set {TOKEN_VARIABLE} to the server's token.")
        try:
            return json.loads(reply)["result"]
        except (ValueError, LookupError, TypeError):
            raise evoh.EvohError(f"{self._url} answered {status}: {reply[:200].decode(errors='replace')}") from None

    def _post(self, body: bytes, headers: Mapping[str, str], seconds: float) -> tuple[int, bytes]:
        kind = http.client.HTTPSConnection if self._address.scheme == "https" else http.client.HTTPConnection
        try:
            with contextlib.closing(kind(self._address.netloc, timeout=seconds)) as connection:
                connection.request("POST", self._address.path.rstrip("/") or "/mcp", body, headers)
                response = connection.getresponse()
                return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            start = "Start it with: evoh serve memory=DIR transport=http"
            raise evoh.EvohError(f"Cannot reach the memory server at {self._url}: {error}. {start}") from None
