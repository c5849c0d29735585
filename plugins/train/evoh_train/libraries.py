"""The heavy libraries are optional. Components call `require` before they import a module that uses them."""

import os
from importlib.util import find_spec

import evoh

INSTALL = 'pip install ".[train]"'
LIBRARIES = ("torch", "transformers", "accelerate", "peft", "trl")


def missing() -> list[str]:
    return [name for name in LIBRARIES if find_spec(name) is None]


def require(user: str) -> None:
    if absent := missing():
        raise evoh.InputError(f"{user} needs {', '.join(absent)}. In the evoh checkout, run: {INSTALL}")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
