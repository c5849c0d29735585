"""Porter's stemmer as Lucene has it: `stem("generalizations")` is "gener".

Snowball's version stems some words differently. NLTK has this one, but takes seconds and 200 MB to import.
"""


def _rules(text: str) -> dict[str, str]:
    """Suffixes and their replacements, longest first, from words such as "ational>ate" or just "ment"."""
    pairs = [rule.partition(">") for rule in text.split()]
    return {suffix: replacement for suffix, _, replacement in sorted(pairs, key=lambda pair: -len(pair[0]))}


_STEP_2 = _rules(
    "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble alli>al entli>ent eli>e ousli>ous ization>ize "
    "ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive biliti>ble logi>log"
)
_STEP_3 = _rules("icate>ic ative alize>al iciti>ic ical>ic ful ness")
_STEP_4 = _rules("al ance ence er ic able ible ant ement ment ent ou ism ate iti ous ive ize")


def stem(word: str) -> str:
    """The stem of a word in lower case."""
    if len(word) <= 2:
        return word
    word = _drop_ed_or_ing(_drop_plural(word))
    if word.endswith("y") and "v" in _shape(word[:-1]):
        word = word[:-1] + "i"
    word = _replace_suffix(word, _STEP_2, least_measure=1)
    word = _replace_suffix(word, _STEP_3, least_measure=1)
    if word.endswith(("sion", "tion")):
        word = _replace_suffix(word, {"ion": ""}, least_measure=2)
    else:
        word = _replace_suffix(word, _STEP_4, least_measure=2)
    if word.endswith("e"):
        base = word[:-1]
        if _measure(base) > 1 or (_measure(base) == 1 and not _ends_in_short_syllable(base)):
            word = base
    return word[:-1] if word.endswith("ll") and _measure(word) > 1 else word


def _drop_plural(word: str) -> str:
    if word.endswith(("sses", "ies")):
        return word[:-2]
    return word if word.endswith("ss") else word.removesuffix("s")


def _drop_ed_or_ing(word: str) -> str:
    if word.endswith("eed"):
        return word[:-1] if _measure(word[:-3]) else word
    base = word.removesuffix("ed") if word.endswith("ed") else word.removesuffix("ing")
    if base == word or "v" not in _shape(base):
        return word
    if base.endswith(("at", "bl", "iz")):
        return base + "e"
    if base[-2:] == base[-1] * 2 and _shape(base).endswith("c"):
        return base if base[-1] in "lsz" else base[:-1]
    return base + "e" if _measure(base) == 1 and _ends_in_short_syllable(base) else base


def _replace_suffix(word: str, rules: dict[str, str], least_measure: int) -> str:
    for suffix, replacement in rules.items():
        if word.endswith(suffix):
            base = word.removesuffix(suffix)
            return base + replacement if _measure(base) >= least_measure else word
    return word


def _shape(word: str) -> str:
    """A "v" for each vowel and a "c" for each consonant. A y after a consonant is a vowel."""
    shape = ""
    for letter in word:
        shape += "v" if letter in "aeiou" or (letter == "y" and shape.endswith("c")) else "c"
    return shape


def _measure(word: str) -> int:
    return _shape(word).count("vc")


def _ends_in_short_syllable(word: str) -> bool:
    return _shape(word).endswith("cvc") and word[-1] not in "wxy"
