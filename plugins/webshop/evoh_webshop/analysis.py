"""Lucene's English analysis: `terms("The men's T-shirts")` is ["men", "t", "shirt"]."""

from functools import lru_cache

import regex

from evoh_webshop.porter import stem

_STOP_WORDS = (
    "a an and are as at be but by for if in into is it no not of on or such that the their then there these they this "
    "to was will with"
)
_STOPPED = frozenset(_STOP_WORDS.split())
_POSSESSIVES = ("'s", "\u2019s", "\uff07s")

# Words are split by Unicode's rules (UAX 29). Accents and other marks stay with the character before them.
_MARK = r"[\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}]"
_LETTERS = rf"(?:[\p{{WB=ALetter}}\p{{WB=Hebrew_Letter}}]++{_MARK}*+)++"
_DIGITS = rf"(?:\p{{WB=Numeric}}++{_MARK}*+)++"
_BETWEEN_LETTERS = rf"[\p{{WB=MidLetter}}\p{{WB=MidNumLet}}']{_MARK}*+"
_BETWEEN_DIGITS = rf"[\p{{WB=MidNum}}\p{{WB=MidNumLet}}']{_MARK}*+"
_UNDERSCORES = rf"(?:\p{{WB=ExtendNumLet}}{_MARK}*+)++"
_RUN = (
    rf"(?:(?:{_LETTERS}(?:{_BETWEEN_LETTERS}{_LETTERS})*|{_DIGITS}(?:{_BETWEEN_DIGITS}{_DIGITS})*)+"
    rf"|(?:\p{{WB=Katakana}}{_MARK}*+)+)"
)
_WORD = rf"(?:{_UNDERSCORES})?{_RUN}(?:{_UNDERSCORES}{_RUN})*(?:{_UNDERSCORES})?"
# Lucene's older Unicode tables count more symbols as pictographs, such as the star that product texts use as a bullet.
_PICTOGRAPH = r"[\p{Extended_Pictographic}\u2605\u2607-\u2612\u2614-\u2685\u2690-\u2705\u2708-\u2712\u2763-\u2767]"
_EMOJI = rf"{_PICTOGRAPH}(?:\u200d{_PICTOGRAPH}|(?!\ufe0e){_MARK})*|\p{{WB=Regional_Indicator}}{{2}}|[#*]\ufe0f?\u20e3"
_UNSPACED_SCRIPTS = rf"[\p{{Han}}\p{{Hiragana}}]{_MARK}*|(?:\p{{Line_Break=Complex_Context}}{_MARK}*)+"
_TOKEN = regex.compile(f"{_WORD}|{_EMOJI}|{_UNSPACED_SCRIPTS}")


def terms(text: str) -> list[str]:
    """The search terms of a document or a query, in order."""
    return [term for chunk in text.lower().split(" ") for term in _chunk_terms(chunk)]


@lru_cache(maxsize=65_536)
def _chunk_terms(chunk: str) -> tuple[str, ...]:
    words = (token[:-2] if token.endswith(_POSSESSIVES) else token for token in _TOKEN.findall(chunk))
    return tuple(stem(word) for word in words if word not in _STOPPED)
