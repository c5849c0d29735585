from collections.abc import Mapping
from pathlib import Path

import evoh


@evoh.hookimpl
def evoh_experiments() -> Mapping[str, Path]:
    # A wheel has the files inside this package, and a checkout has them at its top.
    package = Path(__file__).parent
    folder = package / "experiments" if (package / "experiments").is_dir() else package.parents[2] / "experiments"
    found: dict[str, Path] = {}
    for path in sorted(folder.rglob("*.yaml")):
        if found.setdefault(path.stem, path) != path:
            raise evoh.InputError(
                f"{found[path.stem]} and {path} would both be the experiment {path.stem!r}. Rename one."
            )
    return found
