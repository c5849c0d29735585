"""The text of each page, and what can be clicked on it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from evoh_webshop.shop import Product

SEPARATOR = " [SEP] "
PAGE_SIZE = 10
BACK, PREVIOUS, NEXT, BUY = "back to search", "< prev", "next >", "buy now"
DETAILS = ("description", "features", "reviews")

_HTML_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&'"}


class Page(NamedTuple):
    text: str
    clickable: tuple[str, ...] = ()


def start(goal: str) -> Page:
    return Page(_join(["WebShop", "Instruction:", goal, "Search"]))


def results(goal: str, found: Sequence[Product], number: int) -> Page:
    """Page `number` of the results, counted from 1. Pages after the last are empty."""
    shown = found[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
    buttons = ["< Prev", "Next >"] if number > 1 else ["Next >"]
    listed = [piece for product in shown for piece in (product.id, product.title, product.price_label) if piece]
    text = _join([*_header(goal), f"Page {number} (Total results: {len(found)})", *buttons, *listed])
    return Page(text, (BACK, *(button.lower() for button in buttons), *(product.id.lower() for product in shown)))


def item(goal: str, product: Product, chosen: Mapping[str, str]) -> Page:
    """A product's page, which lists the `chosen` options if there are any."""
    pieces = [*_header(goal), "< Prev"]
    for group, values in product.options.items():
        pieces += [group, *values]
    if product.title:
        pieces.append(product.title)
    pieces += [f"Price: {product.price_label}", "Rating: N.A."]
    if chosen:
        pieces.append("Chosen: " + ", ".join(f"{group}: {value}" for group, value in chosen.items()))
    pieces += ["Description", "Features", "Reviews", "Buy Now"]
    all_values = [value for values in product.options.values() for value in values]
    return Page(_join(pieces), tuple(dict.fromkeys([BACK, PREVIOUS, *DETAILS, BUY, *all_values])))


def detail(goal: str, product: Product, name: str) -> Page:
    description = [product.description] if product.description else []
    content: dict[str, Sequence[str]] = {"description": description, "features": product.features, "reviews": []}
    return Page(_join([*_header(goal), "< Prev", *content[name]]), (BACK, PREVIOUS))


def closing(product: Product, chosen: Mapping[str, str], score: float) -> Page:
    """The reference's receipt, with its empty labels and its misspelling."""
    options = json.dumps(chosen, sort_keys=True).translate(_HTML_ESCAPES)
    pieces = ["Thank you for shopping with us!", "Your code:", "None", "(Paste it in your MTurk interface.)"]
    pieces += ["Purchased", "asin", product.id, "options", options]
    pieces += ["attrs", "None", "category", "None", "query", "None", "product category", "None"]
    pieces += ["Target", "asin", "options", "attrs", "price upper", "instuction text", "category", "product category"]
    pieces += ["query", "Goal", "None", "Reward", "Your score (min 0.0, max 1.0)", str(score), "Reward Details", "None"]
    return Page(_join(pieces))


def _header(goal: str) -> list[str]:
    return ["Instruction:", goal, "Back to Search"]


def _join(pieces: Iterable[str]) -> str:
    return SEPARATOR.join(map(str.strip, pieces))
