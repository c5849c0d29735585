"""What `evoh run` and `evoh eval` do, from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evoh.config.loading import Experiment, load_config, read_overrides
from evoh.contracts.paths import typed_path
from evoh.display import say, saying_if_slow
from evoh.experiment.idle import idle_settings
from evoh.experiment.plan import Plan
from evoh.experiment.planning import plan_stages
from evoh.experiment.runner import RunResult, run_plan
from evoh.storage.claims import is_written_config


def run(experiment: Experiment, /, *overrides: str | Mapping[str, Any], **settings: Any) -> RunResult:
    """Run or resume an experiment: a shipped name, a YAML file or a mapping.

    `run("quickstart", "reward.efficiency.weight=0", seed=1, out="runs/a")`
    """
    return run_plan(plan(experiment, *overrides, settings))


def evaluate(*overrides: str | Mapping[str, Any], **settings: Any) -> RunResult:
    """Run or resume one evaluation: `evaluate(method="react", policy="scripted", limit=20).summary`."""
    return run_plan(plan(None, *overrides, settings))


def plan(experiment: Experiment | None, *overrides: str | Mapping[str, Any]) -> Plan:
    """Check an experiment and work out its stages, without running any. None stands for a lone evaluation."""
    config = load_config(experiment, *overrides)
    path = typed_path(experiment) if isinstance(experiment, str | Path) else None
    if path and path.name == "config.yaml" and is_written_config(path) and not config.get("out"):
        config["out"] = str(path.parent)
    with saying_if_slow("Still checking the config, loading its plugins and listing the games."):
        stages = plan_stages(config)
    for warning in idle_settings(stages, read_overrides(overrides)):
        say(f"warning: {warning}")
    return Plan(config, stages, path.stem if path else None)
