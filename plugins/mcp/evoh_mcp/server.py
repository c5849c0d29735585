"""The service as an MCP server, on the official SDK."""

import asyncio
import hmac
import socket
from typing import Any

import uvicorn
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from evoh import Tool
from evoh_mcp.calls import EPISODE_HEADER, ToolError, host_tools
from evoh_mcp.service import Service

WORKFLOW = (
    "Unless you were given an episode id, call begin_episode when you take up a task. Pass the id to the other tools, "
    "and call end_episode once you know whether the task succeeded."
)
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_EPISODE_PARAMETER = {"type": "string", "description": "The id of the episode."}


def build_server(service: Service) -> Server[Any]:
    """A client that names its episode in a header is shown only the agent's tools, and never passes the id."""
    agent_tools = service.agent_tools()
    every_tool = [*map(_with_episode_parameter, agent_tools), *host_tools()]
    schemas = {tool.name: tool.parameters for tool in every_tool}

    async def list_tools(context: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        tools = agent_tools if _episode_in_header(context) else every_tool
        listed = [
            types.Tool(name=each.name, description=each.description, input_schema=each.parameters) for each in tools
        ]
        return types.ListToolsResult(tools=listed)

    async def call_tool(context: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
        arguments = call.arguments or {}
        if episode := _episode_in_header(context):
            arguments = arguments | {"episode": episode}
        try:
            if call.name == "end_episode":
                # It writes files and may wait for a consolidation, which must not hold up other clients.
                text = await asyncio.to_thread(service.call, call.name, arguments)
            else:
                text = service.call(call.name, arguments)
        except (ToolError, OSError) as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        return types.CallToolResult(content=[types.TextContent(text=text)])

    return Server(
        "evoh",
        instructions=f"{service.instructions()}\n\n{WORKFLOW}",
        get_tool_input_schema=schemas.get,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


def http_app(server: Server[Any], host: str, token: str, *, loopback: bool) -> ASGIApp:
    """`Origin` is always checked. On loopback `Host` is too, so that a web page cannot get in by rebinding its name."""
    names = [*_LOOPBACK_NAMES, f"[{host}]" if ":" in host else host] if loopback else _LOOPBACK_NAMES
    security = TransportSecuritySettings(
        validate_host=loopback,
        allowed_hosts=[pattern for name in names for pattern in (name, f"{name}:*")],
        allowed_origins=[f"http://{name}:*" for name in names],
    )
    app = server.streamable_http_app(json_response=True, stateless_http=True, transport_security=security)
    return _RequireToken(app, token) if token else app


def serve_http(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
    uvicorn.Server(config).run(sockets=[listener])


class _RequireToken:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._expected = app, f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            given = Headers(scope=scope).get("authorization", "")
            if not hmac.compare_digest(given.encode(), self._expected):
                message = "Send the server's token, as in Authorization: Bearer TOKEN."
                await PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
                return
        await self._app(scope, receive, send)


def _with_episode_parameter(tool: Tool) -> Tool:
    properties = tool.parameters["properties"] | {"episode": _EPISODE_PARAMETER}
    return Tool(tool.name, tool.description, tool.parameters | {"properties": properties})


def _episode_in_header(context: ServerRequestContext[Any]) -> str:
    return str(context.request.headers.get(EPISODE_HEADER, "")) if context.request else ""
