"""A server as config describes it."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import evoh

SHORTEST_SECRET = 8
"""Replacing a shorter value, such as "1", would garble results."""
SCRIPTS = (".py", ".js", ".mjs", ".ts", ".sh")


@dataclass(frozen=True)
class Server:
    """Secrets are named here by their environment variables, so that their values are never part of a config."""

    state: Literal["episode", "none", "shared"] | None = None
    """What its tools change: only what belongs to one episode, nothing, or something that outlives the episode."""
    command: tuple[str, ...] = ()
    """A program and its arguments. `{here}` stands for the present folder, and `{folder}` for the episode's."""
    url: str = ""
    """The address of a server over streamable HTTP."""
    variables: tuple[str, ...] = ()
    """The environment variables that the command gets, besides PATH, HOME and the like."""
    headers: dict[str, str] = field(default_factory=dict)
    """For each HTTP header, the environment variable that holds its value."""
    tools: tuple[str, ...] | None = None
    """The tools that the agent is offered, by default all. Setup and the grader can call the others too."""

    def check(self, name: str) -> None:
        where = f"env.servers.{name}"
        if bool(self.command) == bool(self.url):
            raise evoh.InputError(f"{where} needs either a `command` or a `url`.")
        if (self.url and self.variables) or (self.command and self.headers):
            raise evoh.InputError(f"{where}: `variables` go with a `command`, and `headers` with a `url`.")
        address = urlsplit(self.url)
        if self.url and (address.scheme not in ("http", "https") or not address.hostname or "@" in address.netloc):
            raise evoh.InputError(f"{where}.url must be an http(s) address without a login. Put a key in `headers`.")
        if self.state is None:
            raise evoh.InputError(
                f"{where}.state must say what its tools change: `episode` (only the episode's own process, folder or "
                "session), `none`, or `shared` (something that lasts, so that no call may be sent twice)."
            )
        if not all(os.environ.get(each) for each in self._variable_names()):
            # No name is shown, since it may be a key that was written where its variable's name belongs.
            option = "headers" if self.url else "variables"
            raise evoh.InputError(f"{where}.{option} takes names of environment variables, and one of them is not set.")

    def scripts(self) -> list[bytes]:
        """The source files that the command names. Others are left out, since a database changes with play."""
        paths = [Path(word.replace("{here}", str(Path.cwd()))) for word in self.command if word.endswith(SCRIPTS)]
        return [path.read_bytes() for path in paths if path.is_absolute() and path.is_file()]

    def without_secrets(self, text: str) -> str:
        """Servers echo keys, in errors above all, and what they say is stored."""
        stand_ins = {urlsplit(self.url).query: "<query>"}
        for name in self._variable_names():
            value = os.environ.get(name, "")
            stand_ins |= dict.fromkeys((value, value.removeprefix("Bearer ").removeprefix("Basic ")), f"<{name}>")
        for secret in sorted(stand_ins, key=len, reverse=True):
            if len(secret) >= SHORTEST_SECRET:
                text = text.replace(secret, stand_ins[secret])
        return text

    def _variable_names(self) -> tuple[str, ...]:
        return (*self.variables, *self.headers.values())
