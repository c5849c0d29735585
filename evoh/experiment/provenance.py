"""Writes a run's `config.yaml`, and a stage's identity as it is stored."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evoh.config.references import as_written, hidden_values, typed_secrets, without_secrets
from evoh.config.settings import Settings, read_settings
from evoh.contracts.records import FORMAT_VERSION
from evoh.contracts.seeds import digest
from evoh.experiment.planned import PlannedStage
from evoh.experiment.stage import PLAY_SETTINGS
from evoh.plugins.components import Spec, specify
from evoh.plugins.options import plain
from evoh.plugins.registry import registry
from evoh.runtime.reward import Reward
from evoh.runtime.roles import follows_actor, policy_spec
from evoh.storage.claims import is_writable
from evoh.storage.files import write_text


def resolved_config(config: Mapping[str, Any], stages: Sequence[PlannedStage], flat: bool) -> dict[str, Any]:
    """The config with every default filled in. `evoh run` takes it as it is."""
    settings = _top_settings(config)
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
    sources = _sources(config, settings) | {"stages": {stage.name: _entry_sources(stage) for stage in stages}}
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
    roles = {role: stage.policy_spec(role).source for role in stage.roles}
    sources = _sources({}, stage.settings) | {"stage": stage.spec.source, "roles": roles}
    return dict(without_secrets(stage.identity, source=sources))


def secrets_of(config: Mapping[str, Any], stages: Sequence[PlannedStage]) -> list[Any]:
    sources = [_sources(config, _top_settings(config)), *map(_entry_sources, stages)]
    return [secret for source in sources for secret in typed_secrets(source)]


def _top_settings(config: Mapping[str, Any]) -> Settings:
    return read_settings({key: value for key, value in config.items() if key not in ("stages", "memory", "split")})


def _entry_sources(stage: PlannedStage) -> dict[str, Any]:
    return _sources({**stage.entry, **stage.spec.source}, stage.settings)


def _sources(config: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """The config in which each value remembers how it is to be written.

    Settings such as `seed` and `split` are no secrets wherever they came from, since episodes record them.
    """
    terms = zip(settings.reward.items(), Reward(settings.reward).specs, strict=True)
    trackers = settings.trackers.items()
    return {key: value for key, value in config.items() if key not in PLAY_SETTINGS} | {
        "env": specify("environment", settings.env, "env").source,
        "method": specify("method", settings.method).source,
        "policy": specify("policy", settings.policy).source,
        "roles": {role: policy_spec(settings, role).source for role in settings.roles},
        "reward": {label: (entry | spec.source if type(entry) is dict else entry) for (label, entry), spec in terms},
        "trackers": {name: tracker_spec(name, entry).source for name, entry in trackers},
    }


def tracker_spec(name: str, entry: Any) -> Spec:
    return specify("tracker", {} if entry is True else entry, f"trackers.{name}", name)


def write_config(folder: Path, resolved: Mapping[str, Any]) -> None:
    import yaml

    text = yaml.dump(
        resolved, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False, allow_unicode=True
    )
    path = folder / "config.yaml"
    if is_writable(folder) and not (path.exists() and path.read_bytes() == text.encode()):
        folder.mkdir(parents=True, exist_ok=True)
        write_text(path, text)
