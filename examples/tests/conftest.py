import importlib
from pathlib import Path

import pytest

import evoh

EXAMPLES = Path(__file__).parent.parent


@pytest.fixture
def migration(monkeypatch):
    """The tutorial's package, registered without being installed."""
    monkeypatch.syspath_prepend(EXAMPLES / "migration")
    with evoh.use_plugin(importlib.import_module("evoh_migration.plugin")):
        yield
