"""Checks what an adapter hands over, which often holds NumPy's strings, numbers and booleans."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from msgspec.structs import astuple, fields

from evoh.contracts.environment import Observation
from evoh.contracts.text import storable


def plain_observation(given: Any) -> Observation:
    """A copy with Python's own types. The `TypeError` for anything else says what was given."""
    if not isinstance(given, Observation):
        raise TypeError(f"a {type(given).__name__}, not an Observation.")
    values: list[Any] = []
    for (name, read), value in zip(_FIELDS, astuple(given), strict=True):
        try:
            values.append(read(value))
        except TypeError as takes:
            raise TypeError(f"{value!r:.40} as an Observation's `{name}`, which takes {takes}.") from None
    return Observation(*values)


def _number(value: Any) -> float:
    if hasattr(value, "__float__") and not isinstance(value, str):
        with contextlib.suppress(TypeError, ValueError):
            return float(value)
    raise TypeError("a number")


def _count(value: Any) -> int:
    if (number := _number(value)) < 1 or not number.is_integer():
        raise TypeError("a whole number from 1")
    return int(number)


def _flag(value: Any) -> bool:
    """Python takes "False", [False], 0.2, NaN and a method that was not called all for true."""
    if isinstance(value, bool):
        return value
    try:
        misleading = not _number(value).is_integer()
    except TypeError:
        misleading = isinstance(value, Iterable | Awaitable) or callable(value)
    if misleading:
        raise TypeError("True or False")
    return bool(value)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("strings")
    return storable(value)


def _texts(values: Any) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError("a tuple")
    given = tuple(values)
    return given if set(map(type, given)) <= {str} and all(map(str.isascii, given)) else tuple(map(_text, given))


_READERS: dict[object, Callable[[Any], object]] = {
    str: _text,
    bool: _flag,
    int: _count,
    float: _number,
    float | None: lambda value: None if value is None else _number(value),
    tuple[str, ...]: _texts,
    tuple[str, ...] | None: lambda value: None if value is None else _texts(value),
}
_FIELDS = [(field.name, _READERS[field.type]) for field in fields(Observation)]
