"""Config values that remember how to write them: `0613` for 613, `${oc.env:KEY}` for a key, `???` for a typed secret.

They behave as the plain value while config is merged. `convert` drops the memory when it gives an option its type.
"""

from collections.abc import Mapping
from typing import Any


class Written:
    value: Any
    text: str
    hidden: bool
    """No file may hold the value, and `text` takes its place."""

    def __repr__(self) -> str:
        return self.text


class _Text(Written, str):
    pass


class _Integer(Written, int):
    """Also holds flags such as `on`, since `bool` cannot be subclassed."""


class _Float(Written, float):
    pass


class _List(Written, list[Any]):
    pass


class _Mapping(Written, dict[str, Any]):
    pass


_CLASSES: dict[type, Any] = {str: _Text, bool: _Integer, int: _Integer, float: _Float, list: _List, dict: _Mapping}


def written(value: Any, text: str, hidden: bool = False) -> Any:
    if type(value) not in _CLASSES:
        return value
    marked = _CLASSES[type(value)](value)
    marked.value, marked.text, marked.hidden = value, text, hidden
    return marked


def unwrapped(value: Any) -> Any:
    """The same data with plain values throughout."""
    if isinstance(value, Mapping):
        return {key: unwrapped(each) for key, each in value.items()}
    if isinstance(value, list):
        return [unwrapped(each) for each in value]
    return value.value if isinstance(value, Written) else value
