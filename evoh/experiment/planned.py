"""A stage whose config has been checked, and the key that identifies its result."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evoh.config.settings import Settings
from evoh.contracts.seeds import digest
from evoh.experiment.inputs import input_fingerprint, model_folders
from evoh.experiment.origin import Ingredients
from evoh.experiment.stage import Artifact, Stage
from evoh.plugins.components import Spec, specify
from evoh.plugins.local import LocalFile
from evoh.plugins.options import plain
from evoh.runtime.reward import Reward
from evoh.runtime.roles import policy_spec
from evoh.storage.origin import Origin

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
    ingredients: Ingredients
    repeatable: bool
    """Whether running it anew is harmless. It is not if its environment's commands have lasting effects."""
    against: "PlannedStage | None" = None
    """The earlier evaluation that it is compared with."""
    entry: Mapping[str, Any] = field(default_factory=dict)
    """Its entry in the experiment, as it was written."""
    label: str = ""
    """The key of that entry."""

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

    def paths(self) -> list[Path]:
        """The inputs and the models that its config names by path."""
        given = [source for found in self.sources.values() for source in found if isinstance(source, Path)]
        return given + [
            path for role in self.roles for path in model_folders(self.policy_spec(role).identity()).values()
        ]

    @functools.cached_property
    def own_origin(self) -> Origin:
        """The code, data, servers and models that it would be made with."""
        return self.ingredients.origin()

    @functools.cached_property
    def origin(self) -> Origin:
        """`own_origin` with that of the stages that it builds on."""
        return functools.reduce(Origin.built_on, (parent.origin for parent in self.parents), self.own_origin)


def stage_specs(spec: Spec, reads: tuple[str, ...], settings: Settings, roles: tuple[str, ...]) -> list[Spec]:
    """The components that a stage runs."""
    specs = [spec, *(policy_spec(settings, role) for role in roles)]
    specs += [specify(kind, getattr(settings, key), key) for key, kind in _COMPONENT_SETTINGS.items() if key in reads]
    return specs + (Reward(settings.reward).specs if "reward" in reads else [])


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
    return options | {f"{key} contents": input_fingerprint(path) for key, path in model_folders(options).items()}


def _source_key(source: PlannedStage | Path) -> str:
    return source.key if isinstance(source, PlannedStage) else input_fingerprint(source)
