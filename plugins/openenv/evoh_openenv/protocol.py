"""OpenEnv's messages, as of its version 0.10."""

import ipaddress
from typing import Any

from msgspec import UNSET, Struct, UnsetType

Json = dict[str, Any]


class Message(Struct):
    """All that crosses the web socket, in either direction."""

    type: str
    data: Json = {}


class Result(Struct):
    """The data of a message of the type `observation`."""

    observation: Json
    reward: float | bool | None = None
    done: bool = False
    metadata: Json | UnsetType | None = UNSET


class About(Struct):
    """The answer to `GET /metadata`. Only evoh's own server gives the last three."""

    name: Any = ""
    description: Any = ""
    version: Any = None
    repeatable: bool = False
    concurrent: bool = True
    most_parts: int = 1


class Schemas(Struct):
    """The answer to `GET /schema`."""

    action: Json
    observation: Json
    state: Json = {}


class Failure(Exception):
    """A message of the type `error`."""

    def __init__(self, code: str, message: str, details: Json | None = None) -> None:
        super().__init__(message)
        self.code, self.details = code, details or {}

    def as_message(self) -> Message:
        return Message("error", self.details | {"code": self.code, "message": str(self)})


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
