"""Reads an experiment, what it extends and the overrides into one plain mapping."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from evoh.contracts.errors import InputError, unknown
from evoh.contracts.paths import typed_path
from evoh.contracts.records import FORMAT_VERSION
from evoh.plugins.options import plain
from evoh.plugins.registry import registry
from evoh.storage.files import check_version, read_text

MAX_CONFIG_BYTES = 1_000_000
MAX_CONFIG_DEPTH = 32

Experiment = str | Path | Mapping[str, Any]


def load_config(experiment: Experiment | None = None, *overrides: str | Mapping[str, Any]) -> dict[str, Any]:
    """Merge the shipped defaults, the experiment and the overrides ("a.b=1" or {"a.b": 1}), then interpolate."""
    defaults = [entry.target for entry in registry().entries("experiment") if entry.name == "defaults"]
    written, changes = {} if experiment is None else load_layers(experiment), read_overrides(overrides)
    config = overlay(merge(load_layers({"extends": defaults}), written), changes)
    for completed in registry().manager.hook.evoh_complete_config(config=merge(written, changes)):
        config = merge(config, completed)
    return interpolate(config)


def overlay(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Merge changes into a whole config. A misspelt `reward.NAME=null` is refused, since it would remove nothing."""
    for section in ("reward", "stages", "roles", "trackers"):
        present, changed = config.get(section), changes.get(section)
        if isinstance(present, Mapping) and isinstance(changed, Mapping):
            for name in (name for name, value in changed.items() if value is None and name not in present):
                if difflib.get_close_matches(name, present, cutoff=0.7):
                    raise unknown(f"key under {section}:", name, present)
    return dict(merge(config, changes))


def read_overrides(overrides: Iterable[str | Mapping[str, Any]]) -> dict[str, Any]:
    """Read overrides such as "a.b=1" and {"a.b": 1} into one nested mapping."""
    changes: dict[str, Any] = {}
    for override in overrides:
        changes = merge(changes, _parse_override(override) if isinstance(override, str) else _undot(plain(override)))
    return changes


def merge(base: Any, change: Any) -> Any:
    """Merge mappings. A bare name is short for `name`, and naming another component drops the old one's options."""
    if isinstance(base, str) and isinstance(change, Mapping):
        base = {"name": base}
    if isinstance(base, Mapping) and isinstance(change, str):
        change = {"name": change}
    if not isinstance(base, Mapping) or not isinstance(change, Mapping):
        return change
    if "name" in base and change.get("name", base["name"]) != base["name"]:
        return dict(change)
    return {**base, **{key: merge(base.get(key), value) for key, value in change.items()}}


def interpolate(config: dict[str, Any]) -> dict[str, Any]:
    """Resolve references such as `${seed}` and `${oc.env:NAME}`."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(config), resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"Cannot resolve {error.full_key or 'the config'}: {str(error).splitlines()[0]}") from None
    return dict(resolved)


def load_layers(source: Experiment, beside: Path = Path(), chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    """An experiment laid over those that it extends, with no defaults and no interpolation.

    A relative path starts from `beside`. `chain` holds the files that led here, to detect a circle.
    """
    if isinstance(source, Mapping):
        config = _undot(plain(source))
    else:
        path = locate(source, beside, chain)
        config, beside, chain = _read_yaml(path), path.parent, (*chain, path)
    config.pop("provenance", None)
    check_version(config.pop("version", FORMAT_VERSION), chain[-1] if chain else "The config")
    parents = config.pop("extends", None) or []
    base: dict[str, Any] = {}
    for parent in parents if isinstance(parents, list) else [parents]:
        base = overlay(base, load_layers(str(parent), beside, chain))
    return overlay(base, config)


def locate(source: str | Path, beside: Path = Path(), chain: tuple[Path, ...] = ()) -> Path:
    """The file of an experiment that is given by its path or by a shipped name."""
    path = beside / typed_path(source)
    if not path.is_file():
        if path.suffix.lower() in (".yaml", ".yml") or len(Path(source).parts) > 1:
            raise InputError(f"There is no experiment file at {path}.")
        names = [entry.name for entry in registry().entries("experiment")]
        if str(source) not in names:
            raise unknown("experiment", str(source), names, "A YAML file works too.")
        path = Path(registry().find("experiment", str(source)).target)
    if path.resolve() in chain:
        raise InputError(f"Experiments extend each other in a circle: {' -> '.join(p.name for p in (*chain, path))}.")
    return path.resolve()


def _read_yaml(path: Path) -> dict[str, Any]:
    import yaml
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    text = read_text(path, MAX_CONFIG_BYTES)
    try:
        _check_shape(text, path)
        config = OmegaConf.to_container(OmegaConf.create(text) or OmegaConf.create())
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        hint = " Indent with spaces, not tabs." if "\t" in text else ""
        reason = " ".join(str(error).split()).replace('in "<unicode string>", ', "at ")
        raise InputError(f"{path} is not valid YAML: {reason}{hint}") from None
    return dict(_undot(config))


def _check_shape(text: str, where: object) -> None:
    """Walk the events before building anything, since the builders recurse."""
    import yaml

    depth = 0
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        lone_value = isinstance(event, yaml.ScalarEvent) and bool(event.value)
        if depth == 0 and (lone_value or isinstance(event, yaml.SequenceStartEvent)):
            raise InputError(f"{where} must hold `key: value` settings, not a list or a lone value.")
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_CONFIG_DEPTH:
            raise InputError(f"{where} is nested more than {MAX_CONFIG_DEPTH} levels deep.")


def _parse_override(override: str) -> dict[str, Any]:
    import yaml
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    key, equals, text = override.partition("=")
    if not equals or not all(key.split(".")) or key.count(".") >= MAX_CONFIG_DEPTH:
        raise InputError(f"Cannot read {override!r} as a setting. Write KEY=VALUE, as in limit=20.")
    try:
        if text.lstrip().startswith(("[", "{")):
            _check_shape(f"value: {text}", key)
        parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
        value = parsed["value"]
    except (yaml.YAMLError, OmegaConfBaseException):
        if text.lstrip().startswith(("[", "{")) or "${" in text:
            raise InputError(f"Cannot read the value of {key}. Check its brackets, or quote it.") from None
        value = text
    # YAML would read a path with ": " as a mapping, and one with " #" as ending in a comment.
    if not text.lstrip().startswith(("[", "{", "'", '"')) and (isinstance(value, dict | list) or " #" in text):
        value = text
    return dict(_undot({key: value}))


def _undot(config: Any) -> Any:
    """Expand keys such as "policy.model", so that a file may say what an override says."""
    if not isinstance(config, Mapping):
        return config
    expanded: dict[str, Any] = {}
    for key, value in config.items():
        # A label such as "gpt-4.1" or "terms.py:bonus" is one key.
        parts = str(key).split(".")
        dotted = ".py:" not in str(key) and all(part and not part[0].isdigit() for part in parts)
        nested = _undot(value)
        for part in reversed(parts if dotted else [str(key)]):
            nested = {part: nested}
        expanded = merge(expanded, nested)
    return expanded
