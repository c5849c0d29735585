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
        _refuse_idle_in_file(planned, experiment, expand_keys(experiment), read_overrides([*overrides, settings]))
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
    planned.refuse_idle(changes)
    if path and path.is_file():
        _refuse_idle_in_file(planned, path, read_yaml(path), changes)
    return planned


def _refuse_idle_in_file(planned: Plan, source: Experiment, own: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    """A base or a written config may hold more than a run needs, and an ablation may leave a setting idle."""
    if "provenance" in own or not (idle := idle_settings(planned.stages, own, as_defaults=True)):
        return
    if ablation := changes.keys() & {"method", "reward", "stages"}:
        try:
            whole = plan_stages(load_config(source, {key: changes[key] for key in changes.keys() - ablation}))
        except InputError:
            return
        idle = idle if idle_settings(whole, own, as_defaults=True) else []
    if idle:
        raise InputError("\n".join(idle))
