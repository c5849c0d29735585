"""A stage whose config has been checked, and the key that identifies its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evoh.config.settings import Settings
from evoh.contracts.seeds import digest
from evoh.experiment.inputs import model_fingerprints
from evoh.experiment.stage import Artifact, Stage
from evoh.plugins.components import Spec, specify
from evoh.plugins.local import LocalFile
from evoh.plugins.options import plain
from evoh.plugins.sources import source_digests
from evoh.runtime.reward import Reward
from evoh.runtime.roles import policy_spec
from evoh.storage.fingerprints import fingerprint

_COMPONENT_SETTINGS = {"env": "environment", "method": "method"}


@dataclass(frozen=True)
class PlannedStage:
    """One stage of a `Plan`, ready to run."""

    name: str
    """Its label in the config, followed by its split if the config lists several."""
    spec: Spec
    stage: Stage
    settings: Settings
    sources: Mapping[Artifact, tuple["PlannedStage | Path", ...]]
    """Where each kind of input comes from: earlier stages, or paths that the user gave."""
    config: dict[str, Any]
    """Its entry in the run's `config.yaml`."""
    identity: dict[str, Any]
    """Everything that its result depends on, without defaults."""
    roles: tuple[str, ...]
    """The roles whose policies it calls."""
    files: Mapping[str, LocalFile]
    """The local Python files of this stage and the earlier ones, as they were when the run was planned."""
    against: "PlannedStage | None" = None
    """The earlier evaluation that it is compared with."""
    entry: Mapping[str, Any] = field(default_factory=dict)
    """Its entry in the experiment, as it was written."""

    @property
    def key(self) -> str:
        """A hash of `identity`. Stages with equal keys give the same result, so runs can share them."""
        return digest(self.identity)

    @property
    def parents(self) -> list["PlannedStage"]:
        """The earlier stages that it takes inputs from."""
        return [source for found in self.sources.values() for source in found if isinstance(source, PlannedStage)]

    def policy_spec(self, role: str) -> Spec:
        """The config of the policy that serves a role in this stage."""
        return policy_spec(self.settings, role)

    def code(self) -> dict[str, str]:
        """A fingerprint of the source of each installed plugin that it runs."""
        specs = [self.spec, *map(self.policy_spec, self.roles)]
        for key, kind in _COMPONENT_SETTINGS.items():
            if key in self.stage.reads:
                specs.append(specify(kind, getattr(self.settings, key), key))
        if "reward" in self.stage.reads:
            specs += Reward(self.settings.reward).specs
        return source_digests(plugin for spec in specs for plugin in spec.plugins())


Sources = Mapping[Artifact, tuple[PlannedStage | Path, ...]]


def stage_identity(
    spec: Spec,
    reads: tuple[str, ...],
    settings: Settings,
    roles: tuple[str, ...],
    sources: Sources,
    data: dict[str, Any],
) -> dict[str, Any]:
    """What a stage's key is a hash of. `data` is what the environment adds. Changing this disowns stored runs."""
    identity = {"stage": spec.identity()} | {key: _setting_identity(key, settings) for key in reads} | data
    identity["roles"] = {role: _policy_identity(settings, role) for role in roles}
    identity["inputs"] = {kind: [_source_key(each) for each in found] for kind, found in sources.items() if found}
    return {key: value for key, value in identity.items() if value}


def _setting_identity(key: str, settings: Settings) -> Any:
    if key == "reward":
        return Reward(settings.reward).identity()
    if kind := _COMPONENT_SETTINGS.get(key):
        return specify(kind, getattr(settings, key), key).identity()
    return plain(getattr(settings, key))


def _policy_identity(settings: Settings, role: str) -> dict[str, Any]:
    options = policy_spec(settings, role).identity()
    return options | model_fingerprints({key: value for key, value in options.items() if key != "name"})


def _source_key(source: PlannedStage | Path) -> str:
    return source.key if isinstance(source, PlannedStage) else fingerprint(source)
