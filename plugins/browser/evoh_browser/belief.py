"""The Belief store for web pages. It reads the pages that the agent saw, by rule, and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Annotated

from msgspec import Meta

from evoh import Finding, Observation, Store, StoreReply, Verb
from evoh_browser.pages import Node, Page, read_page

TRACK = Verb(
    "track",
    "what",
    "tells you what you have seen in the browser. `track pages` lists the pages that you visited, and `track form` "
    "gives the fields of this page with their values. Other words are looked up in the text of all those pages.",
)
FIELDS = ("textbox", "searchbox", "combobox", "spinbutton")
SWITCHES = ("checkbox", "radio", "switch")
MAX_LISTED = 10
MAX_FIELDS = 30
MAX_TEXTS_A_PAGE = 2_000
SHOWN_CHARACTERS = 200


@dataclass
class Visit:
    title: str = ""
    texts: dict[tuple[str, str], bool] = field(default_factory=dict)
    """Each text read at this address with the one after it, and whether the latest look there showed them."""


@dataclass
class PageBelief(Store):
    """The pages visited, the text seen on each, and the state of the present page's form."""

    capacity: Annotated[int, Meta(ge=1)] = 48
    """The most pages kept. The one seen longest ago goes first."""

    verbs = (TRACK,)

    def __post_init__(self) -> None:
        self._visits: dict[str, Visit] = {}
        self._fields: dict[str, str] = {}
        self._has_parts = False

    def watch(self, action: str, observation: Observation) -> Sequence[Finding]:
        """A page's title at its address becomes a search prior."""
        page = read_page(observation.text)
        if not page.url:
            return ()
        visit = self._visits[page.url] = self._visits.pop(page.url, Visit())
        self._visits = dict(list(self._visits.items())[-self.capacity :])
        if not action.lstrip().startswith("read"):  # Only `read` shows more of the same look.
            visit.texts, self._fields = dict.fromkeys(visit.texts, False), {}
        shown = dict.fromkeys(pairwise([*_texts(page), ""]), True)
        others = [each for each in visit.texts.items() if each[0] not in shown]
        visit.texts = dict([*others, *shown.items()][-MAX_TEXTS_A_PAGE:])
        self._fields |= {node.bid: _field(node) for node in page.with_role(*FIELDS, *SWITCHES)}
        self._has_parts = page.is_part
        if page.title in ("", visit.title):
            return ()
        visit.title = page.title
        return (Finding(page.title, page.url),)

    def act(self, verb: str, argument: str) -> StoreReply:
        query = argument.strip().lower()
        topics = {"pages": self._pages, "form": self._form, "world": self._all}
        return self._reply(topics[query]() if query in topics else self._look_up(query))

    def view(self) -> StoreReply:
        return self._reply(self._all())

    def _reply(self, text: str) -> StoreReply:
        return StoreReply(text, searched=tuple(self._visits))

    def _all(self) -> str:
        return f"{self._pages()}\n{self._form()}"

    def _pages(self) -> str:
        lines = [f"{_around(visit.title)} at {url}" for url, visit in reversed(self._visits.items())]
        return f"Pages visited, latest first:\n{_some(lines, MAX_LISTED)}" if lines else "No page has been visited."

    def _form(self) -> str:
        where = " in the parts that you have read since your last action" if self._has_parts else ""
        if not self._fields:
            return f"This page has no fields{where}."
        return f"Fields{where}:\n{_some(list(self._fields.values()), MAX_FIELDS)}"

    def _look_up(self, query: str) -> str:
        """Each match comes with the text after it, since a label and its value are usually neighbours."""
        words = query.split() or [""]
        latest: list[str] = []
        older: list[str] = []
        for url, visit in reversed(self._visits.items()):
            for (text, following), is_latest in visit.texts.items():
                if all(word in text.lower() for word in words):
                    then = f" (then: {_around(following)})" if following else ""
                    (latest if is_latest else older).append(f"{_around(text, words[0])}{then} at {url}")
        lines = [*latest, *(f"Seen earlier, and may have changed: {line}" for line in older)]
        return _some(lines, MAX_LISTED) or f"No page that you visited mentions {query}."


def _texts(page: Page) -> list[str]:
    """An element often repeats the name of the one that holds it."""
    texts = filter(None, (f"{node.name} {node.value}".strip() for node in page.nodes))
    return [text for text, _ in groupby(texts)]


def _field(node: Node) -> str:
    if node.role in SWITCHES:
        state = "checked" if node.checked else "not checked"
    else:
        state = repr(_around(node.value)) if node.value else "empty"
    return f"[{node.bid}] {node.role} {_around(node.name)!r}: {state}"


def _around(text: str, word: str = "") -> str:
    start = max(0, min(text.lower().find(word) - SHOWN_CHARACTERS // 2, len(text) - SHOWN_CHARACTERS))
    return text[start : start + SHOWN_CHARACTERS]


def _some(lines: list[str], most: int) -> str:
    return "\n".join([*lines[:most], *([f"and {len(lines) - most} more"] if len(lines) > most else [])])
