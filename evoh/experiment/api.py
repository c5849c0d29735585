"""What `evoh run` and `evoh eval` do, from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evoh.config.loading import Experiment, load_config, load_layers, read_overrides
from evoh.config.parsing import expand_keys, read_yaml
from evoh.contracts.errors import InputError
from evoh.contracts.paths import typed_path
from evoh.display import saying_if_slow
from evoh.experiment.idle import idle_settings
from evoh.experiment.plan import Plan
from evoh.experiment.planning import plan_stages
from evoh.experiment.runner import RunResult, run_plan
from evoh.storage.claims import is_written_config


def run(experiment: Experiment, /, *overrides: str | Mapping[str, Any], **settings: Any) -> RunResult:
    """Run or resume an experiment: a shipped name, a YAML file or a mapping.

    `run("quickstart", "reward.efficiency.weight=0", seed=1, out="runs/a")`
    """
    planned = plan(experiment, *overrides, settings)
    if isinstance(experiment, Mapping):
        _refuse_idle_in_experiment(planned, experiment, expand_keys(experiment), read_overrides([*overrides, settings]))
    return run_plan(planned)


def evaluate(*overrides: str | Mapping[str, Any], **settings: Any) -> RunResult:
    """Run or resume one evaluation: `evaluate(method="react", policy="scripted", limit=20).summary`."""
    return run_plan(plan(None, *overrides, settings))


def plan(experiment: Experiment | None, *overrides: str | Mapping[str, Any]) -> Plan:
    """Check an experiment and work out its stages, without running any. None stands for a lone evaluation."""
    config, changes = load_config(experiment, *overrides), read_overrides(overrides)
    path = typed_path(experiment) if isinstance(experiment, str | Path) else None
    if path and path.name == "config.yaml" and is_written_config(path) and not config.get("out"):
        config["out"] = str(path.parent)
    with saying_if_slow("Still checking the config, loading its plugins and listing the games."):
        stages = plan_stages(config, names_env="env" in changes or "env" in load_layers(experiment or {}))
    planned = Plan(config, stages, path.stem if path else None)
    entries = changes.get("stages")
    kept = {label: each for label, each in entries.items() if each is not None} if isinstance(entries, dict) else {}
    _refuse_idle(planned, changes, experiment, changes | ({"stages": kept} if entries else {}), as_defaults=False)
    if path and path.is_file():
        _refuse_idle_in_experiment(planned, path, read_yaml(path), changes)
    return planned


def _refuse_idle_in_experiment(
    planned: Plan, experiment: Experiment, own: Mapping[str, Any], changes: Mapping[str, Any]
) -> None:
    """Only its own settings count. What it extends may hold more than it needs, and so may a written config."""
    if "provenance" not in own:
        unablated = {key: value for key, value in changes.items() if key not in ("method", "reward", "stages")}
        _refuse_idle(planned, own, experiment, unablated, as_defaults=True)


def _refuse_idle(
    planned: Plan,
    typed: Mapping[str, Any],
    experiment: Experiment | None,
    unablated: Mapping[str, Any],
    as_defaults: bool,
) -> None:
    """Taking a part of the run out may leave its settings idle, so they are tried on the whole run too."""
    if idle := idle_settings(planned.stages, typed, as_defaults):
        try:
            whole = plan_stages(load_config(experiment, unablated))
        except InputError:
            return
        if idle_settings(whole, typed, as_defaults):
            raise InputError("\n".join(idle))
