"""Which commit of a model on the Hugging Face Hub is in use."""

import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import evoh

MODEL_FILES = ["*.json", "*.jinja", "*.model", "*.tiktoken", "*.txt"]
WEIGHT_FILES = ("*.safetensors", "*.bin")
"""In the order in which transformers prefers them."""

_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")


def cached_revisions(options: Mapping[str, Any]) -> dict[str, str]:
    """The commit in the hub's cache of each model that these options name. `revision` goes with `model`."""
    names = {
        value: options.get("revision") if key == "model" else None
        for key, value in options.items()
        if isinstance(value, str) and (key == "model" or "/" in value) and _NAME.fullmatch(value)
    }
    found = {name: _cached_commit(name, revision) for name, revision in names.items() if not os.path.lexists(name)}
    return {name: commit for name, commit in found.items() if commit}


def _cached_commit(name: str, revision: str | None) -> str:
    if not find_spec("huggingface_hub"):
        return ""
    from huggingface_hub import try_to_load_from_cache

    try:
        files = [
            try_to_load_from_cache(name, file, revision=revision) for file in ("config.json", "adapter_config.json")
        ]
    except ValueError:
        return ""  # No hub would take this name.
    return next((Path(file).parent.name for file in files if isinstance(file, str)), "")


def pinned_folder(name: str, revision: str) -> str:
    """Download a model as it was at this commit, tag or branch. Every loader can then take it as a folder."""
    from huggingface_hub import snapshot_download

    try:
        for weights in WEIGHT_FILES:
            folder = snapshot_download(
                name, revision=revision, allow_patterns=[*MODEL_FILES, weights], ignore_patterns="*/*"
            )
            if any(Path(folder).glob(weights)):
                break
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise evoh.InputError(f"Cannot get the revision {revision!r} of {name!r} from the hub: {reason}") from None
    return str(folder)
