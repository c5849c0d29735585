"""The heavy libraries are optional. Components call `require` before they import a module that uses them."""

import os
from importlib.util import find_spec

INSTALL = 'pip install ".[train]"'
LIBRARIES = ("torch", "transformers", "accelerate", "peft", "trl")


def missing() -> list[str]:
    return [name for name in LIBRARIES if find_spec(name) is None]


def require(user: str) -> None:
    if absent := missing():
        # The command line adds the command for an installation that has no checkout.
        raise ModuleNotFoundError(f"{user} needs {', '.join(absent)} (in a checkout: {INSTALL}).", name=absent[0])
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Texts are encoded one at a time, so a pool of threads only adds hand-overs.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
