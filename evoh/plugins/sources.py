"""Fingerprints of installed plugins' code. Keys leave it out, or an edited comment would disown a week's run."""

import functools
import sys
from collections.abc import Iterable
from pathlib import Path

from evoh.contracts.seeds import digest
from evoh.plugins.registry import Plugin


def source_digests(plugins: Iterable[Plugin]) -> dict[str, str]:
    """By plugin name. Local files and `use_plugin` have no version, and are left out."""
    return dict(sorted((plugin.name, _digest(plugin.module.partition(".")[0])) for plugin in plugins if plugin.version))


@functools.cache
def _digest(package: str) -> str:
    module = sys.modules[package]
    files = [file for folder in getattr(module, "__path__", ()) for file in sorted(Path(folder).rglob("*.py"))]
    return digest([file.read_bytes() for file in files or [Path(module.__file__ or "")] if file.is_file()])
