"""Keeps released names working after their code has moved from the kernel into a plugin."""

import importlib
from typing import Any

from evoh.contracts.errors import InputError


def forward(module: str, name: str, new_module: str) -> Any:
    """Get `module.name` from the plugin's module that now holds it, which is imported only at this point."""
    package = new_module.partition(".")[0]
    try:
        return getattr(importlib.import_module(new_module), name)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        folder = package.removeprefix("evoh_")
        raise InputError(
            f"{module}.{name} comes from the plugin {folder!r}, which is not installed. "
            f"In a clone of evoh, run `pip install ./plugins/{folder}`."
        ) from None
