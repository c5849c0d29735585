"""Turns a config into checked stages, each keyed by only the config that it reads."""

import contextlib
import dataclasses
import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from evoh.config.inputs import fingerprint, model_fingerprints, output_in, tests_learned_from
from evoh.config.loading import overlay
from evoh.config.settings import EVALUATION_ONLY, Settings, read_settings
from evoh.contracts.environment import Environment
from evoh.contracts.stage import Artifact, Stage
from evoh.display import say
from evoh.errors import InputError, unknown
from evoh.paths import typed_path
from evoh.plugins.components import Spec, specify
from evoh.plugins.local import LocalFile, is_local, pinned, pinned_files, source_digest
from evoh.plugins.options import options_of, plain
from evoh.plugins.sources import source_digests
from evoh.reward import Reward
from evoh.runtime.roles import policy_spec
from evoh.runtime.tasks import TRAIN, Catalogue
from evoh.seeds import digest

ARTIFACTS: tuple[Artifact, ...] = get_args(Artifact)
_COMPONENTS = {"env": "environment", "method": "method"}
_SAFE_NAME = re.compile(r"\w[\w.+-]{0,99}")


@dataclass(frozen=True)
class Step:
    """One stage of an experiment, ready to run."""

    name: str
    spec: Spec
    stage: Stage
    settings: Settings
    sources: Mapping[Artifact, tuple["Step | Path", ...]]
    config: dict[str, Any]
    """Its entry in the run's `config.yaml`."""
    identity: dict[str, Any]
    roles: tuple[str, ...]
    files: Mapping[str, LocalFile]
    """The local files of it and of the stages before it, as they were when it was keyed."""
    against: "Step | None" = None

    @property
    def key(self) -> str:
        return digest(self.identity)

    def code(self) -> dict[str, str]:
        """A fingerprint of each installed plugin that it runs."""
        settings, reads = self.settings, self.stage.reads
        specs = [self.spec, *(policy_spec(settings, role) for role in self.roles)]
        specs += [specify(kind, getattr(settings, key), key) for key, kind in _COMPONENTS.items() if key in reads]
        specs += Reward(settings.reward).specs if "reward" in reads else []
        return source_digests(plugin for spec in specs for plugin in spec.plugins())


@pinned({})
def plan(config: Mapping[str, Any]) -> list[Step]:
    """Check every stage before any runs. A config with no stages is one evaluation."""
    shared = {key: value for key, value in config.items() if key != "stages"}
    known = [*options_of(Settings), "memory"]
    if "rows" in shared:
        raise InputError("This is a comparison, since it has `rows`. Use `evoh compare` for it.")
    for key in shared:
        if key not in known and key in (config.get("stages") or ()):
            raise InputError(f"{key!r} is a stage. Write its keys as stages.{key}.KEY=VALUE.")
        if key == "extends":
            raise InputError(f"`extends` belongs in a file. To change an experiment: evoh run {shared[key]} KEY=VALUE")
        if key not in known:
            raise unknown("setting", key, [*known, "stages", "extends"])
    entries = config.get("stages") or {"evaluate": {}}
    if not isinstance(entries, Mapping):
        raise InputError("`stages` maps names to stages, as in `stages: {demos: {name: collect}}`.")
    steps: dict[str, Step] = {}
    for label, entry in entries.items():
        if entry is not None:
            for step in _expand(label, {"name": entry} if isinstance(entry, str) else entry, shared, steps):
                if not _SAFE_NAME.fullmatch(step.name) or step.name in steps:
                    raise InputError(f"The stage name {step.name!r} must be unique, of letters, digits and _.+- only.")
                steps[step.name] = step
    if not steps:
        raise InputError("Every stage has been removed, so there is nothing to run.")
    _check_roles(list(steps.values()))
    return list(steps.values())


def _expand(label: str, entry: Any, shared: dict[str, Any], earlier: Mapping[str, Step]) -> Iterator[Step]:
    where = f"stages.{label}"
    if not isinstance(entry, Mapping):
        raise InputError(f"{where} must be a mapping, as in {where}.name=evaluate.")
    if entry.get("holdout", shared.get("holdout", 0)) != shared.get("holdout", 0):
        raise InputError(f"{where}.holdout would let one stage learn from another's held-out games. Set it at the top.")
    common = [*options_of(Settings), *ARTIFACTS]
    spec = specify("stage", {key: value for key, value in entry.items() if key not in common}, where, label, common)
    stage: Stage = spec.build()
    evaluates = stage.default_split is None
    inherited = {key: value for key, value in shared.items() if evaluates or key not in EVALUATION_ONLY}
    memory = inherited.pop("memory", None)
    own = {key: value for key, value in entry.items() if key in common}
    named = {"memory": memory if "memory" in stage.takes else None} | {key: own[key] for key in ARTIFACTS if key in own}
    sources = {kind: _sources(kind, named.get(kind), stage, where, earlier) for kind in ARTIFACTS}
    merged = overlay(inherited, {key: value for key, value in own.items() if key not in ARTIFACTS})
    splits = merged.get("split") or stage.default_split
    for split in splits if isinstance(splits, list) else [splits]:
        settings = read_settings(merged | {"split": split})
        settings, world = _check_environment(settings, evaluates, where) if "env" in stage.reads else (settings, {})
        identity = {"stage": spec.identity()} | {key: _identity(key, settings) for key in stage.reads} | world
        method = specify("method", settings.method).build()
        roles = tuple(dict.fromkeys(stage.roles(method)))
        identity["roles"] = {role: _policy_identity(settings, role) for role in roles}
        if any(isinstance(source, Path) for source in sources["memory"]) and not method.sizes():
            say(f"warning: the method of {where} keeps no memory, so `memory` has no effect there.")
        identity["inputs"] = {kind: [_key(each) for each in found] for kind, found in sources.items() if found}
        name = f"{label}-{split}" if isinstance(splits, list) else label
        written = spec.resolved() | own | {"split": settings.split}
        identity = {key: value for key, value in identity.items() if value}
        against = _reference(settings, earlier)
        yield Step(name, spec, stage, settings, sources, written, identity, roles, pinned_files(), against)


def _reference(settings: Settings, earlier: Mapping[str, Step]) -> Step | None:
    if settings.against is None:
        return None
    scored = {name: step for name, step in earlier.items() if step.stage.default_split is None}
    if found := scored.get(f"{settings.against}-{settings.split}") or scored.get(settings.against):
        return found
    raise unknown("earlier evaluation for `against`:", settings.against, scored, "Set against=null to go without.")


def _check_environment(settings: Settings, evaluates: bool, where: str) -> tuple[Settings, dict[str, Any]]:
    """Settle the split, and return it with what the environment adds to the stage's identity."""
    environment: Environment = specify("environment", settings.env, "env").build()
    with contextlib.closing(environment):
        info, catalogue = environment.describe(), Catalogue(environment, settings.holdout)
        implied = catalogue.find(settings.task).split if settings.task else None
        split = settings.split or implied or next((name for name in info.splits if name != TRAIN), TRAIN)
        catalogue.check(split)
    if implied not in (None, split):
        raise InputError(f"{where} plays {split!r}, and {settings.task!r} is in {implied!r}. Set split={implied}.")
    if not evaluates and split != TRAIN:
        raise InputError(f"{where} would learn from the split {split!r}. Only `train` is for learning.")
    files = {name: source_digest(name) for name in (info.teacher, info.belief) if name and is_local(name)}
    return dataclasses.replace(settings, split=split), {"data": info.fingerprint, "named by env": files}


def _policy_identity(settings: Settings, role: str) -> dict[str, Any]:
    options = policy_spec(settings, role).identity()
    return options | model_fingerprints({key: value for key, value in options.items() if key != "name"})


def _identity(key: str, settings: Settings) -> Any:
    if key == "reward":
        return Reward(settings.reward).identity()
    if kind := _COMPONENTS.get(key):
        return specify(kind, getattr(settings, key), key).identity()
    return plain(getattr(settings, key))


def _sources(
    kind: Artifact, named: Any, stage: Stage, where: str, earlier: Mapping[str, Step]
) -> tuple[Step | Path, ...]:
    makers = [name for name, step in earlier.items() if kind in step.stage.makes]
    if not named:
        if kind in stage.needs:
            raise InputError(f"{where} needs {kind}. Set {where}.{kind} to a path or one of: {', '.join(makers)}.")
        return ()
    if kind not in stage.takes:
        raise InputError(f"{where} takes no {kind}. It takes: {', '.join(stage.takes) or 'nothing'}.")
    names = [str(name) for name in (named if isinstance(named, list) else [named])]
    if kind == "memory" and len(names) > 1:
        raise InputError(f"{where}.memory names {len(names)} memories, and a method has one.")
    for name in names:
        if name not in makers and not typed_path(name).exists():
            raise unknown(
                f"source of {kind} for {where}:",
                name,
                makers,
                f"No earlier stage of that name hands {kind} on, and it is no path.",
            )
        learns = kind == "memory" and stage.default_split is not None and name not in makers
        if learns and (tested := tests_learned_from(output_in(typed_path(name), kind))):
            raise InputError(f"{where} would build on a memory of {tested[0]!r}. Only `train` is for learning.")
    return tuple(earlier[name] if name in makers else output_in(typed_path(name), kind) for name in names)


def _key(source: Step | Path) -> str:
    return source.key if isinstance(source, Step) else fingerprint(source)


def _check_roles(steps: list[Step]) -> None:
    """A misspelt role would otherwise fall back to the actor's policy without a word."""
    used = {role for step in steps for role in step.roles}
    for role in {role for step in steps for role in step.settings.roles} - used:
        if difflib.get_close_matches(role, used, cutoff=0.8):
            raise unknown("role", role, used)
