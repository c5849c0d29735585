"""Reads structured answers out of a helper model's reply."""

import json
import re
from typing import Any

from evoh import split_thinking, storable

MOST_JSON_STARTS = 200

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)```", re.DOTALL | re.IGNORECASE)
_HALF_PAIR = re.compile(r"[\ud800-\udfff]")
_DECODER = json.JSONDecoder(strict=False)


def without_reasoning(text: str) -> str:
    """What follows a think block. A block that never closes leaves nothing."""
    return split_thinking(text)[1].strip()


def find_json(text: str) -> Any:
    """The reply's JSON object or array, amid prose or in a code fence. Raises `ValueError` if there is none.

    Of several, the longest is the answer. A reply that was cut off inside its JSON has none.
    """
    answer = without_reasoning(text)
    for candidate in (*reversed(_FENCED.findall(answer)), answer):
        if found := _values_in(candidate):
            written = json.dumps(max(found, key=lambda each: each[0])[1], ensure_ascii=False)
            # JSON may spell half of a surrogate pair, which no file could hold. Its escape becomes plain text.
            return json.loads(_HALF_PAIR.sub(lambda half: f"\\{storable(half[0])}", written))
    raise ValueError("The reply holds no complete JSON object or array.")


def _values_in(text: str) -> list[tuple[int, Any]]:
    found, position = [], 0
    for _ in range(MOST_JSON_STARTS):
        start = re.compile(r"[\[{]").search(text, position)
        if start is None:
            break
        try:
            value, position = _DECODER.raw_decode(text, start.start())
            found.append((position - start.start(), value))
        except json.JSONDecodeError as error:
            if re.match(r'\s*["{\[]', text[start.end() :]):
                return []  # This is broken JSON and not prose, and the pieces inside it are no answer.
            position = max(error.pos, start.end())
        except RecursionError:
            return []
    return found
