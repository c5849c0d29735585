"""Resolves `${...}`, and puts references to the environment back before config is written anywhere."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from evoh.contracts.errors import InputError
from evoh.contracts.redaction import hide
from evoh.contracts.seeds import digest
from evoh.plugins.options import MISSING
from evoh.plugins.written import Written, unwrapped, written

MAX_NESTING = 4
MAX_EXPANSIONS = 1000
SHORTEST_REDACTED = 8
"""Replacing a shorter value, such as "1", would garble error messages."""

_ESCAPED = re.compile(r"(?<!\\)(\\\\)*\\\$\{")
_KEY_REFERENCE = re.compile(r"\$\{\s*(?:oc\.select:)?(\.*)([\w.\[\]-]+)\s*[,}]")
_VARIABLE = re.compile(r"\$\{\s*oc\.env:\s*['\"]?(\w*)")
_FINGERPRINTED = re.compile(r"(.*\$\{.*) #[0-9a-f]{4}", re.DOTALL)

Key = tuple[str, ...]


def interpolate(config: dict[str, Any]) -> dict[str, Any]:
    """Resolve references such as `${seed}` and `${oc.env:NAME}`."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    templates = {key: _ESCAPED.sub("", text) for key, text in _texts(config) if "${" in text}
    _check_size(templates)
    variables = {name: os.environ.get(name, "") for text in templates.values() for name in _VARIABLE.findall(text)}
    for name, value in variables.items():
        if len(value) >= SHORTEST_REDACTED:
            hide(value, f"${{oc.env:{name}}}")
    try:
        resolved = OmegaConf.to_container(OmegaConf.create(unwrapped(config)), resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"Cannot resolve {error.full_key or 'the config'}: {str(error).splitlines()[0]}") from None

    def remember(value: Any, source: Any, key: Key) -> Any:
        """Give each resolved value back what its source knew of how it was written."""
        if isinstance(source, Written):
            return source
        if isinstance(source, Mapping):
            return {name: remember(value[name], each, (*key, name)) for name, each in source.items()}
        if isinstance(source, list):
            return [remember(value[index], each, (*key, str(index))) for index, each in enumerate(source)]
        if key not in templates:
            return value
        if (alias := _KEY_REFERENCE.fullmatch(source)) and (found := _find(config, _target(alias, key))) is not None:
            return remember(value, found, _target(alias, key))
        leaves = [str(leaf) for _, leaf in _leaves(value)]
        holds_variable = any(secret in leaf for secret in variables.values() if secret for leaf in leaves)
        return _from_environment(value, source) if holds_variable or _VARIABLE.search(templates[key]) else value

    return dict(remember(resolved, config, ()))


def as_written(data: Any, source: Any) -> Any:
    """Plain config `data` as a config file should hold it. `source` is the resolved config that it was made from.

    What came from the environment is a reference again, a secret option is left for the user to give, and text that
    only looks like a reference is escaped.
    """
    bare_name = isinstance(source, str) and isinstance(data, dict)
    if data is not None and not bare_name and isinstance(source, Written) and source.hidden:
        return source.text
    if isinstance(data, dict | list):
        return _map_parts(data, lambda key, each: as_written(each, _part(source, key)))
    return _escape(data) if isinstance(data, str) else data


def without_secrets(identity: Any, *, source: Any) -> Any:
    """An identity that is safe to store. `source` is the config that it was made from, such as `Spec.source`.

    A value from the environment becomes its reference and four digits of a hash, as in `${oc.env:MODEL} #3fa1`, so that
    readers can tell two values apart. The names of components stay.
    """
    if isinstance(source, Written) and source.hidden and (source.text == MISSING or not isinstance(identity, dict)):
        return MISSING if source.text == MISSING else f"{source.text} #{digest(identity)[:4]}"
    if isinstance(identity, dict | list):
        return _map_parts(
            identity, lambda key, each: each if key == "name" else without_secrets(each, source=_part(source, key))
        )
    return identity


def typed_secrets(source: Any) -> Iterator[Any]:
    """The values in a marked config that are secrets, and no references."""
    if isinstance(source, Written) and source.hidden and source.text == MISSING:
        yield source.value
    elif isinstance(source, Mapping):
        yield from (secret for each in source.values() for secret in typed_secrets(each))


def _map_parts(data: dict[str, Any] | list[Any], function: Callable[[str, Any], Any]) -> Any:
    if isinstance(data, dict):
        return {key: function(key, each) for key, each in data.items()}
    return [function(str(index), each) for index, each in enumerate(data)]


def identity_as_config(identity: Any) -> Any:
    """A part of a stored identity as config that `interpolate` can resolve."""
    if isinstance(identity, dict | list):
        return _map_parts(identity, lambda _, each: identity_as_config(each))
    if not isinstance(identity, str) or identity == MISSING:
        return identity
    return match[1] if (match := _FINGERPRINTED.fullmatch(identity)) else _escape(identity)


def hidden_values(identity: Any) -> list[str]:
    """What stands for values from the environment in a stored identity."""
    return [text for _, text in _texts(identity) if _FINGERPRINTED.fullmatch(text)]


def _escape(text: str) -> str:
    if re.fullmatch(r"\\*\?\?\?", text):
        return f"\\{text}"
    return re.sub(r"(\\*)\$\{", lambda match: match[1] * 2 + "\\${", text)


def _from_environment(value: Any, reference: str) -> Any:
    if isinstance(value, dict):
        value = {key: _from_environment(each, reference) for key, each in value.items()}
    if isinstance(value, str) and len(value) >= SHORTEST_REDACTED:
        hide(value, reference)
    return written(value, reference, hidden=True)


def _check_size(templates: Mapping[Key, str]) -> None:
    """OmegaConf has no limits, and thirty values that each name the last one twice would never resolve."""
    for key, text in templates.items():
        depth = 0
        for bracket in re.findall(r"\$\{|\}", text):
            depth = max(depth + (-1 if bracket == "}" else 1), 0)
            if depth > MAX_NESTING:
                raise InputError(f"{'.'.join(key)} nests ${{...}} more than {MAX_NESTING} levels deep.")
    waiting, expansions = [(key, 0) for key in templates], 0
    while waiting:
        key, steps = waiting.pop()
        for reference in _KEY_REFERENCE.finditer(templates[key]):
            target, expansions = _target(reference, key), expansions + 1
            waiting += [(each, steps + 1) for each in templates if each[: len(target)] == target]
        if expansions > MAX_EXPANSIONS or steps > 4 * MAX_NESTING:
            raise InputError(f"Cannot resolve {'.'.join(key)}: its references form a circle, or expand too far.")


def _target(reference: re.Match[str], key: Key) -> Key:
    dots, path = reference.groups()
    return (*(key[: -len(dots)] if dots else ()), *re.findall(r"[\w-]+", path))


def _find(config: Any, key: Key) -> Any:
    for name in key:
        config = _part(config, name)
    return config


def _part(source: Any, name: str) -> Any:
    if isinstance(source, list):
        return source[int(name)] if name.isdigit() and int(name) < len(source) else None
    if isinstance(source, Mapping):
        return source.get(name)
    return source if name == "name" else None  # A bare name is short for `name`.


def _leaves(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    if isinstance(value, Mapping | list):
        for name, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(each, (*key, str(name)))
    else:
        yield key, value


def _texts(value: Any) -> Iterator[tuple[Key, str]]:
    return ((key, leaf) for key, leaf in _leaves(value) if isinstance(leaf, str))
