"""Belief, Progress and Experience for an existing agent, in its own process or through an MCP server."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evoh_mcp.client import Memory, OpenEpisode

__all__ = ["Memory", "OpenEpisode"]


def __getattr__(name: str) -> object:
    # On first use, since every evoh command imports this package to find its plugin.
    if name in __all__:
        return getattr(import_module("evoh_mcp.client"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
