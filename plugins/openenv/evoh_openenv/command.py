"""`evoh serve-openenv`."""

import contextlib
import socket
from typing import Annotated

import typer
import uvicorn

import evoh
from evoh.toolkit import load_config, read_overrides, specify
from evoh_openenv.protocol import is_loopback
from evoh_openenv.served import Served
from evoh_openenv.server import create_app


def serve(
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="The environment and its options.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on. The server asks for no password.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="With 0, any free port.")] = 8000,
    connections: Annotated[int, typer.Option(min=1, help="The most clients, and so episodes, at once.")] = 64,
    max_steps: Annotated[int | None, typer.Option(min=1, help="End an episode after so many steps.")] = None,
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds for one reset or step.")] = 120,
) -> None:
    """Serve an environment to OpenEnv's clients, as in: evoh serve-openenv env=webshop env.shop=generated"""
    if others := [key for key in read_overrides(overrides or ()) if key != "env"]:
        raise evoh.InputError(f"Only `env` and its options apply here, and not {others[0]!r}. See --help.")
    spec = specify("environment", load_config(None, *overrides or ())["env"], "env")
    app = create_app(Served(spec, timeout, max_steps), connections)
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except OSError as error:
        raise evoh.InputError(f"Cannot listen on {host}, port {port}: {error}. Change --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or small answers wait to be sent together.
    if not is_loopback(host):
        evoh.warn(f"Anyone who can reach {host} can send this environment commands.")
    print(f"Serving {spec.name} at http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}", flush=True)
    # A trainer that is busy with an update may not answer pings, and must keep its episodes.
    config = uvicorn.Config(
        app, ws="websockets-sansio", ws_ping_interval=None, ws_per_message_deflate=False, log_level="warning"
    )
    with listener, contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
