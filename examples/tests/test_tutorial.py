"""docs/adapters.md, followed from top to bottom."""

import json
import re
from pathlib import Path

import pytest

pytest_plugins = ["tests.installs"]

ROOT = Path(__file__).parent.parent.parent
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / "adapters.md").read_text(), re.DOTALL | re.MULTILINE)


def write(folder, language, block):
    """A block's first line names its file."""
    heading, _, text = block.partition("\n")
    path = folder / heading.split()[1]
    if language == "diff":
        lines = text.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != skipped) for skipped in "+-")
        text = path.read_text().replace(old, new)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def test_its_files_are_the_example_package(tmp_path):
    paths = {write(tmp_path, language, block) for language, block in BLOCKS if language != "sh"}
    assert len(paths) == 6
    for path in paths:
        assert path.read_text() == (ROOT / "examples" / "migration" / path.relative_to(tmp_path)).read_text()


@pytest.mark.slow
def test_a_stranger_gets_from_nothing_to_the_table(scratch, wheels):
    scratch.install(wheels["evoh"])
    package, printed = scratch.work / "migration", ""
    for language, block in BLOCKS:
        if language == "sh":
            printed += scratch.run(f"cd migration\n{block}" if package.exists() else block)
        else:
            write(package, language, block)
    assert re.search(r"holds 5 customers\. \(step \d+: peek \w+\)", printed), "the general belief store did not answer"
    stated = re.findall(r"^\| `([\w-]+)` \| (\d+)/50 \| ([\d.]+) \|", (ROOT / "docs" / "adapters.md").read_text(), re.M)
    assert len(stated) == 3
    for stage, won, turns in stated:
        summary = json.loads((package / "runs" / "table" / stage / "summary.json").read_text())
        assert (summary["won"], f"{summary['turns']:.1f}") == (int(won), turns)
    assert json.loads((package / "runs" / "isolated" / "summary.json").read_text())["won"] == 6
