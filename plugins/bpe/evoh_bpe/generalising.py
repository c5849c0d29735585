"""Rewrites commands and objectives for a recipe, without the values that were true of one episode alone."""

import re
from collections.abc import Collection

from evoh_memory.masking import MASK

_VALUE = re.compile(
    r"""
      [\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+   # an email address
    | (?<=://)[^\s/@]+(?=@)               # the login in a URL
    | (?<=[?&])[\w.-]+=[^\s&]+            # a URL's query
    | (?<![\w-])                          # an id or a key, which is a whole token
      (?=[\w-]*[^\W\d])                   #   with a letter
      (?=(?:(?:[^\W\d]|-)*\d){4})[\w-]+   #   and four digits or more
    | (?<![\w.])\+?\d(?:[ ().-]{0,2}\d){5,}   # a phone, card or account number
    """,
    re.VERBOSE,
)
_QUOTED = r'"(?:[^"\\]|\\.)*"' + r"|(?<!\w)'[^']*'"
_JSON_KEY, _KEYWORD, _FLAG = rf"(?:{_QUOTED})\s*:", r"[A-Za-z_]+=", r"(?<!\S)--?[A-Za-z][a-z-]*(?![^\s=])"
_WORD = r"[^\s{}\[\](),=]+"
_COMMAND_PART = re.compile(f"(?P<name>{_JSON_KEY}|{_KEYWORD}|{_FLAG})|{_QUOTED}|{_WORD}")
_PROSE_PART = re.compile(rf"{_QUOTED}|[^\s,;:!?()]*[^\s,;:!?().]")
_PLAIN_NAME = re.compile(r"[A-Za-z_]+(?:[.-][A-Za-z_]+)*")
_MASKS = re.compile(rf"{MASK}(?:[\s,]+{MASK})+")


def mask_values(text: str) -> str:
    """Mask what is a raw value by its form: "mail ann@example.org on port 25" gives "mail <value> on port 25"."""
    return _VALUE.sub(MASK, text)


def mask_objective(objective: str) -> str:
    """Mask names, numbers and quotations: "Refund Ann Lee 20 euros" gives "Refund <value> euros"."""

    def masked(part: re.Match[str]) -> str:
        word = part[0].lower() if part.start() == 0 else part[0]
        return part[0] if word.replace("-", "").isalpha() and word == word.lower() else MASK

    return _MASKS.sub(MASK, _PROSE_PART.sub(masked, objective.strip()))


def mask_command(command: str, vocabulary: Collection[str]) -> str:
    """Keep a command's verb, its flags, the names of its arguments and the words in `vocabulary`, and mask the rest.

    `update {"id": 7, "name": "Ann"}` gives `update {"id": <value>, "name": <value>}`.
    """

    def masked(part: re.Match[str]) -> str:
        if part["name"]:
            # A JSON key can be a value too, as in {"C7": "done"}.
            return part[0] if _PLAIN_NAME.fullmatch(part[0].strip("-=:\"' ")) else f"{MASK}:"
        is_verb = part.start() == 0 and _PLAIN_NAME.fullmatch(part[0])
        is_assigned = command[: part.start()].rstrip().endswith(("=", ":"))
        return part[0] if is_verb or (part[0] in vocabulary and not is_assigned) else MASK

    command = command.strip()
    return _MASKS.sub(MASK, _COMMAND_PART.sub(masked, command))
