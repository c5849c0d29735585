"""Turns a YAML file, a `KEY=VALUE` argument or a Python mapping into nested mappings, and merges those."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evoh.contracts.errors import InputError
from evoh.plugins.options import plain
from evoh.plugins.written import Written, written
from evoh.storage.files import read_text

MAX_CONFIG_BYTES = 1_000_000
MAX_CONFIG_DEPTH = 32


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
    if (
        isinstance(base.get("prices"), Mapping)
        and "model" in base
        and change.get("model", base["model"]) != base["model"]
    ):
        base = {**base, "prices": None}  # They were the other model's.
    return {**base, **{key: merge(base.get(key), value) for key, value in change.items()}}


def read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    text = read_text(path, MAX_CONFIG_BYTES)
    hint = " Indent with spaces, not tabs." if "\t" in text else ""
    hint += " Replace the no-break spaces, which come with text copied from a web page." if "\xa0" in text else ""
    try:
        _check_shape(text, path)
        config = yaml.load(text, _loader())
    except InputError as error:
        raise InputError(f"{error}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).split()).replace('in "<unicode string>", ', "at ")
        raise InputError(f"{path} is not valid YAML: {reason}{hint}") from None
    return dict(expand_keys(config or {}))


def parse_override(override: str) -> dict[str, Any]:
    import yaml

    key, equals, text = override.partition("=")
    if not equals or not all(key.split(".")):
        raise InputError(f"Cannot read {override!r} as a setting. Write KEY=VALUE, as in limit=20.")
    if override.encode(errors="replace").decode() != override:
        raise InputError(f"The setting {key} is not valid text in this locale. For UTF-8, set PYTHONUTF8=1.")
    bracketed, quoted = text.lstrip().startswith(("[", "{")), text.lstrip().startswith(("'", '"'))
    if bracketed:
        try:
            _check_shape(f"value: {text}", key)
            return dict(expand_keys({key: yaml.load(text, _loader())}))
        except yaml.YAMLError:
            raise InputError(f"Cannot read the value of {key}. Check its brackets, or quote it.") from None
    try:
        value = yaml.load(text, _loader())
    except (yaml.YAMLError, ValueError):
        value = text
    # YAML would read a path with ": " as a mapping, "#" as starting a comment, and "&" as starting an anchor.
    if not quoted and (isinstance(value, dict | list) or " #" in text or text.startswith(("#", "&"))):
        value = text
    return dict(expand_keys({key: value}))


def expand_keys(config: Any, depth: int = 0, split: bool = True) -> Any:
    """Expand keys such as "policy.model", so that a file may say what an override says. Keys in lists stay whole."""
    if depth > MAX_CONFIG_DEPTH:
        raise InputError(f"The config is nested more than {MAX_CONFIG_DEPTH} levels deep, counting the dots in keys.")
    if isinstance(config, Written):
        return config
    if isinstance(config, list | tuple):
        return [expand_keys(each, depth + 1, split=False) for each in config]
    if not isinstance(config, Mapping):
        data = plain(config)
        return expand_keys(data, depth, split) if isinstance(data, dict) else data
    expanded: dict[str, Any] = {}
    for key, value in config.items():
        # A label such as "gpt-4.1" or "terms.py:bonus" is one key.
        parts = str(key).split(".")
        if not split or ".py:" in str(key) or not all(part and not part[0].isdigit() for part in parts):
            parts = [str(key)]
        nested = expand_keys(value, depth + len(parts), split)
        for part in reversed(parts):
            nested = {part: nested}
        _refuse_list_with_options(expanded, nested)
        expanded[parts[0]] = merge(expanded.get(parts[0]), nested[parts[0]])
    return expanded


def _refuse_list_with_options(first: Any, second: Any, key: str = "") -> None:
    """`method: [a, b]` beside `method.size: 1` cannot be merged, and one of the two would be lost."""
    if {type(first), type(second)} == {list, dict}:
        raise InputError(f"{key} has both a list and options. For a list of components, write {key}.name: [...].")
    if isinstance(first, dict) and isinstance(second, dict):
        for name in first.keys() & second.keys():
            _refuse_list_with_options(first[name], second[name], f"{key}.{name}".lstrip("."))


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


@functools.cache
def _loader() -> Any:
    """OmegaConf's loader, but keys are always text, and numbers and flags remember an unusual spelling."""
    import yaml
    from omegaconf._yaml import get_yaml_loader

    base: Any = get_yaml_loader()

    class Loader(base):  # type: ignore[misc]
        def flatten_mapping(self, node: yaml.MappingNode) -> None:
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                    key.tag = "tag:yaml.org,2002:str"
            super().flatten_mapping(node)

        def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
            value = super().construct_object(node, deep)
            unusual = isinstance(value, int | float) and node.value.lower() != str(value).lower()
            return written(value, node.value) if unusual else value

    return Loader
