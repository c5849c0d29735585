"""The EvoHarness method for evoh: Belief, Progress and Experience."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evoh_bpe.standalone import Session, Stores

__all__ = ["Session", "Stores"]


def __getattr__(name: str) -> object:
    # On first use, since every evoh command imports this package to find its plugin.
    if name in __all__:
        return getattr(import_module("evoh_bpe.standalone"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
