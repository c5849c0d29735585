"""What `evoh run` and `evoh eval` do, from Python."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from evoh.config.loading import Experiment, load_config
from evoh.config.plan import plan
from evoh.pipeline import Pipeline, RunResult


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
    return Pipeline(config, plan(config), Path(experiment).stem if isinstance(experiment, str | Path) else None)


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
