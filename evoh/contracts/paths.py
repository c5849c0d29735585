"""Paths as people type them."""

import os
from pathlib import Path


def typed_path(text: str | Path) -> Path:
    """With `~` expanded. A `~name` that is no user stays as it is, where pathlib would raise."""
    return Path(os.path.expanduser(text))  # noqa: PTH111
