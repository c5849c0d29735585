"""Checks what an adapter hands over, which often holds NumPy's strings, numbers and booleans."""

from collections.abc import Awaitable, Iterable
from typing import Any

from evoh.contracts.environment import Observation
from evoh.contracts.text import storable


def plain_observation(given: Any) -> Observation:
    """A copy with Python's own types. The `TypeError` for anything else says what was given."""
    if not isinstance(given, Observation):
        raise TypeError(f"a {type(given).__name__}, not an Observation.")
    score = _number(given.score)
    if score is None:
        raise TypeError(f"{given.score!r:.40} as an Observation's `score`, which takes a number.")
    difficulty = _number(given.difficulty)
    if difficulty is None and given.difficulty is not None:
        raise TypeError(f"{given.difficulty!r:.40} as an Observation's `difficulty`, which takes a number.")
    parts = _number(given.parts)
    if parts is None or parts < 1 or not parts.is_integer():
        raise TypeError(f"{given.parts!r:.40} as an Observation's `parts`, which takes a whole number from 1.")
    return Observation(
        text=_text(given.text, "text"),
        objective=_text(given.objective, "objective"),
        admissible=None if given.admissible is None else _texts(given.admissible, "admissible"),
        score=score,
        won=_flag(given.won, "won"),
        ended=_flag(given.ended, "ended"),
        accepted=_flag(given.accepted, "accepted"),
        had_effect=_flag(given.had_effect, "had_effect"),
        oracle=_texts(given.oracle, "oracle"),
        difficulty=difficulty,
        truncated=_flag(given.truncated, "truncated"),
        parts=int(parts),
    )


def _number(value: Any) -> float | None:
    try:
        return float(value) if hasattr(value, "__float__") and not isinstance(value, str) else None
    except (TypeError, ValueError):
        return None


def _flag(value: Any, field: str) -> bool:
    """Python takes "False", [False], 0.2, NaN and a method that was not called all for true."""
    number = _number(value)
    if number is None:
        misleading = isinstance(value, Iterable | Awaitable) or callable(value)
    else:
        misleading = not number.is_integer()
    if misleading:
        raise TypeError(f"{value!r:.40} as an Observation's `{field}`, which takes True or False.")
    return bool(value)


def _text(value: Any, field: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.40} in an Observation's `{field}`, which takes strings.")
    return storable(value)


def _texts(values: Any, field: str) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"{values!r:.40} as an Observation's `{field}`, which takes a tuple.")
    given = tuple(values)
    if set(map(type, given)) <= {str} and all(map(str.isascii, given)):
        return given
    return tuple(_text(each, field) for each in given)
