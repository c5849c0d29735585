import subprocess
import sys
from pathlib import Path

import pytest

TOYS = Path(__file__).with_name("toys.py")


@pytest.fixture
def toy():
    """Names a component of toys.py."""
    return lambda name: f"{TOYS}:{name}"


@pytest.fixture
def corridor(toy, tmp_path):
    """Overrides for a small evaluation that needs no plugin."""
    return [
        f"env={toy('Corridor')}",
        f"method={toy('Diary')}",
        f"policy={toy('Say')}",
        f"out={tmp_path / 'run'}",
        "report=false",
    ]


@pytest.fixture
def evoh_command(tmp_path):
    """Runs the real command line in another process."""

    def call(*arguments, **options):
        command = [sys.executable, "-m", "evoh", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=600, **options)

    return call
