"""For every test: no telemetry, no hosted API, the same machine, and the fixtures `fake_service` and `real_server`."""

import os
import shutil
import sys
from pathlib import Path

import pytest

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_UPDATE_CHECK="1", DO_NOT_TRACK="1", WANDB_MODE="offline")
for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_"))]:
    del os.environ[name]

sys.path.append(str(Path(__file__).parent))
pytest_plugins = ["plugins.llm.tests.fake_service", "plugins.llm.tests.real_server"]

FREE_DISK_BYTES, MEMORY_BYTES = 10**13, 64 * 10**9


@pytest.fixture(scope="session", autouse=True)
def same_machine():
    """evoh compares a run's needs with the free disk and the memory, so every machine reports the same amounts.

    A test of a shortage patches in its own amount. A subprocess sees the real machine, so give it only tiny models.
    """
    disk_usage, sysconf = shutil.disk_usage, os.sysconf
    pages = MEMORY_BYTES // sysconf("SC_PAGE_SIZE")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: disk_usage(path)._replace(free=FREE_DISK_BYTES))
        patch.setattr(os, "sysconf", lambda name: pages if name == "SC_PHYS_PAGES" else sysconf(name))
        yield
