from collections.abc import Mapping
from pathlib import Path

import evoh


@evoh.hookimpl
def evoh_experiments() -> Mapping[str, Path]:
    # A wheel has the files inside this package, and a checkout has them at its top.
    package = Path(__file__).parent
    folder = package / "experiments" if (package / "experiments").is_dir() else package.parents[2] / "experiments"
    return {path.stem: path for path in folder.rglob("*.yaml")}
