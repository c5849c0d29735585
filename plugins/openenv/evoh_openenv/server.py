"""The routes of an OpenEnv server."""

import contextlib
import re
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec import Struct
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

import evoh
from evoh.toolkit import redacted
from evoh_openenv.protocol import About, Failure, Message
from evoh_openenv.served import Served
from evoh_openenv.session import Session, schemas

Endpoint = Callable[[Request], Awaitable[Response]]


class TaskQuery(Struct):
    split: str
    index: int = 0
    start: int | None = None
    stop: int | None = None


def create_app(served: Served, connections: int) -> Starlette:
    name, info = re.sub(r"[^\w-]", "_", served.spec.name.rpartition(":")[2]), served.info
    splits = [{"name": each, "type": each if each in ("train", "test") else "validation"} for each in info.splits]
    descriptions: dict[str, object] = {
        "/health": {"status": "healthy"},
        "/metadata": About(
            name, redacted(info.instructions), served.version, info.repeatable, info.concurrent, info.most_parts
        ),
        "/schema": schemas(served),
        "/list_environments": [name],
        f"/{name}/splits": splits,
    }
    queries: dict[str, Callable[[TaskQuery], object]] = {
        "tasks": lambda query: {"tasks": served.tasks(query.split), "env_name": name},
        "num_tasks": lambda query: {"num_tasks": len(served.tasks(query.split))},
        "task": lambda query: {"task": served.task(query.split, query.index)},
        "task_range": lambda query: {"tasks": served.tasks(query.split)[query.start : query.stop]},
    }
    return Starlette(
        routes=[
            *(Route(path, _fixed(content)) for path, content in descriptions.items()),
            *(Route(f"/{name}/{path}", _queried(answer), methods=["POST"]) for path, answer in queries.items()),
            WebSocketRoute("/ws", _Sockets(served, connections if info.concurrent else 1).serve),
        ]
    )


def _json(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def _fixed(content: object) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        return _json(content)

    return endpoint


def _queried(answer: Callable[[TaskQuery], object]) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        try:
            return _json(answer(msgspec.json.decode(await request.body(), type=TaskQuery)))
        except (msgspec.DecodeError, evoh.InputError) as error:
            return _json({"detail": str(error)}, 400)

    return endpoint


class _Sockets:
    def __init__(self, served: Served, most: int) -> None:
        self._served, self._most, self._open = served, most, 0

    async def serve(self, socket: WebSocket) -> None:
        # Any web page may open a socket to loopback. Only browsers send this header.
        if "origin" in socket.headers:
            await socket.close()
            return
        with contextlib.suppress(WebSocketDisconnect):
            await socket.accept()
            if self._open < self._most:
                await self._play(socket)
            else:
                text = f"All {self._most} connections are in use. Close one, or serve with more --connections."
                counts = {"active_sessions": self._open, "max_sessions": self._most}
                await _send(socket, Failure("CAPACITY_REACHED", text, counts).as_message())
            await socket.close()

    async def _play(self, socket: WebSocket) -> None:
        session = Session(self._served)
        self._open += 1
        try:
            while True:
                try:
                    message = await _receive(socket)
                    if message.type == "close":
                        return
                    await _send(socket, await session.answer(message))
                except Failure as failure:
                    await _send(socket, failure.as_message())
        finally:
            self._open -= 1
            await session.close()


async def _receive(socket: WebSocket) -> Message:
    event: Any = await socket.receive()
    if event["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    try:
        return msgspec.json.decode(event.get("text") or event.get("bytes") or "", type=Message)
    except (ValueError, RecursionError) as error:
        raise Failure("INVALID_JSON", f'Send one JSON object with a "type": {error}.') from None


async def _send(socket: WebSocket, message: Message) -> None:
    await socket.send_text(msgspec.json.encode(message).decode())
