"""Takes secrets and personal data out of text that other episodes will see."""

import functools
import re
from collections.abc import Iterable, Iterator

import datafog_core

MASK = "<value>"

_DETECTED = {"EMAIL", "PHONE", "SSN", "CREDIT_CARD", "JWT", "API_KEY", "BEARER_TOKEN", "CREDENTIAL_URI", "PRIVATE_KEY"}
# Keys of vendors that the detector does not know: by a prefix, or by letters and digits that keep alternating.
_KEY = re.compile(
    r"\b(?:sk-|xox\w-|hf_|glpat-|AKIA|AIza)(?=[\w-]*\d)[\w-]{10,}|(?=\b[a-z\d]*[A-Z])(?:[A-Za-z]+\d+){5}\w*"
)
_LABELLED = re.compile(
    r"""
    (?: (?P<password> pass(?:word|wd|phrase|code) | _pass | _pwd | 密码 | パスワード | 비밀번호 )
      | (?P<key> token | secret | bearer | cookie | credentials? | (?:api|access|private|secret)[ _-]?key
          | \bpin | \bcvv )
      | (?P<person> (?:first|last|full|given|family)[_-]?name | surname | \bdob | birth_?date | date_of_birth | phone
          | address_?(?:line)?_?\d | street | \bssn | passport | \biban | (?:card|account|phone|passport)_?number
          | (?:user|customer)_?id ) )
    ["']? (?P<link> [ \t]*[:=\uff1a是]\s? | \ is\ (?:now\ )? | \ (?:to\ |was\ )? ) [ \t]*
    (?: "(?P<double>[^"\n]{1,200})" | '(?P<single>[^'\n]{1,200})' | (?P<bare>[^\s"'\\\u3001\u3002\uff0c]{1,200}) )
    | ://[^\s/:@]{0,64}:(?P<login>[^\s/@]{1,200})@
    """,
    re.IGNORECASE | re.VERBOSE,
)
_NO_VALUE = re.compile(
    r"""[<${\[(*].* | \w+[(\[].* | [a-z]+(?:ed|ing|ly|ive|able) | none|null|true|false|string|value|bearer|basic|empty
    | wrong|(?:in)?correct|(?:in)?valid|optional|mandatory|must|should|never|always|only|case(?:-.*)?|kept|sent|reset
    | from|with|what|when|that|this|your|also|still|same|weak|shown|given|unknown|hidden|blank""",
    re.IGNORECASE | re.VERBOSE,
)
_ESCAPE = re.compile(r'\\+(?:u([0-9a-fA-F]{4})|([nrt])|(["/]))')
_START = re.compile(r"[A-Za-z0-9]+|[^\x00-\x7f]")


class Masker:
    """Masks what a detector knows by its form, and each value that the text or an episode labelled as private.

    Once a tool has shown `DB_PASSWORD=swordfish`, "log in with swordfish" gives "log in with <value>".
    """

    def __init__(self) -> None:
        self._known: dict[str, set[str]] = {}

    def learn(self, texts: Iterable[str]) -> None:
        for text in texts:
            for value in _labelled(text):
                if start := _START.search(value):
                    self._known.setdefault(start[0], set()).add(value)

    def __call__(self, text: str) -> str:
        known = [value for start in _START.findall(text) for value in self._known.get(start, ())] if self._known else []
        # Detection goes first, or a known name could cut an email address in two.
        return _replaced(_detected(text), known)


@functools.lru_cache(maxsize=4096)
def _detected(text: str) -> str:
    found = datafog_core.scan(text.encode(errors="replace").decode())
    # Bare digits that pass for a phone number are more often a limit or a time.
    values = [each.matched_text for each in found if each.entity_type in _DETECTED and not _is_number(each)]
    return _replaced(text, [*values, *_KEY.findall(text), *_labelled(text)])


def _is_number(finding: datafog_core.Finding) -> bool:
    return finding.entity_type == "PHONE" and finding.matched_text.isdigit()


def _replaced(text: str, values: Iterable[str]) -> str:
    for value in sorted({each for each in values if each in text}, key=lambda each: (-len(each), each)):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", MASK, text)
    return text


def _labelled(text: str) -> Iterator[str]:
    """The values in `PASSWORD=x1`, `"api_key": "x1"`, "my password is x1" and the like, however deep in JSON."""
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else found[3] or "\n", text)
    for match in _LABELLED.finditer(text):
        quoted = match["double"] or match["single"] or match["login"]
        value, link = quoted or match["bare"].rstrip(".,;:)]}"), (match["link"] or "").strip()
        is_assigned, is_word = link not in ("", "to", "was", "is", "is now"), value.replace("-", "").isalpha()
        if match["person"]:
            is_private = (
                is_assigned and len(value) >= (5 if value.isdigit() else 2) and bool(quoted or not value.islower())
            )
        elif match["key"]:
            # "token 4096" is a limit, and "the token is per-user" is no token.
            is_code = match["key"].lower() in ("pin", "cvv") and value.isdigit() and (bool(link) and len(value) > 2)
            is_private = is_code or (
                len(value) >= 8 and (not is_word or (is_assigned and (bool(quoted) or link == "=")))
            )
        else:
            before = text[max(0, match.start() - 5) : match.start()]
            is_stated = link not in ("", "to", "was") or before.endswith(("--", "with ")) or not is_word
            is_private = len(value) >= 4 and bool(quoted or is_stated)
        if is_private and (not _NO_VALUE.fullmatch(value) or (quoted and match["person"])):
            yield value
            # In a URL or a list, the value ends sooner.
            if not quoted and len(first := re.split(r"[&,;]", value)[0]) >= 6:
                yield first
