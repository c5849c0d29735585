"""Read-only views of the registry, for plugins."""

from evoh.plugins.hookspecs import Kind
from evoh.plugins.registry import Plugin, Registration, registry


def plugins() -> list[Plugin]:
    """The installed plugins, the kernel first, with those that failed to load."""
    return list(registry().plugins)


def kinds() -> dict[str, Kind]:
    """The kinds of component, by name."""
    return dict(registry().kinds)


def offered(kind: str) -> list[Registration]:
    """What plugins offer of a kind of component, or of "experiment", "command" or "check"."""
    return list(registry().entries(kind))


def find(kind: str, name: str) -> Registration:
    """One of `offered(kind)`, or "file.py:attribute" in a local file. An unknown name's error lists the choices."""
    return registry().find(kind, name)
