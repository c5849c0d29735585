"""What `evoh run` and `evoh eval` do, from Python."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from evoh.config.idle import idle_settings
from evoh.config.loading import Experiment, load_config, read_overrides
from evoh.config.plan import plan
from evoh.display import say, saying_if_slow
from evoh.paths import typed_path
from evoh.pipeline import Pipeline, RunResult
from evoh.storage.claims import is_written_config


def run(experiment: Experiment, /, *overrides: str | Mapping[str, Any], **settings: Any) -> RunResult:
    """Run or resume an experiment: a shipped name, a YAML file or a mapping.

    `run("quickstart", "reward.efficiency.weight=0", seed=1, out="runs/a")`
    """
    return finish(prepare(experiment, *overrides, settings))


def evaluate(*overrides: str | Mapping[str, Any], **settings: Any) -> RunResult:
    """Run or resume one evaluation: `evaluate(method="react", policy="scripted", limit=20).summary`."""
    return finish(prepare(None, *overrides, settings))


def prepare(experiment: Experiment | None, *overrides: str | Mapping[str, Any]) -> Pipeline:
    config = load_config(experiment, *overrides)
    path = typed_path(experiment) if isinstance(experiment, str | Path) else None
    if path and path.name == "config.yaml" and is_written_config(path) and not config.get("out"):
        config["out"] = str(path.parent)
    with saying_if_slow("Still checking the config, loading its plugins and listing the games."):
        steps = plan(config)
    for warning in idle_settings(steps, read_overrides(overrides)):
        say(f"warning: {warning}")
    return Pipeline(config, steps, path.stem if path else None)


def finish(pipeline: Pipeline) -> RunResult:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # A notebook's thread already runs an event loop.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(pipeline.run).result()
    return pipeline.run()
