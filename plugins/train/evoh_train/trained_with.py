"""Keeps the settings that a model was trained with beside its weights, and uses them when the weights are loaded.

A small model wins nothing under another prompt than the one it learned from.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

import evoh
from evoh import toolkit

FILE = "evoh.json"
POLICY_OPTIONS = ("thinking", "max_prompt_tokens", "max_tokens", "temperature")
UNSET = "its default"


class TrainedWith(Struct):
    """`evoh.json` in a folder of weights. Options that were left at their defaults are absent."""

    version: int = 1
    method: dict[str, Any] | None = None
    """None if the model learned from rows that no one method of evoh's wrote."""
    policy: dict[str, Any] = {}


def write_settings(folder: Path, job: evoh.Job) -> None:
    """A helper role's prompts are not set by options, so only the actor's weights get the file."""
    (folder / FILE).unlink(missing_ok=True)
    if job.role != "actor":
        return
    # SFT learns the prompts in its episodes, which another run may have played.
    records = [evoh.StageFolder(path.parent).record() for path in job.inputs.episodes]
    methods = [record and record.identity.get("method") for record in records]
    methods = methods or [_stored_identity("method", job.settings.method)]
    policy = _stored_identity("policy", job.settings.policy)
    method = methods[0] if methods.count(methods[0]) == len(methods) else None
    evoh.write_json(folder / FILE, TrainedWith(method=method or None, policy=_policy_options(policy)))


def _stored_identity(kind: str, config: Any) -> dict[str, Any]:
    spec = toolkit.specify(kind, config)
    return dict(toolkit.without_secrets(spec.identity(), source=spec.source))


def complete_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The user's method and policy laid over the stored ones, for `policy.model=FOLDER` and `weights=FOLDER`."""
    stages = config.get("stages")
    changes = _with_stored(_resolved(_model_of(config), config), config, has_memory="memory" in config)
    for name, entry in stages.items() if isinstance(stages, Mapping) else ():
        if isinstance(entry, Mapping) and entry.get("role", "actor") == "actor":
            source = _resolved(entry.get("weights") or _model_of(entry), config)
            if isinstance(source, str) and source not in config["stages"]:
                given = toolkit.overlay(_components(config) | _components(changes), _components(entry))
                if completed := _with_stored(source, given, has_memory="memory" in entry or "memory" in config):
                    changes.setdefault("stages", {})[name] = completed
    return changes


def _model_of(config: Mapping[str, Any]) -> Any:
    policy = config.get("policy")
    return policy.get("model") if isinstance(policy, Mapping) else None


def _resolved(source: Any, config: Mapping[str, Any]) -> Any:
    """A path as the run will see it. It may be written as a list of one, or with references such as `${seed}`."""
    if isinstance(source, list):
        source = next((each for each in source if str(each) not in config.get("stages", ())), None)
    if not isinstance(source, str) or "${" not in source:
        return source
    # If a reference is broken, loading the config says so next.
    with contextlib.suppress(evoh.InputError):
        return toolkit.interpolate({**config, "weights": source})["weights"]
    return None


def _components(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in ("method", "policy") if key in config}


def _with_stored(source: Any, config: Mapping[str, Any], has_memory: bool) -> dict[str, Any]:
    """The method and the policy, where the settings stored with these weights add to what the config says."""
    folder = _weights_folder(source)
    if folder is None:
        return {}
    stored = evoh.read_json(folder / FILE, TrainedWith)
    trained = {"policy": {"name": "transformers", **_policy_options(stored.policy)}}
    trained |= {"method": stored.method} if stored.method else {}
    # Weights may come from anyone, so their file never names code to run or a variable to read.
    usable = {
        key: each for key, each in trained.items() if not any(mark in json.dumps(each) for mark in (".py:", "${"))
    }
    given = _components(config)
    completed = toolkit.overlay(usable, given)
    added = {key: completed[key] for key in usable if completed[key] != given.get(key)}
    differences = list(_differences(trained, completed))
    if toolkit.launcher_rank() == 0:
        if added:
            evoh.say(
                f"Options of the {' and the '.join(sorted(added))} that you did not set come from {folder / FILE}."
            )
        if differences:
            evoh.warn(f"{folder} was trained with other settings, and may play worse: {'; '.join(differences)}.")
        # A checkpoint holds its memory, and a stage's weights lie beside theirs.
        memory = (folder if (folder / "memory").is_dir() else folder.parent) / "memory"
        if memory.is_dir() and any(memory.iterdir()) and not has_memory:
            evoh.warn(f"{folder} was trained with a memory, and starts with none. Add memory={memory}")
    return added


def _weights_folder(source: Any) -> Path | None:
    if not isinstance(source, str) or not source:
        return None
    path = toolkit.typed_path(source)
    # Unlike `Path.is_file`, this does not raise for a model's name that is too long to be a path.
    return next((folder for folder in (path, path / "weights") if os.path.isfile(folder / FILE)), None)  # noqa: PTH113


def _differences(trained: Mapping[str, Any], config: Mapping[str, Any]) -> Iterator[str]:
    for kind, then in trained.items():
        if "${" in json.dumps(config.get(kind)):
            continue
        now = toolkit.specify(kind, config[kind]).identity() if config.get(kind) else {}
        if kind == "method":
            yield from _changed_options(kind, then, now)
        elif now.get("name") == then["name"]:
            yield from _changed_options(kind, _policy_options(then), _policy_options(now))


def _changed_options(key: str, then: Any, now: Any) -> Iterator[str]:
    before: Any = {} if then == UNSET else then
    after: Any = {} if now == UNSET else now
    if not (isinstance(before, dict) and isinstance(after, dict)):
        if then != now:
            yield f"{key} was {then}, and is now {now}"
    elif "name" in before and before["name"] != after.get("name", before["name"]):
        yield f"{key} was {before['name']}, and is now {after['name']}"
    else:
        for option in sorted(before.keys() | after.keys()):
            yield from _changed_options(f"{key}.{option}", before.get(option, UNSET), after.get(option, UNSET))


def _policy_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in POLICY_OPTIONS if key in options}
