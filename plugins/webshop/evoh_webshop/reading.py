"""Reads commands, goals and pages as an agent sees them. The belief store and the teacher know the shop only so."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from evoh_webshop.pages import BUY, SEPARATOR

_COMMAND = re.compile(r"(.+)\[(.+)\]")
_CEILING = re.compile(r", and price lower than (\d+\.\d+) dollars$")
_OPTIONS = re.compile(r"([^:]*) with ([^:]+: .*)")
_NEXT_OPTION = re.compile(r", and (?=[^:,]+: )")
_PRICE_LABEL = re.compile(r"\$(\d+\.\d+)(?: to \$(\d+\.\d+))?")
_HEADER_PIECES = 3


class Request(NamedTuple):
    """A goal's text in parts: "Find me {description} with {options}, and price lower than {ceiling} dollars"."""

    description: str
    options: dict[str, str]
    ceiling: float | None


class Price(NamedTuple):
    """The ends of a range, or one price twice. The price that counts is hidden somewhere in the range."""

    low: float
    high: float


class Offer(NamedTuple):
    """A product in a list of results."""

    id: str
    title: str
    price: Price


def read_command(action: str) -> tuple[str, str]:
    """`click[Buy Now]` is ("click", "buy now"), and text in another form is ("", "")."""
    # The pattern takes quadratic time to reject text that has many opening brackets, so cut it at the last closing one.
    line = action.partition("\n")[0]
    match = _COMMAND.match(line[: line.rfind("]") + 1])
    return (match[1], match[2].lower()) if match else ("", "")


def read_request(goal: str) -> Request:
    ceiling = _CEILING.search(goal)
    description = _CEILING.sub("", goal).removeprefix("Find me ")
    options = {}
    if match := _OPTIONS.fullmatch(description):
        description = match[1]
        pairs = (option.partition(": ") for option in _NEXT_OPTION.split(match[2]))
        options = {group: value for group, _, value in pairs}
    return Request(description, options, float(ceiling[1]) if ceiling else None)


def read_offers(page: str) -> list[Offer] | None:
    """The products on a page of results, or None for any other page."""
    pieces = page.split(SEPARATOR)[_HEADER_PIECES:]
    if not pieces or not pieces[0].startswith("Page "):
        return None
    offers: list[Offer] = []
    id_and_title: list[str] = []
    for piece in pieces[pieces.index("Next >") + 1 :]:
        if id_and_title and (price := _PRICE_LABEL.fullmatch(piece)):
            low, high = float(price[1]), float(price[2] or price[1])
            offers.append(Offer(id_and_title[0].lower(), " ".join(id_and_title[1:]), Price(low, high)))
            id_and_title = []
        else:
            id_and_title.append(piece)
    return offers


def read_option_groups(page: str, commands: Sequence[str] | None) -> dict[str, str] | None:
    """The group of each option value on a product's page, as in {"small": "size"}, or None for any other page."""
    clickable = set(commands or ())
    if f"click[{BUY}]" not in clickable:
        return None
    groups, group = {}, ""
    for piece in page.rpartition(f"{SEPARATOR}Price: ")[0].split(SEPARATOR)[_HEADER_PIECES + 1 :]:
        if group and f"click[{piece}]" in clickable:
            groups[piece] = group
        else:
            group = piece
    return groups
