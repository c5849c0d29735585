"""For every test: no telemetry, no way to a hosted API, and the fixtures `fake_service` and `real_server`."""

import os
import sys
from pathlib import Path

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_UPDATE_CHECK="1", DO_NOT_TRACK="1", WANDB_MODE="offline")
for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_"))]:
    del os.environ[name]

sys.path.append(str(Path(__file__).parent))
pytest_plugins = ["plugins.llm.tests.fake_service", "plugins.llm.tests.real_server"]
