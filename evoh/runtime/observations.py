"""Checks what an adapter hands over, which often holds NumPy's strings, numbers and booleans."""

from collections.abc import Iterable
from typing import Any

from evoh.contracts.environment import Observation


def plain_observation(given: Any) -> Observation:
    """A copy with Python's own types. The `TypeError` for anything else says what was given."""
    if not isinstance(given, Observation):
        raise TypeError(f"a {type(given).__name__}, not an Observation.")
    if not hasattr(given.score, "__float__"):
        raise TypeError(f"{given.score!r:.40} as an Observation's `score`, which takes a number.")
    return Observation(
        text=_text(given.text, "text"),
        objective=_text(given.objective, "objective"),
        admissible=None if given.admissible is None else _texts(given.admissible, "admissible"),
        score=float(given.score),
        won=bool(given.won),
        ended=bool(given.ended),
        accepted=bool(given.accepted),
        had_effect=bool(given.had_effect),
        oracle=_texts(given.oracle, "oracle"),
    )


def _text(value: Any, field: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.40} in an Observation's `{field}`, which takes strings.")
    return str(value)


def _texts(values: Any, field: str) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"{values!r:.40} as an Observation's `{field}`, which takes a tuple.")
    given = tuple(values)
    return given if set(map(type, given)) <= {str} else tuple(_text(each, field) for each in given)
