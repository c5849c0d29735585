"""The EvoHarness method for evoh: Belief, Progress and Experience."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evoh_bpe.session import Session
    from evoh_bpe.standalone import Stores
    from evoh_bpe.tools import ToolResult

__all__ = ["Session", "Stores", "ToolResult"]

_MODULES = {"Session": "session", "Stores": "standalone", "ToolResult": "tools"}


def __getattr__(name: str) -> object:
    # On first use, since every evoh command imports this package to find its plugin.
    if name in __all__:
        return getattr(import_module(f"evoh_bpe.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
