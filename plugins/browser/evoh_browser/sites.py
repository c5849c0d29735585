"""The sites that a task may reach, and the two fences around them."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Site:
    scheme: str
    host: str
    port: int
    folder: Path | None = None
    """If set, the site's pages are this folder's files, and no connection is made."""

    @classmethod
    def at(cls, url: str) -> "Site":
        parts = urlsplit(url)
        # The host goes into Chromium's list of rules, where other characters have a meaning.
        if parts.scheme not in DEFAULT_PORTS or not re.fullmatch(r"[\w.-]+", parts.hostname or "", re.ASCII):
            raise ValueError("it must be http:// or https://, then a host's name or IPv4 address")
        if "@" in parts.netloc:
            raise ValueError("it must not hold a user's name or password")
        return cls(parts.scheme, str(parts.hostname), parts.port or DEFAULT_PORTS[parts.scheme])

    @property
    def origin(self) -> str:
        port = "" if self.port == DEFAULT_PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{self.host}{port}"


def elsewhere(sites: tuple[Site, ...]) -> re.Pattern[str]:
    """Matches each address that is on none of the sites. It compares text, so no two parsers can disagree on a host."""
    origins = "|".join(re.escape(site.origin) for site in sites)
    return re.compile(f"^(?!(?:{origins})(?:[/?#]|$))")


def resolver_rules(sites: tuple[Site, ...]) -> str:
    """Chromium finds no other host or port. This also stops redirects, web sockets and its own background requests."""
    allowed = [f"MAP {site.host}:{site.port} {site.host}:{site.port}" for site in sites if site.folder is None]
    return ", ".join([*allowed, "MAP * ~NOTFOUND"])
