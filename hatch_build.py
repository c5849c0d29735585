"""Bundles the first-party plugins into the evoh wheel, from their own `pyproject.toml` files.

They go into a side folder, so that a plugin installed by itself takes precedence and uninstalls cleanly.
`EVOH_KERNEL_ONLY=1` builds the kernel alone.
"""

import os
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


def _layout(root: str) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    def read(folder: Path) -> dict[str, Any]:
        return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))

    layout = read(Path(root))["tool"]["evoh"]
    names = [] if os.environ.get("EVOH_KERNEL_ONLY") else layout["bundled"]
    return layout, {name: read(Path(root, "plugins", name))["project"] for name in names}


class Metadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        layout, plugins = _layout(self.root)
        required, extras, entry_points = set(layout["kernel-dependencies"]), {}, {}
        for name, project in plugins.items():
            outside = [each for each in project["dependencies"] if not each.startswith("evoh")]
            if name in layout["as-extras"]:
                extras[name] = outside
            else:
                required.update(outside)
            extras |= project.get("optional-dependencies", {})
            entry_points |= project.get("entry-points", {}).get("evoh", {})
        metadata["dependencies"] = sorted(required)
        metadata["optional-dependencies"] = extras | {"dev": layout["dev-dependencies"]}
        metadata["entry-points"] = {"evoh": entry_points} if entry_points else {}


class Build(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        root, files = Path(self.root), build_data["force_include"]
        files[str(root / "experiments")] = "evoh/experiments"
        for name in _layout(self.root)[1]:
            files[str(root / "plugins" / name / f"evoh_{name}")] = f"evoh_bundled/evoh_{name}"
            files[str(root / "evoh_bundled.pth")] = "evoh_bundled.pth"
