"""Writes a run's `config.yaml`, and a stage's identity as it is stored."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evoh.config.parsing import merge
from evoh.config.references import as_written, hidden_values, without_secrets
from evoh.config.settings import read_settings
from evoh.contracts.records import FORMAT_VERSION
from evoh.contracts.seeds import digest
from evoh.experiment.planned import PlannedStage
from evoh.experiment.stage import PLAY_SETTINGS
from evoh.plugins.components import specify
from evoh.plugins.options import plain
from evoh.plugins.registry import registry
from evoh.runtime.reward import Reward
from evoh.runtime.roles import follows_actor, policy_spec
from evoh.storage.claims import is_writable
from evoh.storage.files import write_text


def resolved_config(config: Mapping[str, Any], stages: Sequence[PlannedStage], flat: bool) -> dict[str, Any]:
    """The config with every default filled in. `evoh run` takes it as it is."""
    settings = read_settings({key: value for key, value in config.items() if key not in ("stages", "memory", "split")})
    resolved = {"version": FORMAT_VERSION} | plain(settings)
    resolved |= {
        "env": specify("environment", settings.env, "env").resolved(),
        "method": specify("method", settings.method).resolved(),
        "policy": specify("policy", settings.policy).resolved(),
        "roles": {
            role: each if follows_actor(settings, role) else policy_spec(settings, role).resolved()
            for role, each in settings.roles.items()
        },
        "reward": Reward(settings.reward).resolved(),
        "out": None,
        "changed": "refuse",  # What the user allowed once is not allowed for ever.
        "memory": config.get("memory"),
        "split": stages[0].settings.split if flat else None,
    }
    if not flat or config.get("stages"):
        resolved["stages"] = {each.name: {k: v for k, v in each.config.items() if k != "changed"} for each in stages}
    _read_all_options(stages)
    sources = _with_secrets(config) | {"stages": {stage.name: _with_secrets(stage.entry) for stage in stages}}
    resolved = as_written(plain(resolved), sources)
    resolved["provenance"] = {
        "plugins": {plugin.name: plugin.version for plugin in registry().plugins if not plugin.error},
        "data": next((stage.identity["data"] for stage in stages if "data" in stage.identity), None),
        "files": {name: digest(file.source) for name, file in stages[-1].files.items()},
    }
    if hidden := sorted({text for stage in stages for text in hidden_values(stored_identity(stage))}):
        resolved["provenance"]["environment"] = hidden
    return dict(plain(resolved))


def stored_identity(stage: PlannedStage) -> dict[str, Any]:
    """A stage's identity as `stage.json` holds it. Its key is a hash of the true values, and so changes with them."""
    settings = stage.settings
    roles = {role: settings.roles.get(role, settings.policy) for role in stage.roles}
    roles |= {role: merge(settings.policy, roles[role]) for role in roles if follows_actor(settings, role)}
    sources = {"env": settings.env, "method": settings.method, "reward": settings.reward}
    return dict(without_secrets(stage.identity, sources | {"stage": stage.entry, "roles": roles}))


def _with_secrets(config: Mapping[str, Any]) -> dict[str, Any]:
    """Settings such as `seed` and `split` are no secrets wherever they came from, since episodes record them."""
    return {key: value for key, value in config.items() if key in ("env", "method") or key not in PLAY_SETTINGS}


def _read_all_options(stages: Sequence[PlannedStage]) -> None:
    """An option is known to be secret only once it has been read, and planning reads just those that it needs."""
    for settings in (stage.settings for stage in stages):
        for role in ("actor", *settings.roles):
            policy_spec(settings, role)
        for name, entry in settings.trackers.items():
            specify("tracker", {} if entry is True else entry, f"trackers.{name}", name)


def write_config(folder: Path, resolved: Mapping[str, Any]) -> None:
    import yaml

    text = yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)
    path = folder / "config.yaml"
    if is_writable(folder) and not (path.exists() and path.read_bytes() == text.encode()):
        folder.mkdir(parents=True, exist_ok=True)
        write_text(path, text)
