"""Writes a run's `config.yaml`, and compares a config with what a folder was started with."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evoh.config.settings import read_settings
from evoh.contracts.errors import InputError
from evoh.contracts.records import FORMAT_VERSION
from evoh.contracts.seeds import digest
from evoh.display import say
from evoh.experiment.planned import PlannedStage
from evoh.plugins.components import specify
from evoh.plugins.options import plain
from evoh.plugins.registry import registry
from evoh.runtime.reward import Reward
from evoh.runtime.roles import follows_actor, policy_spec
from evoh.storage.claims import holds_unrecorded_work, holds_work, is_writable
from evoh.storage.files import write_text
from evoh.storage.folder import StageFolder, unrecorded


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
        "memory": config.get("memory"),
        "split": stages[0].settings.split if flat else None,
    }
    if not flat or config.get("stages"):
        resolved["stages"] = {stage.name: stage.config for stage in stages}
    resolved["provenance"] = {
        "plugins": {plugin.name: plugin.version for plugin in registry().plugins if not plugin.error},
        "data": next((stage.identity["data"] for stage in stages if "data" in stage.identity), None),
        "files": {name: digest(file.source) for name, file in stages[-1].files.items()},
    }
    return dict(plain(resolved))


def write_config(folder: Path, resolved: Mapping[str, Any]) -> None:
    import yaml

    text = yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)
    path = folder / "config.yaml"
    if is_writable(folder) and not (path.exists() and path.read_bytes() == text.encode()):
        folder.mkdir(parents=True, exist_ok=True)
        write_text(path, text)


def check_unchanged(folder: Path, stage: PlannedStage) -> None:
    """Refuse a folder whose work was done under another config, under an unknown one, or has gone missing."""
    shared = stage.settings.shared
    # With the shared folder in place, a link is broken because the user deleted that stage to have it run again.
    if folder.is_symlink() and not folder.exists() and not (shared and shared.is_dir()):
        raise InputError(StageFolder(folder).faults()[0])
    if holds_unrecorded_work(folder):
        raise InputError(unrecorded(folder))
    record = StageFolder(folder).record()
    if record is None or record.key == stage.key or not holds_work(folder):
        return
    before, now = _flatten(record.identity), _flatten(stage.identity)
    changes = [
        f"  {key}: {before.get(key, 'the default')} -> {now.get(key, 'the default')}"
        for key in sorted(before | now)
        if before.get(key) != now.get(key)
    ]
    fix = "Choose another folder with out=DIR, or delete this one."
    raise InputError("\n".join([f"{folder} was started with a config that gives other results:", *changes, fix]))


def warn_of_changed_code(folder: Path, before: Mapping[str, str], now: Mapping[str, str]) -> None:
    if changed := [repr(name) for name in before if before[name] != now.get(name, before[name])]:
        say(
            f"warning: the code of the plugin {', '.join(changed)} has changed since {folder.name} started. Its work "
            f"so far is kept. To redo it, delete {folder.resolve()} and the stages that use it."
        )


def _flatten(value: Any, path: str = "") -> dict[str, Any]:
    if not isinstance(value, Mapping):
        return {path.removeprefix(".").replace("roles.actor", "policy"): "null" if value is None else value}
    return {key: leaf for name, each in value.items() for key, leaf in _flatten(each, f"{path}.{name}").items()}
